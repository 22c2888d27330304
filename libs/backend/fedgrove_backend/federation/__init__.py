"""The rows of a federation: its branches, lanes, stored objects and audit log."""
