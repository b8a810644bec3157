"""A file for each family of backbone, what they share, and the heads that read them."""
