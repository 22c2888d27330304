"""Reads a site's table from a file, as people really save one."""
