"""What an app declares: its queues, their consumers and tasks, and the options of each."""
