"""What runs in the sidecar, the one child that does the supervisor's work with threads and Redis."""
