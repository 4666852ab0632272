"""A compiled plan: its figures, and the ways to run it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from boxing.cost.model import bytes_received
from boxing.errors import ArgumentError
from boxing.files import write_text
from boxing.ir import Literal, Node, Program
from boxing.ir.structure import Input, Output
from boxing.layouts import Layout
from boxing.passes.cached import lowered
from boxing.passes.options import Options
from boxing.passes.retries import Compilation
from boxing.reports import data, explanation, graphs, page, stages
from boxing.reports.facts import Facts
from boxing.reports.summary import summary
from boxing.runtime.execution.request import LoadRequest
from boxing.schedule.collective import Collective, as_collective, communicates
from boxing.schedule.compiled import Compiled
from boxing.wording import Text, counted, printable, size

if TYPE_CHECKING:
    from boxing.frontend.array import Array
    from boxing.frontend.executable import Executable


class PlannedCollective:
    """One communication step. If it runs in every row of a mesh, it has a group for each."""

    def __init__(self, node: Node) -> None:
        node = as_collective(node)
        assert isinstance(node.op, Collective)
        self._node, self._op = node, node.op

    @property
    def kind(self) -> str:
        return self._op.pattern.kind

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        return self._op.pattern.groups

    @property
    def bytes_received(self) -> int:
        """Payload that all ranks together take from other ranks."""
        return bytes_received([self._node])

    @property
    def sources(self) -> tuple[str, ...]:
        """The `file:line` of each boxing or op that it serves."""
        return tuple(dict.fromkeys(source for cause in self._op.causes for source in cause.sources))

    def __repr__(self) -> str:
        return f"<{self._op.describe()} of {len(self._node.args)} tensors, {self.bytes_received:,} bytes>"


class Plan:
    """What `bx.compile` makes: one sequence of steps for all ranks."""

    def __init__(
        self,
        compilation: Compilation,
        options: Options,
        initial: Mapping[str, Literal],
        initializer: Compiled | None,
        whole_job: bool,
        recorded: Program,
    ) -> None:
        self._compilation, self._options = compilation, options
        self.facts = Facts(compilation, options)
        self.request = LoadRequest(
            compiled=compilation.compiled,
            lower=lowered,
            initial=initial,
            initializer=initializer,
            peak_bytes=self.peak_bytes,
            whole_job=whole_job,
            topology=options.topology,
            is_tight=options.memory_limit is not None,
            input_names=[node.op.key for node in recorded if type(node.op) is Input],
            output_names=[node.op.key for node in recorded if type(node.op) is Output],
        )

    @property
    def collectives(self) -> list[PlannedCollective]:
        """The communication steps, in the order in which they start."""
        program = self._compilation.compiled.program
        return [PlannedCollective(node) for node in program if communicates(node)]

    @cached_property
    def bytes_received(self) -> int:
        """Payload that all ranks together take from other ranks in one run."""
        return bytes_received(self._compilation.compiled.program)

    @property
    def peak_bytes(self) -> int:
        """The largest rank's buffers at their peak: inputs, variables, outputs and scratch."""
        return self._compilation.memory.peak_bytes

    @property
    def layouts(self) -> dict[str, Layout]:
        """Of each input, variable and output, by name. An output that has an input's name hides it."""
        return dict(self.facts.layouts)

    @property
    def predicted_run_seconds(self) -> float:
        """One whole run on the plan's topology: the critical path through every rank's compute and communication."""
        return self.facts.timeline.seconds

    def simulate(self, /, **values: Any) -> dict[str, Array]:
        """One run of every rank in this process. Takes inputs and variables by name."""
        from boxing.frontend import loading

        return loading.simulate(self.request, values)

    def load(
        self,
        comm: Any = None,
        transport: str = "auto",
        timeout: float = 600,
        share: Executable | None = None,
        *,
        debug: bool = False,
    ) -> Executable:
        """Make the plan ready to run. Every rank of `comm`, by default the whole job, must call this.

        `transport` is "auto", "shared", "mpi" or "simulate". `share` makes variables of the same
        name one memory with another executable's. `debug` checks in each run that B inputs agree.
        """
        from boxing.frontend import loading

        return loading.load(self.request, comm, transport, timeout, share, debug)

    def explain(self, collective: int | None = None, *, after: str | None = None) -> str:
        """Each collective's tensors, cost and cause, with warnings, memory and what each pass changed.

        Given a `collective`'s number, only that one, in full. Given `after`, the IR after that pass.
        """
        if collective is not None and after is not None:
            raise ArgumentError("explain got both a collective and a pass. Ask for one at a time.")
        if after is not None:
            return Text.of(stages.listing(self.facts, after))
        if collective is not None:
            return Text.of(explanation.one_collective(self.facts, collective))
        return Text.of(explanation.explanation(self.facts))

    def to_json(self) -> str:
        """The totals, collectives and warnings, in a format that has a `version`."""
        return data.plan_json(self.facts)

    def to_networkx(self) -> Any:
        """A `networkx.MultiDiGraph` with a node for each step, numbered in order, and an edge for each tensor read."""
        return graphs.to_networkx(self.facts)

    def to_dot(self) -> str:
        """The same graph, for Graphviz."""
        return graphs.to_dot(self.facts)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one interactive page that works offline."""
        write_text(path, page.page(self.facts))

    def _repr_html_(self) -> str:
        return page.framed(self.facts)

    def __str__(self) -> str:
        return "\n".join(summary(self.facts))

    def __repr__(self) -> str:
        collectives = counted(len(self.collectives), "collective")
        return f"<Plan for {printable(self.facts.title)}: {collectives}, {size(self.bytes_received)} received>"
