"""Speed and memory, measured. `make bench` runs the comparison with Flower."""
