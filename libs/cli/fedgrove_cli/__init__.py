"""The fedgrove command."""
