"""Finds results, and serves their bytes from a cache."""
