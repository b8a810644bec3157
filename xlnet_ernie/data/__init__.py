"""Users' files as plain records. Nothing here imports TensorFlow."""
