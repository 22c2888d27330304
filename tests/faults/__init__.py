"""Does harm to real stacks, from outside."""
