"""Random tensors. Each element is a hash of the seed and its index, so no layout can change it."""
