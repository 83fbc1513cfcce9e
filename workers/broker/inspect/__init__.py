"""What an operator can see of a queue, and do to it."""
