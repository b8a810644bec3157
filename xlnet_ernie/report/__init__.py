"""Self-contained HTML pages about runs, made without TensorFlow."""
