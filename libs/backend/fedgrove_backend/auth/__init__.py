"""Tokens, and the check of a leaf's token."""
