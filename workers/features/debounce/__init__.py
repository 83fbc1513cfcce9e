"""`debounce`: a new message replaces the one that waits under its key."""
