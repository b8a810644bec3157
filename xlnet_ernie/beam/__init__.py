"""`prepare` and `predict` on Apache Beam's workers, with the functions that run them locally."""
