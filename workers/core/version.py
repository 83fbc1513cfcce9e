"""The release's number. The package's metadata and `--version` take it from here."""

__version__ = "0.3.0"
