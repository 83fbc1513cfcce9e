"""The two stand-ins for Redis: `recorded` and `inline`."""
