"""The `bx.Array` that holds shards of a sparse matrix or of bags."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, NoReturn

from boxing.errors import UnsupportedError
from boxing.frontend.array import Array
from boxing.ir import DType, Shape
from boxing.layouts import Layout
from boxing.sparse.values import is_ragged, stored_count


class RaggedArray(Array, MutableMapping[int, Any]):
    """It feeds a jagged or sparse input, and is also a mapping from each rank to its shard."""

    def __init__(self, shards: Mapping[int, Any], like: Array) -> None:
        """`like` is a dense array with the same shape and layout."""
        self._shards, self._like = dict(shards), like

    @property
    def storage(self) -> NoReturn:
        """Every dense operation reads this, and so is refused."""
        raise UnsupportedError(
            "this array holds sparse matrices or bags, so it has no dense value. Pass it to a g.csr_input or a "
            "g.jagged_input, or read its .local or .shards."
        )

    given = held = root = version = storage

    @property  # type: ignore[misc]
    def shape(self) -> Shape:
        return self._like.shape

    @property
    def dtype(self) -> DType:
        """Of the fullest shard here, since an empty one may have any dtype."""
        given = [shard for shard in self._shards.values() if is_ragged(shard)]
        return max(given, key=stored_count, default=self._like).dtype

    @property
    def layout(self) -> Layout:
        return self._like.layout

    @property
    def local(self) -> Any:
        return self._shards.get(self._like.storage.type.rank)

    @property
    def shards(self) -> dict[int, Any]:
        return {rank: self._shards[rank] for rank in self._like.shards if rank in self._shards}

    def copy(self) -> dict[int, Any]:  # type: ignore[override]
        return dict(self._shards)

    def __getitem__(self, rank: int) -> Any:
        return self._shards[rank]

    def __setitem__(self, rank: int, shard: Any) -> None:
        self._shards[rank] = shard

    def __delitem__(self, rank: int) -> None:
        del self._shards[rank]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)

    def __bool__(self) -> bool:
        return bool(self._shards)

    def __or__(self, other: Any) -> Any:
        return self._shards | dict(other)

    def __ror__(self, other: Any) -> Any:
        return dict(other) | self._shards

    def __ior__(self, other: Any) -> Any:
        self._shards.update(other)
        return self

    def __copy__(self) -> Any:
        return RaggedArray(self._shards, self._like)

    def __deepcopy__(self, memo: Any) -> Any:
        return RaggedArray(copy.deepcopy(self._shards, memo), self._like)

    def __reduce__(self) -> tuple[Any, ...]:
        return RaggedArray, (self._shards, self._like)

    def __repr__(self) -> str:
        return f"Array(ragged {self.dtype}{list(self.shape)}, {self.layout!r})"

    __contains__, __eq__, __ne__ = Mapping.__contains__, Mapping.__eq__, object.__ne__
    __hash__, __str__ = object.__hash__, object.__str__
