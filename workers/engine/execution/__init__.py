"""Runs messages and settles them: lanes, the executor, hooks, the lifespan and the completer."""
