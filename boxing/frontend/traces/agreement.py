"""Before lazy arrays are computed, the ranks check that they have recorded the same work on the same values."""

from __future__ import annotations

import hashlib
import marshal
import zlib
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from boxing.errors import RunError, short_line, user_line
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.versions import Outline, Version
from boxing.layouts import Layout

COMPUTING, CALLING = "computing lazy arrays", "calling a jitted function"
SAME_VALUES = (
    "Give every rank the same value: seed numpy.random alike or draw with boxing.numpy.random, and wrap a rank's "
    "own data with bx.from_local."
)
_READ_TOGETHER = (
    "Reading a pending array is collective, so call bx.compute on all ranks before one alone prints or tests it, and "
    "before your own MPI calls."
)
_SAME_CODE = f"Run the same array code on every rank. {_READ_TOGETHER}"


def checksum_of(value: Any) -> int:
    if value.nbytes <= 4096 and value.dtype.char not in "gG":
        return zlib.crc32(value.tobytes())
    array = np.ascontiguousarray(value)
    # The padding bytes of long doubles are arbitrary.
    return zlib.crc32((array.astype(complex) if array.dtype.char in "gG" else array).reshape(-1).view(np.uint8).data)


@lru_cache(maxsize=1024)
def stable_hash(item: Layout | Settings | None) -> int:
    """Unlike `hash`, it is the same in every process."""
    text = (item.mesh, item.splits, item.partial) if isinstance(item, Layout) else item
    return zlib.crc32(repr(text).encode())


def mark_of(version: Version) -> int:
    if version.checksum is None:
        version.checksum = checksum_of(version.whole)
    return version.checksum ^ stable_hash(version.layout)


def digest_of(outline: Outline, settings: Settings) -> int:
    contents = outline.key, outline.parameters, list(map(mark_of, outline.inputs)), stable_hash(settings)
    # Later versions of the format depend on which equal objects are the same one.
    return int.from_bytes(hashlib.blake2b(marshal.dumps(contents, 2), digest_size=7).digest())


def all_agree(what: str, digest: int, settings: Settings) -> bool:
    """Collective."""
    try:
        return settings.team.agrees(what, digest, settings.timeout)
    except RunError as error:
        raise RunError(f"{error.reason} {_READ_TOGETHER}", error.source) from None


class _Call(NamedTuple):
    source: str
    name: str
    code: tuple[int, ...]
    parameters: list[Any]
    inputs: list[tuple[int, str]]
    """A mark of each value from outside, and the line that it came from."""


def explain_mismatch(outline: Outline, settings: Settings) -> RunError:
    """Collective: the error that names the first thing in which two ranks differ."""
    outside = set(outline.inputs)
    mine = [
        _Call(
            signature.source,
            signature.name,
            (signature.token, *[outline.numbers[version] for version in inputs]),
            parameters,
            [(mark_of(version), version.source) for version in inputs if version in outside],
        )
        for signature, inputs, parameters, _ in outline.entries
    ]
    (first, first_line, first_settings), *others = settings.team.allgather(
        COMPUTING, (mine, user_line(), repr(settings))
    )
    for rank, (calls, line, own_settings) in enumerate(others, 1):
        reads = f"Rank 0 is reading at {short_line(first_line)}, and rank {rank} at {short_line(line)}."
        for one, other in zip_longest(first, calls):
            if one is None or other is None or one.code != other.code:
                return _different_calls(one, other, rank, reads)
            if one.parameters != other.parameters:
                ours, theirs = next(pair for pair in zip(one.parameters, other.parameters) if pair[0] != pair[1])
                values = "an array of indices differs between rank 0 and" if type(ours) is bytes else ""
                values = values or f"a number or an index is {ours!r} on rank 0, and {theirs!r} on"
                return RunError(f"the ranks differ: in {one.name}, {values} rank {rank}. {SAME_VALUES}", one.source)
            for (ours, source), (theirs, _) in zip(one.inputs, other.inputs):
                if ours != theirs:
                    origin = f", from {short_line(source)}," if source and source != one.source else ""
                    return RunError(
                        f"the ranks differ: an operand of {one.name}{origin} is not the same on rank 0 and rank "
                        f"{rank}. {SAME_VALUES}",
                        one.source,
                    )
        if own_settings != first_settings:
            return RunError(
                f"the ranks differ: rank 0 has {first_settings}, and rank {rank} has {own_settings}. Give bx.use the "
                "same arguments on every rank."
            )
    return RunError(f"the ranks differ in the work that they have pending. {_SAME_CODE}")


def _different_calls(one: _Call | None, other: _Call | None, rank: int, reads: str) -> RunError:
    if one and other and one[:2] == other[:2]:
        return RunError(
            f"the ranks differ: {one.name} has other arguments, shapes or dtypes on rank {rank} than on rank 0. "
            f"{reads} {_SAME_CODE}",
            one.source,
        )
    ours, theirs = (f"{call.name} at {short_line(call.source)}" if call else "nothing more" for call in (one, other))
    return RunError(
        f"the ranks differ: where rank 0 has recorded {ours}, rank {rank} has recorded {theirs}. {reads} {_SAME_CODE}"
    )
