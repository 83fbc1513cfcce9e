"""A task's state and result, and those who wait for them."""
