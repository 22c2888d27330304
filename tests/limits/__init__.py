"""Brings more than the server takes."""
