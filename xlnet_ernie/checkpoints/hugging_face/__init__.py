"""Models in Hugging Face layout, in and out, and the hub."""
