"""The queue itself, in Redis. docs/internals/redis-layout.md describes what it stores."""
