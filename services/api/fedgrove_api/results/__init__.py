"""A result's way out."""
