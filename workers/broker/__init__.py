"""The queue itself, in Redis. docs/redis-layout.md describes what it stores."""
