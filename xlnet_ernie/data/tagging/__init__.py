"""The layouts and tag schemes behind `read_tagged`."""
