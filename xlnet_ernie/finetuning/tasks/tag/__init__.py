"""Finding named entities."""
