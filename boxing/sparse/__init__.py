"""Sparse and ragged data. numba and scipy, from the [sparse] extra, are imported on first use."""

from boxing.sparse.balance import balanced_sizes
from boxing.sparse.bucketize import block_bucketize_sparse_features
from boxing.sparse.values import Bags

__all__ = ["Bags", "balanced_sizes", "block_bucketize_sparse_features"]


def __dir__() -> list[str]:
    return __all__
