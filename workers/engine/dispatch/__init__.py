"""Moves messages between Redis and the lanes. Start at `dispatcher.py`."""
