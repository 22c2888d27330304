"""The ways to combine one field across leaves."""
