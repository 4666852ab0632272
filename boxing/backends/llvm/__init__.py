"""Kernels as machine code, through llvmlite."""
