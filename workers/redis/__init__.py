"""Connections, which redis-py makes, and what is ours about them. Start at connection.py."""
