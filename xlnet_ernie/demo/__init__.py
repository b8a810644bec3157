"""The whole path on text that comes with Python."""
