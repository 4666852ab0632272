"""Indexing."""

from __future__ import annotations

import operator
from typing import Any

from boxing.ops.slicing import sliced
from boxing.ops.subscripts import parse_subscript
from boxing.recording import Tensor, implements


@implements(operator.getitem)
def getitem(a: Tensor, index: Any) -> Tensor:
    subscript = parse_subscript(index, a.shape)
    return subscript.from_plain(sliced(a, subscript.runs))
