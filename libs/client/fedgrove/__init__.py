"""Fedgrove's SDK."""
