"""The options of `bx.compile`."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from boxing.cost.model import Topology
from boxing.errors import ArgumentError, BoxingError, UnknownNameError
from boxing.ir.spec import DType, as_dtype


@dataclass(frozen=True)
class Options:
    optimize: bool = True
    disable: tuple[str, ...] = ()
    bucket_bytes: int | None = None
    topology: Topology = field(default_factory=Topology)
    memory_limit: int | None = None
    implicit: str = "allow"
    reduce_avg: bool = True
    reproducible: bool = False
    reduce_dtype: DType | None = None

    def runs(self, name: str) -> bool:
        # Even the baseline computes nothing that is never read.
        return name not in self.disable and (self.optimize or name == "dead_code")


def parse_options(given: dict[str, Any], switches: Iterable[str]) -> Options:
    """`switches` are the names that `disable` takes."""
    _check_names(given, [each.name for each in fields(Options)], "option")
    chosen = {name: value for name, value in given.items() if value is not None}
    if "disable" in chosen:
        names = chosen["disable"]
        chosen["disable"] = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
        _check_names(chosen["disable"], switches, "pass that can be disabled")
    for name in {"bucket_bytes", "memory_limit"} & chosen.keys():
        size = chosen[name]
        if isinstance(size, bool) or not isinstance(size, Real) or not 0 <= float(size) < float("inf"):
            raise ArgumentError(f"{name} is {size!r}. Give a number of bytes, such as 64 * 2**20.")
        chosen[name] = int(float(size))
    for name in {"optimize", "reduce_avg", "reproducible"} & chosen.keys():
        if chosen[name] not in (True, False):
            raise ArgumentError(f"{name} is {chosen[name]!r}. Give True or False.")
    if "reduce_dtype" in chosen:
        chosen["reduce_dtype"] = _half_dtype(chosen["reduce_dtype"])
    options = Options(**chosen)
    if options.implicit not in ("allow", "warn", "error"):
        raise ArgumentError(f'implicit is {options.implicit!r}. Give "allow", "warn" or "error".')
    if not isinstance(options.topology, Topology):
        raise ArgumentError(f"topology is {options.topology!r}. Give a bx.Topology.")
    return options


def _half_dtype(given: Any) -> DType:
    with suppress(BoxingError):
        if (dtype := as_dtype(given)).name in ("bfloat16", "float16"):
            return dtype
    raise ArgumentError(f'reduce_dtype is {given!r}. Give "bfloat16" or "float16", or leave it out for float32.')


def _check_names(names: Iterable[str], known: Iterable[str], what: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise UnknownNameError(f"there is no {what} named {name!r}. {hint}Choose from {', '.join(known)}.")
