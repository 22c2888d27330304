"""The whole platform on one machine, with no containers."""
