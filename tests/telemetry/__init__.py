"""A package, so that what its fixtures start is stopped when its tests are over."""
