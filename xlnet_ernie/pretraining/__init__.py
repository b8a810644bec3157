"""Pre-training: recipes, tasks and runs."""
