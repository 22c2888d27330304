"""Calls to the operating system that both the SDK and the server need."""
