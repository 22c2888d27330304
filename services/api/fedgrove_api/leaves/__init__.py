"""The routes that leaves call."""
