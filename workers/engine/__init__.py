"""What runs inside a worker. docs/internals/architecture.md shows how the parts fit."""
