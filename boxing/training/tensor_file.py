"""The safetensors format: 8 bytes of header length, a JSON header, and then the tensors, row-major with no gaps.

The safetensors package writes only whole files from one process, so ranks could not each write their part with it.
"""

from __future__ import annotations

import errno
import fcntl
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from boxing.errors import BoxingError, DTypeError
from boxing.files import write_bytes
from boxing.ir import Array, DType, Spec
from boxing.layouts import Box

_DTYPES: dict[str, DType] = {
    code: np.dtype(kind)
    for code, kind in {
        "BOOL": "?",
        **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
        **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
        "BF16": ml_dtypes.bfloat16,
        "F8_E4M3": ml_dtypes.float8_e4m3fn,
        "F8_E5M2": ml_dtypes.float8_e5m2,
        "C64": "<c8",
    }.items()
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000
_LARGEST_PAGE = 2**16
_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive, as torch.save and np.savez make",
    b"version https://git-lfs": "it is a Git LFS pointer to a file that was never fetched",
}


class CheckpointError(BoxingError, OSError, ValueError):
    """A checkpoint can't be read or written."""


class MissingCheckpointError(CheckpointError, FileNotFoundError):
    """A checkpoint, or the folder for one, doesn't exist."""


class Header(NamedTuple):
    encoded: bytes
    """All that precedes the tensors."""
    starts: dict[str, int]
    file_size: int


def make_header(specs: Mapping[str, Spec]) -> Header:
    entries, end = {}, 0
    # Wider elements first, so that every tensor is aligned.
    for name, spec in sorted(specs.items(), key=lambda item: (-item[1].dtype.itemsize, item[0])):
        if spec.dtype not in _CODES or name == _METADATA:
            raise DTypeError(f'safetensors can\'t hold "{name}" of {spec.dtype}. Leave it out with names=.')
        start, end = end, end + spec.size * spec.dtype.itemsize
        entries[name] = {"dtype": _CODES[spec.dtype], "shape": spec.shape, "data_offsets": (start, end)}
    # transformers before 4.48 refuses a file that names no format.
    text = json.dumps({_METADATA: {"format": "pt"}, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    encoded = len(text).to_bytes(8, "little") + text
    starts = {name: len(encoded) + entry["data_offsets"][0] for name, entry in entries.items()}  # type: ignore[operator]
    return Header(encoded, starts, len(encoded) + end)


@contextmanager
def locked_pages(descriptor: int, start: int, shape: tuple[int, ...], box: Box, shard: Array) -> Iterator[None]:
    """Lock the pages from the first byte to the last that `write_box` writes.

    An NFS client may write back a whole cached page, over what another host put there. It refreshes its cache when it
    takes a lock, and flushes it before it gives the lock up.
    """
    if not shard.size:
        yield
        return
    strides = _strides(shape, shard.itemsize)
    first = start + sum(low * stride for (low, _), stride in zip(box, strides))
    last = start + sum((high - 1) * stride for (_, high), stride in zip(box, strides)) + shard.itemsize - 1
    first -= first % _LARGEST_PAGE
    length = last - last % _LARGEST_PAGE + _LARGEST_PAGE - first
    _set_lock(descriptor, fcntl.LOCK_EX, first, length)
    try:
        yield
    finally:
        _set_lock(descriptor, fcntl.LOCK_UN, first, length)


def _set_lock(descriptor: int, command: int, start: int, length: int) -> None:
    try:
        fcntl.lockf(descriptor, command, length, start)
    except OSError as error:
        # Lustre may be mounted without locks, and keeps its clients' pages coherent by itself.
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise


def _strides(shape: tuple[int, ...], itemsize: int) -> list[int]:
    return [math.prod(shape[dim + 1 :]) * itemsize for dim in range(len(shape))]


def write_box(descriptor: int, start: int, shape: tuple[int, ...], box: Box, shard: Array) -> None:
    """Write one part of the tensor that begins at `start`, a contiguous run at a time."""
    if not shard.size:
        return
    strides = _strides(shape, shard.itemsize)
    last_cut = max((dim for dim, length in enumerate(shape) if shard.shape[dim] != length), default=0)
    offsets = np.array(start + sum(first * stride for (first, _), stride in zip(box, strides)))
    for dim in range(last_cut):
        offsets = np.add.outer(offsets, np.arange(shard.shape[dim]) * strides[dim])
    runs = np.ascontiguousarray(shard).reshape(offsets.size, -1).view(np.uint8)
    for run, offset in zip(runs, offsets.ravel().tolist()):
        write_bytes(descriptor, run.data, offset)


def open_tensors(path: Path) -> dict[str, Array | str]:
    """Read-only maps of the tensors in a file, in the files that an index lists, or in a model's folder.

    A tensor of a dtype that NumPy lacks stands as the name of that dtype.
    """
    if path.is_dir():
        index, single = path / "model.safetensors.index.json", path / "model.safetensors"
        if index.exists() and single.exists() and set(_read_index(index).values()) != {single}:
            raise CheckpointError(
                f"{path} is ambiguous: it has both {single.name} and {index.name}, and one may be stale. "
                "Give the path of the one that you mean, or remove the other."
            )
        path = index if index.exists() else single
    if not path.name.endswith(".index.json"):
        return _open_file(path)
    files = _read_index(path)
    contents = {file: _open_file(file) for file in dict.fromkeys(files.values())}
    for name, file in files.items():
        if name not in contents[file]:
            raise _damaged(path, f'it puts "{name}" in {file.name}, which has no such tensor')
    return {name: contents[file][name] for name, file in files.items()}


def _read_index(path: Path) -> dict[str, Path]:
    """The file of each tensor."""
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON ({error})") from None
    try:
        files = {name: path.parent / file for name, file in index["weight_map"].items()}
        if any(b"\0" in bytes(file) for file in files.values()):
            raise ValueError
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _damaged(path, "it has no weight_map from tensor names to files") from None
    return files


def _open_file(path: Path) -> dict[str, Array | str]:
    with path.open("rb") as file:
        size, front = os.fstat(file.fileno()).st_size, file.read(32)
        length = int.from_bytes(front[:8], "little")
        if size < 8 or length > min(size - 8, _MAX_HEADER_BYTES):
            other = [what for magic, what in _OTHER_FORMATS.items() if front.startswith(magic)]
            raise _damaged(path, other[0] if other else f"its {size:,} bytes don't hold a whole header")
        content = np.memmap(file, np.uint8, "r")
    data = np.asarray(content[8 + length :])
    try:
        header = json.loads(content[8 : 8 + length].tobytes())
        entries = {name: _entry(fields) for name, fields in header.items() if name != _METADATA}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise _damaged(path, "its header is not a valid list of tensors") from None
    tensors: dict[str, Array | str] = {}
    end = 0
    for name, (start, stop, code, shape) in sorted(entries.items(), key=lambda item: item[1]):
        dtype = _DTYPES.get(code)
        if start != end or stop < start or (dtype is not None and stop - start != math.prod(shape) * dtype.itemsize):
            raise _damaged(path, f'its header gives "{name}" a place that doesn\'t suit its shape or its neighbours')
        if (end := stop) > data.size:
            raise _damaged(path, f'it is cut short, in "{name}"')
        tensors[name] = code if dtype is None else data[start:stop].view(dtype).reshape(shape)
    if end != data.size:
        raise _damaged(path, f"it has {data.size - end:,} bytes after its last tensor")
    return tensors


def _entry(fields: dict[str, Any]) -> tuple[int, int, str, tuple[int, ...]]:
    (start, stop), shape = fields["data_offsets"], tuple(fields["shape"])
    if not all(type(number) is int and number >= 0 for number in (start, stop, *shape)):
        raise ValueError
    np.broadcast_to(0, shape)  # raises on a shape that no array can have, even an empty one
    return start, stop, str(fields["dtype"]), shape


def _damaged(path: Path, why: str) -> CheckpointError:
    return CheckpointError(
        f"{path} is damaged, or is not a safetensors file: {why}. Fetch it again, or use an earlier checkpoint."
    )
