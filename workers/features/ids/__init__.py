"""`id`: the caller chooses a message's id, and so can safely enqueue it again."""
