"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from boxing.cost.model import Topology, bytes_received, communication_seconds
from boxing.errors import LimitError
from boxing.ir import Program
from boxing.passes.fusion.fuse_kernels import fuse_kernels
from boxing.passes.memory.memory_limit import Economy, TooLarge, fit_memory
from boxing.passes.memory.peak_memory import MemoryProfile, memory_profile
from boxing.passes.options import Options
from boxing.passes.scheduling.bucket_collectives import fuse
from boxing.passes.scheduling.overlap import reorder, wait_at_once
from boxing.passes.scheduling.regather import regather
from boxing.passes.scheduling.topological import just_in_time
from boxing.passes.sharding.expand_boxings import route
from boxing.passes.sharding.implicit import report_implicit
from boxing.passes.sharding.infer_layouts import infer_layouts
from boxing.passes.sharding.place import place
from boxing.passes.sharding.propagate import Choices, choose_as_written, settle_outputs
from boxing.passes.sharding.route_search import LATENCY_SHARE
from boxing.passes.simplify.collapse_chains import collapse_chains
from boxing.passes.simplify.cse import share_repeats
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.passes.simplify.defer_terms import defer_terms
from boxing.passes.simplify.shrink_first import shrink_first
from boxing.passes.verify import verify
from boxing.schedule.collective import Collective
from boxing.schedule.compiled import Compiled

Stages = dict[str, Program]
"""The program after each pass that ran, in order."""


class Compilation(NamedTuple):
    compiled: Compiled
    memory: MemoryProfile
    baseline: Program
    """Routed as `optimize=False` does it, for comparison."""
    stages: Stages


def run_passes(recorded: Program, options: Options) -> Compilation:
    """Saving bytes can cost memory, so a plan that is over its limit goes back towards the program as written."""
    quiet = replace(options, implicit="allow")
    retreats = [replace(quiet, disable=(*options.disable, "share", "infer_layouts")), replace(quiet, optimize=False)]
    refusals = []
    for attempt in [options, *retreats] if options.optimize else [options]:
        try:
            return _compile(recorded, attempt)
        except TooLarge as refusal:
            refusals.append(refusal)
    smallest = min(refusals, key=lambda refusal: refusal.needed)
    raise LimitError(smallest.reason, smallest.source)


def _compile(recorded: Program, options: Options) -> Compilation:
    # The order of additions follows from the layouts, which must then not depend on the hosts.
    topology = Topology() if options.reproducible else options.topology
    stages = {"record": recorded}
    written = settle_outputs(recorded)
    if options.runs("dead_code"):
        written = stages["dead_code"] = remove_dead_code(written)
    placed = place(written, choose_as_written(written, reduce_at_once=True), topology, share=False)
    routed = baseline = route(placed, topology)
    if options.optimize:
        stages |= _optimise_boxings(written, baseline, options, topology)
        routed = stages["route"]
    else:
        stages |= {"place": placed, "route": routed}
    report_implicit(written, routed, topology, options.implicit)

    if options.runs("reorder"):
        routed = just_in_time(routed)
    economy = Economy(bucket_bytes=options.bucket_bytes)
    if options.memory_limit is not None:

        def attempt(economy: Economy) -> tuple[Program, MemoryProfile]:
            compiled = _schedule(routed, economy, options, {})
            return compiled.program, memory_profile(compiled)

        economy = fit_memory(routed, options.memory_limit, options.bucket_bytes, options.runs("regather"), attempt)
    compiled = _schedule(routed, economy, options, stages)
    verify(compiled.program)
    return Compilation(compiled, memory_profile(compiled), baseline, stages)


def _optimise_boxings(written: Program, baseline: Program, options: Options, topology: Topology) -> Stages:
    stages: Stages = {}
    program = written
    rewrites: dict[str, Callable[[Program], Program]] = {
        "collapse_chains": collapse_chains,
        "shrink_first": shrink_first,
        "share": share_repeats,
        "defer_terms": defer_terms,
    }
    for name, rewrite in rewrites.items():
        if options.runs(name):
            program = rewrite(program)
            program = stages[name] = remove_dead_code(program) if options.runs("dead_code") else program
    # The search is a heuristic, and a rewrite can backfire, so each result must beat the baseline.
    for name, choices in _layout_choices(program, options, topology):
        placed = place(program, choices, topology, options.runs("share"))
        routed = route(placed, topology)
        if _is_no_worse(routed, baseline, topology):
            return stages | {name: placed, "route": routed}
    return {"route": baseline}


def _layout_choices(program: Program, options: Options, topology: Topology) -> Iterator[tuple[str, Choices]]:
    if options.runs("infer_layouts"):
        # If saving bytes cost calls that fusion didn't win back, try again with latency at its full price.
        latencies: dict[str, Any] = {
            name: min(getattr(topology, name) / LATENCY_SHARE, 1e299) for name in ("latency", "network_latency")
        }
        for prices in (topology, replace(topology, **latencies)):
            yield from (("infer_layouts", choices) for choices in infer_layouts(program, prices))
    yield "place", choose_as_written(program, reduce_at_once=True)


def _is_no_worse(routed: Program, baseline: Program, topology: Topology) -> bool:
    """No more bytes, and no more time; but fewer bytes in no more calls may load one rank more, as few rows do."""
    saved = bytes_received(baseline) - bytes_received(routed)
    if saved < 0:
        return False
    if saved and _calls(routed) <= _calls(baseline):
        return True
    allowed = communication_seconds(baseline, topology) * (1 + 1e-9)
    if communication_seconds(routed, topology) <= allowed:
        return True
    return communication_seconds(fuse(routed, topology, None), topology) <= allowed


def _calls(program: Program) -> int:
    return sum(isinstance(node.op, Collective) for node in program)


def _schedule(program: Program, economy: Economy, options: Options, stages: Stages) -> Compiled:
    if economy.regathered:
        program = stages["regather"] = remove_dead_code(regather(program, economy.regathered))
    if options.runs("fuse"):
        program = stages["fuse"] = fuse(program, options.topology, economy.bucket_bytes, not economy.frugal)
    if options.runs("reorder") and not economy.frugal:
        program = stages["reorder"] = reorder(program, options.topology)
    else:
        program = wait_at_once(program)
    if options.runs("fuse_kernels"):
        program = stages["fuse_kernels"] = fuse_kernels(program, options.reproducible)
    tiles = options.runs("fuse_kernels") and not options.reproducible
    return Compiled(program, options.reduce_avg, options.reproducible, options.runs("in_place"), tiles)
