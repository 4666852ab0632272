"""The memory of computed tensors in this process."""
