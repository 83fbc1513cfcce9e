"""`dedup`: while a message with a key lives, another with that key is not stored."""
