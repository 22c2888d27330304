"""Parses an upload's request, checks and stores its archive, and admits it to a lane."""
