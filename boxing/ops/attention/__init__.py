"""Attention that never holds its scores whole: the kernels, the ways to split them, and the ops."""
