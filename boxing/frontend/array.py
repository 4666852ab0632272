"""`bx.Array`: a whole tensor that lies across ranks, whose value is computed when it is first read."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from boxing.errors import DTypeError, ShapeError
from boxing.frontend import reading
from boxing.frontend.lazy import calls, computing, indexing, masked, reshaping, selections, unique  # noqa: F401 (it registers its forms)
from boxing.frontend.lazy.fallback import fall_back
from boxing.frontend.lazy.handles import Handle, held_value, is_deferred, is_scalar, root_of, tracer
from boxing.frontend.lazy.interchange import Interchange
from boxing.frontend.lazy.placing import asarray
from boxing.frontend.lazy.recorder import record
from boxing.frontend.traces.signatures import boxed
from boxing.ir import Array as NDArray
from boxing.ir import DType, Shape, Spec
from boxing.ir.spec import fitted
from boxing.layouts import Layout
from boxing.ops.local_map import read_only
from boxing.recording.operand import NO_KEYWORDS, Function, Operand
from boxing.recording.trees import leaves, map_leaves
from boxing.recording.writes import WRITING_FUNCTIONS, Write
from boxing.runtime.arrays.shards import Shards

_SEQUENCES = frozenset([list, tuple, str, bytes])
"""One of these times an integer scalar is repeated."""


class Array(Interchange):
    """Use it as a NumPy array. `bx.asarray` and `boxing.numpy` make these, as do runs of plans and `bx.from_local`."""

    __slots__ = ()

    def __init__(self, storage: Shards) -> None:
        self.given = storage
        self.held = self.version = self.root = None

    @property
    def storage(self) -> Shards:
        """Collective if the array is pending."""
        return self.given or computing.storage_of(self)

    @property
    def shape(self) -> Shape:
        if self.held is not None:
            return self.held.shape  # type: ignore[no-any-return]
        return self.view_type.shape if self.given is None else self.given.type.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        reshaping.reshape_in_place(self, shape)

    @property
    def dtype(self) -> DType:
        if self.held is not None:
            return self.held.dtype  # type: ignore[no-any-return]
        return self.view_type.dtype if self.given is None else self.given.type.dtype

    @property
    def layout(self) -> Layout:
        """How it lies, or will lie once it is computed. It doesn't communicate, and doesn't change once read."""
        return computing.layout_of(self)

    def to(self, layout: Layout) -> Any:
        """A copy in another layout, on this mesh or another."""
        if (tape := tracer.get()) is not None:
            return tape.adopt(self).to(layout)
        fitted(layout, Spec(self.shape, self.dtype), "the array")
        held_value(self)
        return record(boxed, (self, layout), NO_KEYWORDS, self.session.on(layout.mesh))

    # Recording

    __record__ = calls.call
    __update__ = indexing.update
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    def __augment__(self, write: Write, function: Function, other: Any) -> Any:
        if not is_deferred(self) and is_scalar(self):
            return function(self, other)
        if not (is_deferred(self) and tracer.get() is None and masked.augment(self, function, other)):
            indexing.update(self, write, other)
        return self

    def __foreign__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (tape := tracer.get()) is not None:
            return tape.adopt(self).__foreign__(function, tape.adopted(args), kwargs)
        held_value(self)
        return fall_back(function, args, kwargs, self.session)

    def __dispatch__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.held is not None and ("out" in kwargs or function in WRITING_FUNCTIONS) and tracer.get() is None:
            operands = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Operand)]
            if all(isinstance(leaf, Handle) and held_value(leaf) is not None for leaf in operands):
                return calls.in_numpy(function, args, kwargs, self.session)
        if function in (np.shares_memory, np.may_share_memory) and tracer.get() is None:
            return function(*reshaping.stand_ins(*args[:2]), *args[2:], **kwargs)
        if function is np.bincount and tracer.get() is None:
            args, kwargs = selections.bincount_arguments(*args, **kwargs), NO_KEYWORDS
        return super().__dispatch__(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if self.given is None:
            if method == "__call__" and not kwargs:
                return calls.call(self, ufunc, inputs, kwargs)
        elif (whole := _concrete_values(inputs, kwargs)) is not None:
            return getattr(ufunc, method)(*whole[0], **whole[1])
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        if self.given is not None and (whole := _concrete_values(args, kwargs)) is not None:
            return function(*whole[0], **whole[1])
        return self.__dispatch__(function, args, kwargs)

    def __mul__(self, other: Any) -> Any:
        if type(other) in _SEQUENCES and is_scalar(self) and self.dtype.kind in "iu":
            return other * int(self)
        return calls.call(self, operator.mul, (self, other), NO_KEYWORDS)

    def __rmul__(self, other: Any) -> Any:
        if type(other) in _SEQUENCES:
            return self * other
        return calls.call(self, operator.mul, (other, self), NO_KEYWORDS)

    def __eq__(self, other: object) -> Any:
        if other is None or isinstance(other, str):
            return self._everywhere(False)
        return calls.call(self, operator.eq, (self, other), NO_KEYWORDS)

    def __ne__(self, other: object) -> Any:
        if other is None or isinstance(other, str):
            return self._everywhere(True)
        return calls.call(self, operator.ne, (self, other), NO_KEYWORDS)

    def _everywhere(self, answer: bool) -> Any:
        """A comparison with what no number equals. A plan's array and a scalar compare as objects."""
        if self.given is not None or is_scalar(self):
            return NotImplemented
        return np.full_like(self, answer, bool)

    def __hash__(self) -> int:
        """By identity. A scalar of a lazy array hashes by value, as NumPy's do, so that it works as a key."""
        if self.given is None and is_scalar(self):
            return hash(self._element("hash()")[()])
        return object.__hash__(self)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    # Reading

    @property
    def local(self) -> NDArray | None:
        """This rank's shard, or None outside the mesh. It is read-only if the array was recorded."""
        if (given := self.given) is None:
            storage = computing.lent_storage(self)
            buffer = storage.buffers.get(storage.type.rank)
            return None if buffer is None else read_only(buffer)
        given.expose()
        buffer = given.buffers.get(given.type.rank)
        return None if buffer is None else buffer[...]

    @property
    def shards(self) -> dict[int, NDArray]:
        """The shards of the ranks in this process."""
        if self.given:
            return reading.by_rank(self.given)
        return {rank: read_only(buffer) for rank, buffer in computing.lent_storage(self).buffers.items()}

    def numpy(self) -> NDArray:
        """A copy of the whole value. Collective, unless it is computed and every rank has all of it."""
        return reading.to_numpy(self.storage)

    def gather(self, root: int = 0) -> NDArray | None:
        """Collective: the whole value on `root`, and None on the other ranks."""
        return reading.gather(self.storage, root)

    def _element(self, action: str) -> Any:
        held = self.held
        if isinstance(held, np.generic) and tracer.get() is None:
            return held
        if self.given is not None and tracer.get() is None:
            return reading.only_element(self.given, action)
        if self.size != 1:
            advice = "Use .any() or .all()." if action == "bool()" else "Use .numpy()."
            raise ShapeError(f"{action} needs an array of one element, but this one is {self.shape}. {advice}")
        return computing.whole_value(self).reshape(())

    def item(self, *index: Any) -> Any:
        if not index:
            return self._element("item()").item()
        place = index[0] if len(index) == 1 else index
        return self[place if isinstance(place, tuple) else np.unravel_index(range(self.size)[place], self.shape)].item()

    def __float__(self) -> float:
        return float(self._element("float()"))

    def __int__(self) -> int:
        return int(self._element("int()"))

    def __complex__(self) -> complex:
        return complex(self._element("complex()"))

    def __bool__(self) -> bool:
        return bool(self._element("bool()"))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise DTypeError(f"{self.dtype}{list(self.shape)} can't be used as an integer. Give a 0-d integer array.")
        return int(self._element("an index"))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._element("round()")[()], digits)

    def __trunc__(self) -> int:
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __str__(self) -> str:
        """The values where this process has them all. It computes a pending array, and gathers nothing."""
        if tracer.get() is not None:
            return repr(self)
        shown = computing.computed(self)
        return str(shown.held) if shown.held is not None else reading.printed(self.storage) or repr(shown)

    def __repr__(self) -> str:
        """It never communicates."""
        kind = f"{self.dtype}{list(self.shape)}"
        if self.given is not None or is_deferred(self):
            return f"Array({kind}, {self.layout!r})"
        if held_value(self) is not None:
            return f"Array({kind}, {self.layout!r}, {self.held})"
        version = root_of(self).version
        if version is not None and version.storage is None:
            return f"Array({kind}, {'pending' if version.error is None else 'failed'})"
        return f"Array({kind}, {'a view' if version is None or self.root is not None else repr(version.layout)})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if self.given is not None and tracer.get() is None and reading.is_everywhere(self.given):
            return np.array(reading.whole(self.given, "converting to a NumPy array"), dtype=dtype, copy=copy)
        remedy = "Keep it a bx.Array, read .local for this rank's shard, or call .numpy() to say that you mean it."
        (value,) = computing.gathered([self], "NumPy needs the whole value of this split array", remedy)
        if self.held is not None:
            return np.array(value, dtype=dtype, copy=copy if self.shape else True)
        made = np.array(value, dtype=dtype)
        # A write to it could not reach this array. Where it was gathered, the warning has said so.
        made.flags.writeable = bool(copy) or made.dtype != self.dtype or not reading.is_everywhere(self.storage)
        return made

    def __iter__(self) -> Iterator[Any]:
        # One run for all the elements.
        if self.ndim == 1 and self.given is None and tracer.get() is None and computing.is_small(self):
            computing.computed(self)
        return super().__iter__()

    def __copy__(self) -> Any:
        return Array(self.given) if self.given else self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        if self.given is None:
            return self.copy("K")
        return Array(Shards(self.given.type, {rank: shard.copy() for rank, shard in self.given.buffers.items()}))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.given is not None:
            return Array, (self.given,)
        value = np.asarray(self)
        return (asarray, (value,)) if not is_scalar(self) else (operator.getitem, (asarray(value), ()))


def _concrete_values(args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments as NumPy's, if all that are ours are concrete, and whole on every rank."""
    operands = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Operand)]
    if tracer.get() is None and all(
        isinstance(x, Handle) and x.given and reading.is_everywhere(x.given) for x in operands
    ):
        return map_leaves(lambda leaf: np.asarray(leaf) if isinstance(leaf, Handle) else leaf, (args, kwargs))
    return None


Handle.public = Array
