"""zarr stores in folders, of format 2 or 3."""

from __future__ import annotations

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from boxing.errors import ArgumentError
from boxing.frontend.array import Array
from boxing.frontend.storage.drafts import Draft
from boxing.frontend.storage.groups import checked_name, chosen_name
from boxing.ir import Array as NDArray
from boxing.layouts import Box, Layout, box_slices
from boxing.sparse.extra import import_extra

CHUNK_BYTES = 1 << 23


def _zarr() -> Any:
    return import_extra("zarr", "a zarr store", "zarr")


def _node(path: Path) -> Any:
    """The array or group there. Consolidated metadata may be out of date, and folders are quick to list."""
    path.stat()
    try:
        return _zarr().open_array(path, mode="r")
    except (ValueError, FileNotFoundError):
        return _zarr().open_group(path, mode="r", use_consolidated=False)


class Zarr(Draft):
    folder: Path
    layout: Layout
    """Cut only between chunks."""

    @staticmethod
    @contextmanager
    def opened(path: Path, name: str | None) -> Iterator[Any]:
        zarr, node = _zarr(), _node(path)
        if isinstance(node, zarr.Array):
            if name is not None:
                raise ArgumentError(f'{path} is one array, and no group of them. Leave name="{name}" out.')
            yield node
            return
        if name is None or not isinstance(node.get(name), zarr.Array):
            names = [key for key, member in node.members(max_depth=None) if isinstance(member, zarr.Array)]
            name = chosen_name(path, name, names)
        yield node[name]

    def begin(self, layout: Layout) -> None:
        zarr, self.name = _zarr(), None if self.name is None else checked_name(self.name)
        places = self._places()
        # Only an array is replaced, and only groups may lead to it.
        for place in places:
            kind = zarr.Array if place == places[-1] else zarr.Group
            if place.exists() and any(place.iterdir()) and not isinstance(found := _node(place), kind):
                raise ArgumentError(f"{place} is a zarr {type(found).__name__.lower()}. Use another path or name.")
        is_store = self.path.exists() and any(self.path.iterdir())
        self.version = _node(self.path).metadata.zarr_format if is_store else 3
        self.folder = self.temporary(self.path if self.name and is_store else self.path.parent)
        self.layout, chunks = _chunked(layout.without_partial(), self.spec.shape, self.spec.dtype.itemsize)
        self.folder.mkdir()
        zarr.create_array(
            self.folder, shape=self.spec.shape, dtype=self.spec.dtype, chunks=chunks, zarr_format=self.version
        )

    def _places(self) -> list[Path]:
        """The folders from the store's own down to the array's."""
        steps = self.name.split("/") if self.name else []
        return [self.path.joinpath(*steps[:depth]) for depth in range(len(steps) + 1)]

    def arranged(self, array: Array) -> Array:
        moved: Array = array if array.layout.fit(array.shape) == self.layout else array.to(self.layout)
        return moved

    def write(self, box: Box, shard: NDArray) -> None:
        _zarr().open_array(self.folder, mode="r+")[box_slices(box)] = shard

    def publish(self) -> None:
        zarr, (*groups, target) = _zarr(), self._places()
        is_consolidated = False
        for place in groups[::-1]:
            group = zarr.open_group(place, mode="a", zarr_format=self.version)
            is_consolidated = group.metadata.consolidated_metadata is not None
        earlier = self.folder.with_suffix(".earlier")
        if target.exists():
            target.rename(earlier)
        try:
            self.folder.rename(target)
        except OSError:
            if os.path.lexists(earlier):
                earlier.rename(target)
            raise
        shutil.rmtree(earlier, ignore_errors=True)
        if is_consolidated:
            zarr.consolidate_metadata(self.path, zarr_format=self.version)

    def discard(self) -> None:
        for folder in self.path, self.path.parent:
            shutil.rmtree(self.temporary(folder), ignore_errors=True)


def _chunked(layout: Layout, shape: tuple[int, ...], itemsize: int) -> tuple[Layout, tuple[int, ...]]:
    """Chunks that divide an even shard, and the layout whose cuts fall between them."""
    counts = [len(layout.pieces_along(dim, length)) for dim, length in enumerate(shape)]
    chunks = [max(-(-length // count), 1) for length, count in zip(shape, counts)]
    for dim in range(len(shape)):
        parts = min(-(-math.prod(chunks) * itemsize // CHUNK_BYTES), chunks[dim])
        chunks[dim] = -(-chunks[dim] // parts)
        if layout.split_of(dim):
            cuts = [min(place * parts * chunks[dim], shape[dim]) for place in range(counts[dim] + 1)]
            layout = layout.recut(dim, tuple(pairwise(cuts)))
    return layout.fit(shape), tuple(chunks)
