"""Carries a stack's records and objects, through one file, to a new data folder."""
