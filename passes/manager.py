"""What a pass and a phase are, and the loop that runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from boxing.cost.model import Topology
from boxing.ir import Program
from boxing.passes.memory.memory_limit import MemoryPolicy
from boxing.passes.options import Options
from boxing.passes.sharding.propagate import Choices

Stages = dict[str, Program]
"""The program after each pass that ran, in order."""


@dataclass(frozen=True)
class Context:
    """The user's options, and what `retries.py` has chosen for this attempt."""

    options: Options
    policy: MemoryPolicy
    inferred: Choices | None = None
    """None keeps the layouts as written."""

    @property
    def layout_topology(self) -> Topology:
        """Layouts decide the order of additions, so in a reproducible plan they must not depend on the hosts."""
        return Topology() if self.options.reproducible else self.options.topology

    @property
    def overlaps(self) -> bool:
        return self.options.runs("reorder") and not self.policy.frugal


@dataclass(frozen=True)
class Pass:
    name: str
    function: Callable[..., Program]
    args: Callable[[Context], Iterable[object]] = lambda context: ()
    """The function's arguments after the program."""
    _: KW_ONLY
    when: Callable[[Context], bool] = lambda context: True
    part_of: str | None = None
    """Another pass whose name disables this one too."""
    required: bool = False
    """Whether it runs even with `optimize=False`, and can't be disabled."""

    @property
    def switch(self) -> str | None:
        """The name by which `disable=` turns it off."""
        return None if self.required else self.part_of or self.name

    def runs(self, context: Context) -> bool:
        return (self.switch is None or context.options.runs(self.switch)) and self.when(context)


class Phase(NamedTuple):
    verify: Callable[[Program], None]
    """Holds after each of the passes."""
    passes: list[Pass]
    cleanup: Pass | None = None
    """Follows each of the passes."""


def run_phases(phases: Iterable[Phase], program: Program, context: Context, stages: Stages) -> Program:
    """Also notes each pass's result in `stages`."""
    for phase in phases:
        for each in phase.passes:
            if each.runs(context):
                program = each.function(program, *each.args(context))
                if phase.cleanup and phase.cleanup.runs(context):
                    program = phase.cleanup.function(program, *phase.cleanup.args(context))
                stages[each.name] = program
    return program
