"""Training on any number of devices, and going on after a run has died."""
