"""Tells leaves of results and run changes over websockets."""
