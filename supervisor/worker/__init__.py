"""What runs on a worker's main thread, around its engine. Start at `process.py`."""
