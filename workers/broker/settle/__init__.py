"""What follows a lease, and how a message ends."""
