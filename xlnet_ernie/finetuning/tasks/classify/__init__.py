"""Classifying a text or a pair."""
