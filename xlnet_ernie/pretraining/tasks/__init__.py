"""Self-supervised tasks, a file each."""
