"""The object store, and the temporary files that carry bytes to and from it."""
