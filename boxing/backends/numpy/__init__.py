"""Kernels as calls of NumPy."""
