"""What runs in a worker process, around its engine. Start at `process.py`."""
