"""The built-in fine-tuning tasks: a file or a folder each."""
