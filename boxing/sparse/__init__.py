"""Sparse and ragged data. numba and scipy, from the [sparse] extra, are imported on first use."""

from boxing.sparse.bucketize import block_bucketize_sparse_features

__all__ = ["block_bucketize_sparse_features"]
