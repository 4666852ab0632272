"""Find the communication that no boxing call or output layout asked for."""

from __future__ import annotations

from boxing.cost.model import Topology
from boxing.errors import CommunicationError, short_line, warn
from boxing.ir import Program
from boxing.ir.structure import Cause
from boxing.passes.sharding.expand_boxings import expand_boxings
from boxing.passes.sharding.place import place
from boxing.passes.sharding.propagate import choose_as_written
from boxing.schedule.collective import Collective, as_collective, communicates


def _unasked(program: Program) -> dict[Cause, str]:
    collectives = (op for node in program if isinstance(op := as_collective(node).op, Collective))
    return {cause: op.name for op in collectives for cause in op.causes if not cause.asked}


def report_implicit(written: Program, compiled: Program, topology: Topology, mode: str) -> None:
    """The program is judged as written, since passes move boxings away from the calls that asked for them."""
    if mode == "allow" or not any(map(communicates, compiled)):
        return
    as_written = expand_boxings(place(written, choose_as_written(written, reduce_at_once=False), topology), topology)
    for cause, kind in _unasked(as_written).items():
        readers = "".join(f", for {short_line(source)}" for source in cause.sources[1:2])
        message = (
            f"{cause.why}{readers}, which takes communication ({kind}) that nothing asked for. "
            'Ask for it with .to(layout), change the layouts, or compile with implicit="allow".'
        )
        if mode == "error":
            raise CommunicationError(message, cause.sources[0])
        warn(message, cause.sources[0])
