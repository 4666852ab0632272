"""Where NumPy's promotion widens a half-precision tensor, as in `x @ x` and `x * 0.5` on bfloat16."""

from __future__ import annotations

from collections.abc import Iterator

from boxing.cost.model import is_view
from boxing.ir import DType, Node, Program, Value
from boxing.ir.spec import is_half


def silent_widenings(recorded: Program, least_bytes: int) -> Iterator[tuple[Node, DType]]:
    """Each op that makes a large, wide result from a half type, with that type."""
    if not any(is_half(result.dtype) for node in recorded for result in node.results):
        return
    casts = {node.results[0]: node for node in recorded if node.op.only_converts and is_half(node.args[0].dtype)}
    lasting = _lasting(recorded, least_bytes)
    for node in recorded:
        if not node.args or not node.results or node.op.only_converts or node.results[0] not in lasting:
            continue
        halves = [arg.dtype for arg in node.args if is_half(arg.dtype) and arg.spec.size == node.results[0].spec.size]
        # Products and `where` convert their operands first. Before other ops, a cast to float32 is the user's own.
        if node.op.flops(*node.specs) or node.results[0].dtype.itemsize > 4:
            halves += [casts[a].args[0].dtype for a in node.args if a in casts and casts[a].source == node.source]
        if halves:
            yield node, halves[0]


def _lasting(recorded: Program, least_bytes: int) -> set[Value]:
    """Large, wide floats that another line reads as such. Ours work in float32 too, but convert back at once."""
    readers: dict[Value, set[str]] = {}
    """The lines that need each value wide."""
    found = set()
    for node in reversed(recorded):
        wide = [result for result in node.results if result.dtype.kind == "f" and result.dtype.itemsize > 2]
        large = [result for result in wide if result.spec.size * result.dtype.itemsize >= least_bytes]
        needed_by = {line for result in large for line in readers.get(result, ())}
        if needed_by - {node.source}:
            found.update(large)
        if not node.results:
            needed_by = {""}
        elif node.op.only_converts and not wide:
            needed_by = set()
        elif not is_view(node) and node.op.added_terms() is None:
            needed_by = {node.source, *([""] if needed_by - {node.source} else [])}
        for arg in node.args:
            readers.setdefault(arg, set()).update(needed_by)
    return found
