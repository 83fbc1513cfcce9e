"""Where messages come from and when each may start: claiming, prefetch, pacing and the gate."""
