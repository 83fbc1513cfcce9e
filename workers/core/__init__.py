"""Declarations, settings and policies. Nothing here talks to Redis or to another process."""
