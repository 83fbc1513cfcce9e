"""How a worker comes by its messages."""
