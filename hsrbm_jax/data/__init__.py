"""Data set readers, and the preparation of their rows for a model."""
