"""A message's way into its queue."""
