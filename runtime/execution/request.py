"""What the runtime needs to know of a plan, to load it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from boxing.cost.model import Topology
from boxing.ir import Literal, Program
from boxing.runtime.execution.bound_plan import Hosts
from boxing.schedule.compiled import Compiled
from boxing.schedule.steps import Lowered


@dataclass(frozen=True)
class LoadRequest:
    compiled: Compiled
    lower: Callable[[Compiled, Hosts, Sequence[int] | None], Lowered]
    initial: Mapping[str, Literal]
    """Variables with a scalar or whole-array init."""
    initializer: Compiled | None
    """A program that assigns the variables with a lazy init. It runs once, at load."""
    peak_bytes: int
    whole_job: bool
    """No mesh named its ranks, so the communicator must have exactly the plan's."""
    topology: Topology | None = None
    """For the predictions beside a profile's times."""
    input_names: Sequence[str] = ()
    output_names: Sequence[str] = ()
    """Both in the order of their recording."""
    is_tight: bool = False
    """It was compiled under a memory limit, and so may take nothing beyond `peak_bytes`."""

    @property
    def nodes(self) -> Program:
        return self.compiled.program + (self.initializer.program if self.initializer else ())
