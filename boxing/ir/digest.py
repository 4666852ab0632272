"""The structural digest of a program, by which ranks agree on a plan and caches find one.

It covers ops and their parameters, constants' bytes, specs, layouts with their meshes, and options, and is the same
in every process. It leaves out what only reports read: source lines, labels, causes and `compare=False` fields.
"""

from __future__ import annotations

import dataclasses
import hashlib
import math
import re
import struct
import sys
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from boxing.ir.literal import Literal
from boxing.ir.op import Op
from boxing.ir.program import Program, Value
from boxing.ir.spec import Spec
from boxing.ir.structure import Cause
from boxing.layouts import AutoLayout, Layout, Mesh

_KNOWN_PACKAGES = ("boxing", "numpy", "ml_dtypes", "builtins")
"""Their functions and classes mean the same in every process that has the same versions."""
_LONGEST_TEXT = 200


class Digest(NamedTuple):
    hex: str
    lines: tuple[str, ...]
    """The text that was hashed: a line for each node, and then one for each option."""
    foreign: tuple[object, ...]
    """The user's op classes, callables and other objects, of which `hex` can't see the behaviour.

    A cache in memory must also key on their identities, and a program that has any must never go to disk.
    """


def digest(program: Program, options: Mapping[str, object] | None = None) -> Digest:
    """Of a program at any stage, with or without layouts."""
    encoder = _Encoder()
    encode, numbers, lines = encoder.encode, dict[Value, str](), []
    types: dict[object, str] = {}
    for node in program:
        made = []
        for result in node.results:
            numbers[result] = number = f"%{len(numbers)}"
            if result.type not in types:
                types[result.type] = f"{encode(result.spec)} {encode(getattr(result, 'layout', None))}"
            made.append(f"{number}: {types[result.type]}")
        lines.append(f"{', '.join(made)} = {encode(node.op)}({', '.join([numbers[arg] for arg in node.args])})")
    lines += [f"{name}={encode(value)}" for name, value in sorted((options or {}).items())]
    return Digest(_hash("\n".join(lines)), tuple(lines), tuple(encoder.foreign.values()))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _shortened(text: str) -> str:
    """Keeps a large mesh from being hashed again for each value."""
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT // 2]}...#{_hash(text)}"


def _module(item: object) -> str:
    return str(getattr(item, "__module__", None) or "")


def _is_known(item: Any) -> bool:
    """Whether this function or class is the one that its name finds in a known package. No closure is."""
    if isinstance(item, np.ufunc) and getattr(np, item.__name__, None) is item:
        return True
    module, path = _module(item), str(getattr(item, "__qualname__", "")).split(".")
    found = reduce(lambda owner, name: getattr(owner, name, None), path, sys.modules.get(module))
    return module.partition(".")[0] in _KNOWN_PACKAGES and found is item


class _Encoder:
    """Writes values as text that tells apart all that may behave differently, such as 0, 0.0, -0.0 and False."""

    def __init__(self) -> None:
        self.foreign: dict[int, object] = {}
        # By identity, as equal values may differ in type. Each entry keeps its object, so that no id is used twice.
        self._texts: dict[int, tuple[object, str]] = {}
        self._fields: dict[type, list[str]] = {}

    def encode(self, item: object) -> str:
        if item is None or type(item) in (int, bool, str):
            return repr(item)
        entry = self._texts.get(id(item))
        if entry is None:
            entry = self._texts[id(item)] = item, self._text(item)
        return entry[1]

    def _text(self, item: Any) -> str:
        if isinstance(item, Op):
            return self._object(item)
        if type(item) is Spec:
            return f"{self.encode(item.dtype)}{list(map(int, item.shape))}"
        if isinstance(item, AutoLayout):
            return f"Auto({self.encode(item.mesh)})"
        if isinstance(item, Layout):
            cuts = [(dim, axes, pieces and np.ravel(pieces).tolist()) for dim, axes, pieces in item.splits]
            return _shortened(f"Layout({self.encode(item.mesh)}, splits={cuts}, partial={list(item.partial)})")
        if isinstance(item, Mesh):
            return _shortened(repr(item))
        if isinstance(item, Cause):
            return "_"
        if type(item) in (tuple, list):
            return f"{type(item).__name__}({self._joined(item)})"
        if isinstance(item, np.dtype):
            return str(item)
        if isinstance(item, Literal):
            return item.exact_text
        if isinstance(item, (np.generic, np.ndarray)) and not item.dtype.hasobject:
            return Literal(item).exact_text
        if type(item) is float:
            return f"nan#{struct.pack('>d', item).hex()}" if math.isnan(item) else repr(item)
        if type(item) is complex:
            return f"complex({self._joined([item.real, item.imag])})"
        if type(item) in (slice, range):
            return f"{type(item).__name__}({self._joined([item.start, item.stop, item.step])})"
        if type(item) in (set, frozenset):
            return f"set({', '.join(sorted(map(self.encode, item)))})"
        if type(item) is dict:
            return f"dict({self._joined(item.items())})"
        if type(item) is bytes or item is Ellipsis:
            return repr(item)
        return self._object(item)

    def _object(self, item: Any) -> str:
        kind = type(item)
        is_record = dataclasses.is_dataclass(kind) or isinstance(item, tuple)
        # A user's callable may hold state of its rank's own, so it counts by name alone.
        if callable(item) and not isinstance(item, Op) and not (is_record and _is_known(kind)):
            return self._name(item)
        if isinstance(item, tuple):
            return f"{self._name(kind)}({self._joined(item)})"
        if is_record:
            if kind not in self._fields:
                self._fields[kind] = [field.name for field in dataclasses.fields(item) if field.compare]
            names = self._fields[kind]
            return f"{self._name(kind)}({', '.join([f'{name}={self.encode(getattr(item, name))}' for name in names])})"
        self.foreign[id(item)] = item
        shown = item.describe() if isinstance(item, Op) else re.sub(r" at 0x\w+", "", str(item))
        return f"{kind.__qualname__}({shown!r})"

    def _name(self, item: Any) -> str:
        """Of a function or a class."""
        if id(item) not in self._texts:
            name = getattr(item, "__name__", type(item).__name__)
            if not _is_known(item):
                self.foreign[id(item)] = item
            elif not isinstance(item, np.ufunc):
                name = f"{_module(item)}.{item.__qualname__}"
            self._texts[id(item)] = item, str(name)
        return self._texts[id(item)][1]

    def _joined(self, items: Iterable[object]) -> str:
        return ", ".join(map(self.encode, items))
