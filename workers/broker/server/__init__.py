"""What a server must offer a queue, and how to find out whether it does."""
