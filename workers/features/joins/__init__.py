"""Joins: a callback that is enqueued when many messages have ended."""
