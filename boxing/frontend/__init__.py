"""What users hold and call: arrays, executables, and the ways to make them."""
