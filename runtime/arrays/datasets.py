"""Arrays that lie in files, of which each rank should read only its part."""

from __future__ import annotations

from typing import Any


def is_dataset(value: Any) -> bool:
    """Whether it is a dataset of h5py or zarr, or one that behaves like them: it reads what a subscript selects."""
    return all(hasattr(type(value), name) for name in ("chunks", "shape", "dtype", "__getitem__"))
