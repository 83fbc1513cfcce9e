"""What runs in the sidecar, the child that does whatever needs a thread or Redis."""
