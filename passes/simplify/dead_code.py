"""Drop what no output, assignment or check needs."""

from __future__ import annotations

from boxing.ir import Program
from boxing.ir.program import ancestors
from boxing.ir.structure import Input, Sink


def remove_dead_code(program: Program) -> Program:
    """Unused inputs stay, since callers still pass them."""
    return ancestors(program, [node for node in program if isinstance(node.op, Input | Sink)])
