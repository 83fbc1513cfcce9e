"""Messages that are enqueued at each tick of a rule, once for the whole fleet."""
