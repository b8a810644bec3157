"""The two backbones and the heads."""
