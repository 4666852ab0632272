"""The machine that a plan is made for, and its file."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field, fields

import numpy as np

from boxing.errors import ArgumentError
from boxing.files import read_bytes, write_text

FILE_VERSION = 1
CACHED_BYTES = 256 << 10
"""This much of what a step reads and writes is taken to be in a cache."""
KINDS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "reduce", "exchange")


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Latencies are in seconds, and bandwidths in bytes a second that one rank receives.

    Ranks fill the hosts in order, `ranks_per_host` to each. None puts them all on one host.
    """

    ranks_per_host: int | None = None
    latency: float = 2e-6
    bandwidth: float = 8e9
    network_latency: float = 30e-6
    network_bandwidth: float = 1.25e9
    copy_bandwidth: float = 16e9
    cache_bandwidth: float | None = None
    """Of a copy that stays in the caches. None is `copy_bandwidth`."""
    flops: float = 60e9
    """In float32. Wider types take longer in proportion."""
    step_latency: float = 1e-6
    """What it takes to start one step of compute."""
    timings: tuple[tuple[str, float, float], ...] = field(default=(), hash=False, repr=False)
    """Collectives measured within a host, as (kind, bytes that the busiest rank receives, seconds).

    Caches make one bandwidth wrong by several times over a range of sizes, so these are used where there are any.
    """

    def __post_init__(self) -> None:
        per_host = self.ranks_per_host
        if per_host is not None and (
            not isinstance(per_host, (int, np.integer)) or not _is_amount(per_host) or per_host >= 2**63
        ):
            raise ArgumentError(
                f"ranks_per_host is {per_host!r}. Give a whole number, 1 or more and below 2**63, or None."
            )
        for name in [each.name for each in fields(self)][1:-1]:
            value = getattr(self, name)
            if not _is_amount(value, may_be_zero="latency" in name) and (name, value) != ("cache_bandwidth", None):
                raise ArgumentError(f"the topology's {name} is {value!r}. Give a positive number.")
        for row in self.timings if isinstance(self.timings, (list, tuple)) else [self.timings]:
            if not (
                isinstance(row, (list, tuple)) and len(row) == 3 and row[0] in KINDS and all(map(_is_amount, row[1:]))
            ):
                raise ArgumentError(
                    f'the topology has the timing {row!r}. Write each as ["all_reduce", bytes, seconds].'
                )
        object.__setattr__(self, "timings", tuple(sorted(map(tuple, self.timings))))

    def __hash__(self) -> int:
        # It is in the key of most of the compiler's caches, so this must be quick.
        return hash((self.ranks_per_host, self.latency, self.bandwidth, self.network_bandwidth))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(
            path, json.dumps({"version": FILE_VERSION, **asdict(self)}, indent=1, default=np.generic.item) + "\n"
        )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Topology:
        """From a file that `save` or `boxing calibrate` wrote. Settings that it leaves out keep their defaults."""
        remedy = "Write one with mpirun -n 2 boxing calibrate."
        try:
            settings = json.loads(read_bytes(path))
        except (ValueError, RecursionError) as error:
            raise ArgumentError(f"the topology file {path} is not JSON: {error}. {remedy}") from None
        if not isinstance(settings, dict) or "version" not in settings:
            raise ArgumentError(f'{path} is not a topology file, as it has no "version". {remedy}')
        if (version := settings.pop("version")) != FILE_VERSION:
            raise ArgumentError(f"{path} is of version {version!r}, and this boxing reads {FILE_VERSION}. {remedy}")
        known = [each.name for each in fields(Topology)]
        if unknown := [name for name in settings if name not in known]:
            raise ArgumentError(f"{path} sets {unknown[0]!r}, which a topology doesn't have. Use {', '.join(known)}.")
        try:
            return Topology(**settings)
        except ArgumentError as error:
            raise ArgumentError(f"in {path}, {error.reason}") from None


def _is_amount(value: object, may_be_zero: bool = False) -> bool:
    is_number = isinstance(value, (int, float, np.integer, np.floating)) and not isinstance(value, bool)
    return is_number and bool(0 < value < 1e300 or (may_be_zero and value == 0))  # type: ignore[operator]
