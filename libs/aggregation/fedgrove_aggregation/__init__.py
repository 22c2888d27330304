"""The maths of a round, with no I/O, clock or random state."""
