"""The names that users see. Each is a thin front for the layers below."""
