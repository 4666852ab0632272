"""State that stays in place between runs, outside any plan's arenas, so that plans can share it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from boxing.errors import LayoutError, RunError, ShapeError
from boxing.frontend.array import Array
from boxing.frontend.ports import Port, addend_of, check_replicas, unknown_name
from boxing.ir import Array as NDArray
from boxing.ir import Literal
from boxing.layouts import box_shape
from boxing.runtime.arrays.shards import ArrayType, Shards
from boxing.runtime.execution.bound_plan import Buffers
from boxing.runtime.execution.memory import as_bytes, zeros
from boxing.runtime.job.team import Team, ThreadGuard
from boxing.schedule.steps import Space

_IN_USE = "another thread is using this executable, or one that shares its variables. Use it from one thread at a time."


@dataclass(eq=False)
class Storage:
    """One variable's shards in this process. Plans that share the variable have the same object."""

    shards: Buffers
    is_set: bool = False


class Variables(Mapping[str, Array]):
    """`exe.variables`: gets and sets by copy. `_storage[name]` has the memory itself."""

    def __init__(
        self, forms: Mapping[str, ArrayType], ranks: Iterable[int], team: Team, share: Variables | None
    ) -> None:
        self._team, self._closed = team, False
        self._guard: ThreadGuard = ThreadGuard(_IN_USE) if share is None else share._guard
        """Held during runs too. Executables that share variables have the same one."""
        self._storage: dict[str, Storage] = {}
        self._ports: dict[str, Port] = {}
        for name, form in forms.items():
            if share is not None and name in share:
                _check_shareable(name, form, share._ports[name].form)
                storage = share._storage[name]
            else:
                boxes = {rank: form.fitted.box(form.shape, rank) for rank in ranks}
                storage = Storage({r: zeros(box_shape(box), form.dtype) for r, box in boxes.items() if box is not None})
            self._storage[name] = storage
            self._ports[name] = Port("variable", name, form, storage.shards)

    def __getitem__(self, name: str) -> Array:
        port = self._port(name)
        if not self._storage[name].is_set:
            raise unset_error([name])
        with self._guard:
            return Array(Shards(port.form._replace(name=port.title), port.snapshot()))

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Set several. None changes unless all the values are good. Collective where a layout has B axes."""
        shards = {name: self._port(name).shards_of(value) for name, value in {**(values or {}), **more}.items()}
        with self._guard:
            for name in sorted(shards):
                check_replicas(self._ports[name], shards[name], self._team)
            for name in shards:
                self._write(name, shards[name])

    def __contains__(self, name: object) -> bool:
        return name in self._ports

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    def __repr__(self) -> str:
        return f"Variables({', '.join(self)})"

    def _port(self, name: str) -> Port:
        if self._closed:
            raise RunError("this executable is closed, and its variables are gone. Read them before close().")
        if name not in self._ports:
            raise unknown_name("variable", name, self._ports)
        return self._ports[name]

    def _write(self, name: str, shards: Buffers) -> None:
        self._ports[name].write(shards)
        self._storage[name].is_set = True

    def _initialise(self, initial: Mapping[str, Literal]) -> None:
        for name in self._unset():
            if name in initial:
                port, whole = self._ports[name], initial[name].array
                self._write(name, {r: _initial_shard(port, whole, r) for r in port.views})

    def _unset(self) -> list[str]:
        return [name for name, storage in self._storage.items() if not storage.is_set]

    def _spaces(self) -> dict[Space, NDArray]:
        return {
            Space("variable", rank, name): as_bytes(shard)
            for name, storage in self._storage.items()
            for rank, shard in storage.shards.items()
        }

    def close(self) -> None:
        self._closed, self._storage, self._ports = True, {}, {}


def _initial_shard(port: Port, whole: NDArray, rank: int) -> NDArray:
    return addend_of(whole[port.indices[rank]] if whole.ndim else whole, port.layout, rank)


def unset_error(names: list[str]) -> RunError:
    listed = ", ".join(f'"{name}"' for name in names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
    return RunError(
        f"variable{'s' * (len(names) > 1)} {listed} {'have' if len(names) > 1 else 'has'} no value. "
        f'Give an init=, set exe.variables["{names[0]}"], or pass it to simulate by name.'
    )


def _check_shareable(name: str, form: ArrayType, other: ArrayType) -> None:
    if (form.shape, form.dtype, form.fitted) != (other.shape, other.dtype, other.fitted):
        raise (LayoutError if form[:2] == other[:2] else ShapeError)(
            f'variable "{name}" is {form} here, but {other} in the executable given as share=. '
            "Declare it alike in both, or give it another name."
        )
