"""Our model folder, and one name map for each foreign format."""
