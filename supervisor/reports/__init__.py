"""What the commands and the console both show."""
