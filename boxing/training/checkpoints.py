"""Saving and loading an executable's variables. Each rank reads or writes only its own part of the file."""

from __future__ import annotations

import glob
import hashlib
import math
import os
import secrets
import stat
from collections.abc import Callable, Container, Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from boxing.errors import ArgumentError, BoxingError, DTypeError, ShapeError, UnknownNameError
from boxing.files import replace_file, write_bytes
from boxing.frontend.executable import Executable
from boxing.frontend.ports import Port
from boxing.frontend.variables import unset_error
from boxing.ir import Array, DType, Spec
from boxing.ir.spec import is_inexact
from boxing.layouts import Box
from boxing.runtime.arrays.shards import addend_of
from boxing.runtime.job.team import Team, group_ranks
from boxing.runtime.job.world import name_ranks
from boxing.training.tensor_file import (
    CheckpointError,
    Header,
    MissingCheckpointError,
    locked_pages,
    make_header,
    open_tensors,
    write_box,
)

T = TypeVar("T")
Part = tuple[str, tuple[int, ...], Box, Array]
"""A variable's name and shape, and a box of it with its values."""

_TOKEN_BYTES = 4
_SAMPLED = 512


def save_checkpoint(path: str | os.PathLike[str], exe: Executable, names: Iterable[str] | None = None) -> None:
    """Collective: write the variables, or those in `names`, as whole tensors in one safetensors file.

    All ranks must see the same file system. A file already at `path` stays whole until the new one is.
    """
    target, ports = _checked(path, exe, names)
    team, action = exe.variables.store.team, f"write {target}"
    calls = team.allgather("bx.save_checkpoint", (list(ports), secrets.token_hex(_TOKEN_BYTES)))
    if any(listed != list(ports) for listed, _ in calls):
        raise ArgumentError("the ranks are saving different variables. Pass the same names on every rank.")
    if unset := [name for name in exe.variables.store.unset() if name in ports]:
        raise unset_error(unset)
    header = make_header({name: Spec(port.type.shape, port.type.dtype) for name, port in ports.items()})
    parts = [part for name, port in ports.items() for part in _own_parts(name, port, exe)]
    draft = target.parent / f"{target.name}.{calls[0][1]}.partial"
    several_hosts = len(team.hosts) > 1
    try:
        _together(team, action, lambda: _begin(draft, target, header) if team.rank == 0 else None)
        _together(team, action, lambda: _write_parts(draft, header, parts, lock=several_hosts))
        _together(team, action, lambda: replace_file(draft, target) if team.rank == 0 else None)
    finally:
        with suppress(OSError):
            draft.unlink()


def load_checkpoint(
    path: str | os.PathLike[str], exe: Executable, names: Iterable[str] | None = None, reshape: bool = False
) -> None:
    """Collective: set the variables, or those in `names`, from a safetensors file, index or model folder.

    The file may come from any mesh, and its floats may have any width. If it doesn't suit, no variable changes.
    With `reshape`, a stored tensor may fill a variable of another shape and the same size, in C order.
    """
    source, ports = _checked(path, exe, names)
    store = exe.variables.store
    variables = set(exe.variables)
    tensors = _together(store.team, f"read {source}", lambda: _matching_tensors(source, ports, variables, reshape))
    _require_same_file(store.team, tensors)
    for name, port in ports.items():
        shards = {rank: addend_of(tensors[name][index], port.layout, rank) for rank, index in port.indices.items()}
        store.write(name, shards)


def _checked(path: object, exe: Executable, names: Iterable[str] | None) -> tuple[Path, dict[str, Port]]:
    if not isinstance(path, str | os.PathLike) or not isinstance(exe, Executable):
        raise DTypeError(
            f"a checkpoint takes a path and then what plan.load returned, not {type(path).__name__} and "
            f'{type(exe).__name__}. Write ("model.safetensors", exe).'
        )
    if "\0" in str(path):
        raise CheckpointError(f"the path {path!r} has a NUL character, which no file's name can have. Check the path.")
    exe.require_usable()
    chosen = exe.variables if names is None else [names] if isinstance(names, str) else names
    return Path(path), {name: exe.variables.store.port(name) for name in sorted(chosen)}


def _together(team: Team, action: str, work: Callable[[], T]) -> T:
    """Do `work` on every rank. If any fails, all raise the first one's error."""
    failure: BoxingError | None = None
    try:
        result = work()
    except BoxingError as error:
        failure = error
    except OSError as error:
        where = f" on rank {team.rank}" if team.rank else ""
        kind = MissingCheckpointError if isinstance(error, FileNotFoundError) else CheckpointError
        failure = kind(
            f"can't {action}{where}: {error}. Nothing has changed. Check the path, that every rank can reach it, "
            "and the free space."
        )
    for found in team.allgather("agreeing on a checkpoint", failure):
        if found is not None:
            raise found
    return result


def _own_parts(name: str, port: Port, exe: Executable) -> list[Part]:
    """Of several copies of a shard, the first is written."""
    layout, mesh, shape = port.layout, port.layout.mesh, port.type.shape
    shards, copied_along = port.views, layout.replica_axes
    if layout.partial:
        whole = exe.variables[name].numpy()
        shards = {rank: whole[index] for rank, index in port.indices.items()}
        copied_along += layout.partial_axes
    first = [rank for rank in shards if mesh.index_along(copied_along, mesh.positions[rank]) == 0]
    return [(name, shape, layout.box(shape, rank) or (), shards[rank]) for rank in first]


def _begin(draft: Path, target: Path, header: Header) -> None:
    if target.is_dir():
        raise CheckpointError(f"{target} is a folder. Name a file, such as {target / 'model.safetensors'}.")
    for left_by_a_killed_save in target.parent.glob(f"{glob.escape(target.name)}.{'??' * _TOKEN_BYTES}.partial"):
        left_by_a_killed_save.unlink()
    with draft.open("xb", buffering=0) as file:
        # A private file stays private. Some file systems have no permissions to set.
        with suppress(OSError):
            draft.chmod(target.stat().st_mode | stat.S_IRUSR | stat.S_IWUSR)
        write_bytes(file.fileno(), header.encoded, 0)
        file.truncate(header.file_size)


def _write_parts(draft: Path, header: Header, parts: list[Part], lock: bool) -> None:
    with draft.open("r+b", buffering=0) as file:
        for name, shape, box, shard in parts:
            place = file.fileno(), header.starts[name], shape, box, shard
            with locked_pages(*place) if lock else nullcontext():
                write_box(*place)
        os.fsync(file.fileno())


def _matching_tensors(
    source: Path, ports: dict[str, Port], variables: Container[str], reshape: bool
) -> dict[str, Array]:
    tensors, matching = open_tensors(source), {}
    if missing := [name for name in ports if name not in tensors]:
        listed = ", ".join(f'"{name}"' for name in missing[:4])
        if len(missing) > 4:
            listed += f" and {len(missing) - 4} more"
        raise UnknownNameError(f"{source} has no tensor named {listed}. To load only some variables, pass names=.")
    for name, port in ports.items():
        tensor, (shape, dtype) = tensors[name], port.type[:2]
        if isinstance(tensor, str) or not _converts(tensor.dtype, dtype):
            stored = tensor if isinstance(tensor, str) else tensor.dtype
            raise DTypeError(f'"{name}" is {stored} in {source}, but the variable is {dtype}. Declare it alike.')
        if tensor.itemsize == 1 and tensor.dtype.kind not in "biu":
            scales = _scales_of(name, tensors)
            if scales and not any(scale in variables for scale in scales):
                raise DTypeError(
                    f'"{name}" is quantised to {tensor.dtype} in {source}, and is wrong without "{scales[0]}". '
                    "Declare that as a variable too and apply it, or load weights that are not quantised."
                )
        if tensor.shape != shape:
            same_size = tensor.size == math.prod(shape)
            if not (reshape and same_size):
                remedy = "Declare it alike, or pass reshape=True." if same_size else "Declare it alike."
                raise ShapeError(f'"{name}" is {tensor.shape} in {source}, but the variable is {shape}. {remedy}')
            tensor = tensor.reshape(shape)
        if not np.can_cast(tensor.dtype, dtype) and any(_overflows(tensor[at], dtype) for at in port.indices.values()):
            raise DTypeError(f'"{name}" has values in {source} that are too large for {dtype}. Declare it wider.')
        matching[name] = tensor
    return matching


def _scales_of(name: str, stored: Iterable[str]) -> list[str]:
    """The scale of `m.weight` may be `m.weight_scale`, `m.weight_scale_inv`, `m.scale_weight` or `m.scale`."""
    module, dot, leaf = name.rpartition(".")
    prefixes = f"{name}_scale", f"{name}.scale", f"{name}._scale"
    beside = f"{module}{dot}scale", f"{module}{dot}scales", f"{module}{dot}scale_{leaf}"
    return [other for other in stored if other != name and (other.startswith(prefixes) or other in beside)]


def _overflows(part: Array, dtype: DType) -> bool:
    with np.errstate(over="ignore"):
        return bool((np.isfinite(part) > np.isfinite(part.astype(dtype))).any())


def _require_same_file(team: Team, tensors: dict[str, Array]) -> None:
    """Check that all ranks read the same file, by comparing the ends of each tensor. A host's copy may be stale."""
    digest = hashlib.sha256(repr(list(tensors)).encode())
    for flat in map(np.ravel, tensors.values()):
        digest.update(flat[:_SAMPLED].tobytes() + flat[-_SAMPLED:].tobytes())
    groups = group_ranks(team.allgather("bx.load_checkpoint", digest.digest()))
    if len(groups) > 1:
        raise CheckpointError(
            f"the ranks are loading different tensors ({' / '.join(map(name_ranks, groups.values()))}). "
            "Nothing has changed. Give every rank the same file and the same names."
        )


def _converts(stored: DType, wanted: DType) -> bool:
    """Floats may be rounded. Integers in a file of floats are quantised weights, which a cast would garble."""
    if stored.kind in "biuc":
        return is_inexact(wanted) == is_inexact(stored) and bool(np.can_cast(stored, wanted))
    return is_inexact(wanted)
