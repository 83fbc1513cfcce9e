"""Partitions, priority, debounce and expiry."""
