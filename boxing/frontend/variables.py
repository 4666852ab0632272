"""State that stays in place between runs, outside any plan's arenas, so that plans can share it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boxing.errors import LayoutError, RunError, ShapeError
from boxing.frontend.array import Array
from boxing.frontend.ports import Port, check_replicas, unknown_name
from boxing.ir import Array as NDArray
from boxing.ir import Literal, Spec
from boxing.layouts import box_shape
from boxing.runtime.arrays.shards import ArrayType, Shards, addend_of
from boxing.runtime.execution.bound_plan import Buffers
from boxing.runtime.execution.memory import as_bytes, zeros_together
from boxing.runtime.job.team import Team, ThreadGuard
from boxing.schedule.steps import Space

_IN_USE = "another thread is using this executable, or one that shares its variables. Use it from one thread at a time."


@dataclass(eq=False)
class Storage:
    """One variable's shards in this process. Plans that share the variable have the same object."""

    shards: Buffers
    is_set: bool = False


class VariableStore:
    """The memory of one executable's variables, as loading, running and checkpoints use it."""

    def __init__(
        self, types: Mapping[str, ArrayType], ranks: Sequence[int], team: Team, share: VariableStore | None
    ) -> None:
        self.team, self._closed = team, False
        self.guard: ThreadGuard = ThreadGuard(_IN_USE) if share is None else share.guard
        """Held during runs too. Executables that share variables have the same one."""
        self.storage: dict[str, Storage] = {}
        self._ports: dict[str, Port] = {}
        shared = share.storage if share else {}
        specs = {
            (name, rank): Spec(box_shape(box), each.dtype)
            for name, each in types.items()
            for rank in ranks
            if name not in shared and (box := each.fitted.box(each.shape, rank)) is not None
        }
        shards = dict(zip(specs, zeros_together(list(specs.values()))))
        for name, array_type in types.items():
            if share is not None and name in shared:
                _check_shareable(name, array_type, share.port(name).type)
                storage = shared[name]
            else:
                storage = Storage({rank: shards[name, rank] for rank in ranks if (name, rank) in shards})
            self.storage[name] = storage
            self._ports[name] = Port("variable", name, array_type, storage.shards)

    def port(self, name: str) -> Port:
        if self._closed:
            raise RunError("this executable is closed, and its variables are gone. Read them before close().")
        if name not in self._ports:
            raise unknown_name("variable", name, self._ports)
        return self._ports[name]

    def write(self, name: str, shards: Buffers) -> None:
        self._ports[name].write(shards)
        self.storage[name].is_set = True

    def initialise(self, initial: Mapping[str, Literal]) -> None:
        for name in self.unset():
            if name in initial:
                port, whole = self._ports[name], initial[name].array
                self.write(name, {r: _initial_shard(port, whole, r) for r in port.views})

    def unset(self) -> list[str]:
        return [name for name, storage in self.storage.items() if not storage.is_set]

    def spaces(self) -> dict[Space, NDArray]:
        return {
            Space("variable", rank, name): as_bytes(shard)
            for name, storage in self.storage.items()
            for rank, shard in storage.shards.items()
        }

    def close(self) -> None:
        self._closed, self.storage, self._ports = True, {}, {}


class Variables(Mapping[str, Array]):
    """`exe.variables`: gets and sets by copy."""

    def __init__(self, store: VariableStore) -> None:
        self.store = store

    def __getitem__(self, name: str) -> Array:
        port = self.store.port(name)
        if not self.store.storage[name].is_set:
            raise unset_error([name])
        with self.store.guard:
            return Array(Shards(port.type._replace(name=port.title), port.snapshot()))

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Set several. None changes unless all the values are good. Collective where a layout has B axes."""
        store = self.store
        shards = {name: store.port(name).shards_of(value) for name, value in {**(values or {}), **more}.items()}
        with store.guard:
            for name in sorted(shards):
                check_replicas(store.port(name), shards[name], store.team)
            for name in shards:
                store.write(name, shards[name])

    def __contains__(self, name: object) -> bool:
        return name in self.store.storage

    def __iter__(self) -> Iterator[str]:
        return iter(self.store.storage)

    def __len__(self) -> int:
        return len(self.store.storage)

    def __repr__(self) -> str:
        return f"Variables({', '.join(self)})"


def _initial_shard(port: Port, whole: NDArray, rank: int) -> NDArray:
    return addend_of(whole[port.indices[rank]] if whole.ndim else whole, port.layout, rank)


def unset_error(names: list[str]) -> RunError:
    listed = ", ".join(f'"{name}"' for name in names[:8])
    if len(names) > 8:
        listed += f" and {len(names) - 8} more"
    return RunError(
        f"variable{'s' * (len(names) > 1)} {listed} {'have' if len(names) > 1 else 'has'} no value. "
        f'Give an init=, set exe.variables["{names[0]}"], or pass it to simulate by name.'
    )


def _check_shareable(name: str, array_type: ArrayType, other: ArrayType) -> None:
    if (array_type.shape, array_type.dtype, array_type.fitted) != (other.shape, other.dtype, other.fitted):
        raise (LayoutError if array_type[:2] == other[:2] else ShapeError)(
            f'variable "{name}" is {array_type} here, but {other} in the executable given as share=. '
            "Declare it alike in both, or give it another name."
        )
