"""Corpora as token ids and boundaries: preparing them once, and reading them at any position."""
