"""`on_end`: each ending enqueues a *call*, a message of its own that runs the app's callback."""
