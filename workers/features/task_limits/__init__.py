"""`max_running` and `rate` for one task, and a `Limit` that several tasks share."""
