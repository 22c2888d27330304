"""Finds why a round cannot be combined, and says so."""
