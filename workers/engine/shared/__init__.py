"""What all parts of a worker use: its context, its threads, and a message with its run."""
