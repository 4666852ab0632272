"""Finds the subscripts in the user's code whose results no name can come to hold.

In `x[m] = y[m] + 1`, `x[m] *= 2` and `x[m].sum()`, nobody can ask how many elements `m` selects. A mask read that may
be kept must count them at once, because a rank may later ask for its shape alone.
"""

from __future__ import annotations

import dis
from collections.abc import Hashable
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST", "LOAD_SMALL_INT")
_SUMS = "sum", "mean"


class _Read(NamedTuple):
    offsets: range
    """Of its instruction."""
    key: Hashable


class _Item(NamedTuple):
    """A value on the interpreter's stack."""

    text: Hashable
    """Equal for expressions that are written alike."""
    reads: tuple[_Read, ...] = ()
    """Those that it is, or is made of by operators."""


@lru_cache(256)
def passing_reads(code: CodeType) -> frozenset[int]:
    """The offsets of their instructions. One that it doesn't know makes it forget the stack, and so find fewer."""
    found: list[_Read] = []
    stack: list[_Item] = []

    def pop(count: int) -> list[_Item]:
        return [stack.pop() if stack else _Item(object()) for _ in range(count)][::-1]

    for each, following in pairwise(dis.get_instructions(code)):
        name, argument = each.opname, each.argval
        if each.is_jump_target:
            stack.clear()
        if name.startswith(_LOADS):
            stack += map(_Item, argument if name.count("LOAD_FAST") == 2 else [argument])
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and each.argrepr == "[]"):
            array, index = (item.text for item in pop(2))
            stack.append(_Item((array, index), (_Read(range(each.offset, following.offset), index),)))
        elif name in ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT"):
            items = pop(1 if name.startswith("UNARY") else 2)
            stack.append(_Item((name, argument, *[i.text for i in items]), sum([i.reads for i in items], ())))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            (item,) = pop(1)
            found += item.reads if argument in _SUMS else ()
            stack.append(_Item((item.text, argument)))
        elif name == "COPY":
            first, *rest = pop(argument)
            stack += [_Item(first.text), *rest, _Item(first.text)]
        elif name == "SWAP":
            first, *rest, last = pop(argument)
            stack += [last, *rest, first]
        elif name == "STORE_SUBSCR":
            value, _, index = pop(3)
            # Under any other index, the target may be a list or a dict.
            found += [read for read in value.reads if read.key == index.text]
        elif name != "EXTENDED_ARG":
            stack.clear()
    return frozenset(offset for read in found for offset in read.offsets)
