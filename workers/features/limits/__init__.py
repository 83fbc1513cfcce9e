"""`max_running` and `rate`: limits on a queue across the whole fleet."""
