"""The HTTP API for leaves and operators."""
