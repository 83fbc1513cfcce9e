"""What runs in the supervisor's own process. It forks, so it has no thread and no Redis."""
