"""Partitions and priorities: ready messages that take turns, in order or under limits."""
