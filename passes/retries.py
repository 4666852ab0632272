"""Runs the pipeline, and holds every place where it tries again.

From the outside in:
1. `run_passes` optimises less, while the plan is over `memory_limit`.
2. `_shard` tries one choice of layouts after another, until one is no worse than the baseline.
3. `_layout_candidates` searches for layouts again, at other prices.
4. `_schedule` gives up speed for memory, while the plan is over `memory_limit`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from boxing.cost.model import Topology, bytes_received, communication_seconds
from boxing.errors import LimitError
from boxing.ir import Program
from boxing.passes.manager import Context, Stages, run_phases
from boxing.passes.memory.memory_limit import Attempt, MemoryPolicy, TooLarge, fit_memory, require_room_for_inputs
from boxing.passes.memory.peak_memory import MemoryProfile, memory_profile
from boxing.passes.memory.regather import transient_variables
from boxing.passes.options import Options
from boxing.passes.pipeline import BUCKET, KERNELS, ORDER, OVERLAP, PLACE, PREPARE, ROUTE, SIMPLIFY
from boxing.passes.scheduling.bucket_collectives import bucket_collectives
from boxing.passes.sharding.implicit import report_implicit
from boxing.passes.sharding.infer_layouts import infer_layouts
from boxing.passes.sharding.propagate import Choices
from boxing.passes.sharding.route_search import LATENCY_SHARE
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.passes.verify import verify_scheduled
from boxing.schedule.collective import communicates
from boxing.schedule.compiled import Compiled


class Compilation(NamedTuple):
    compiled: Compiled
    memory: MemoryProfile
    baseline: Program
    """Routed as `optimize=False` does it, for comparison."""
    stages: Stages


def run_passes(recorded: Program, options: Options) -> Compilation:
    """Saving bytes can cost memory, so a plan that is over its limit goes back towards the program as written."""
    quiet = replace(options, implicit="allow")
    fallbacks = [replace(quiet, disable=(*options.disable, "share", "infer_layouts")), replace(quiet, optimize=False)]
    refusals = []
    for attempt in [options, *fallbacks] if options.optimize else [options]:
        try:
            return _compile(recorded, Context(attempt, MemoryPolicy(bucket_bytes=options.bucket_bytes)))
        except TooLarge as refusal:
            refusals.append(refusal)
    smallest = min(refusals, key=lambda refusal: refusal.needed)
    raise LimitError(smallest.reason, smallest.source)


def placed_as_written(recorded: Program, options: Options) -> Program:
    """With layouts and boxings but no routes, for a program that is to be interpreted."""
    context = Context(replace(options, optimize=False), MemoryPolicy(bucket_bytes=options.bucket_bytes))
    written = remove_dead_code(run_phases([PREPARE], recorded, context, {}))
    placed = run_phases([PLACE], written, context, {})
    if options.implicit != "allow":
        report_implicit(written, run_phases([ROUTE], placed, context, {}), context.layout_topology, options.implicit)
    return placed


def _compile(recorded: Program, context: Context) -> Compilation:
    if context.options.memory_limit is not None:
        require_room_for_inputs(recorded, context.options.memory_limit)
    stages = {"record": recorded}
    written = run_phases([PREPARE], recorded, context, stages)
    routed, baseline = _shard(written, context, stages)
    report_implicit(written, routed, context.layout_topology, context.options.implicit)
    compiled, memory, stages = _schedule(run_phases([ORDER], routed, context, stages), context, stages)
    return Compilation(compiled, memory, baseline, stages)


def _shard(written: Program, context: Context, stages: Stages) -> tuple[Program, Program]:
    """The routed program and its baseline. The search is a heuristic, and a rewrite can backfire, so both compete."""
    unoptimised = replace(context, options=replace(context.options, optimize=False))
    baseline_stages: Stages = {}
    baseline = run_phases([PLACE, ROUTE], written, unoptimised, baseline_stages)
    if context.options.optimize:
        simplified_stages: Stages = {}
        simplified = run_phases([SIMPLIFY], written, context, simplified_stages)
        for choices in _layout_candidates(simplified, context):
            tried = dict(simplified_stages)
            routed = run_phases([PLACE, ROUTE], simplified, replace(context, inferred=choices), tried)
            if _is_no_worse(routed, baseline, context.layout_topology):
                stages.update(tried)
                return routed, baseline
    stages.update(baseline_stages)
    return baseline, baseline


def _layout_candidates(program: Program, context: Context) -> Iterator[Choices | None]:
    """The preferred first, and last the layouts as written."""
    if context.options.runs("infer_layouts"):
        topology = context.layout_topology
        yield from infer_layouts(program, topology)
        # Saving bytes may have cost calls that bucketing didn't win back, so now latency has its full price.
        latencies: dict[str, Any] = {
            name: min(getattr(topology, name) / LATENCY_SHARE, 1e299) for name in ("latency", "network_latency")
        }
        yield from infer_layouts(program, replace(topology, **latencies))
    yield None


def _is_no_worse(routed: Program, baseline: Program, topology: Topology) -> bool:
    """Whether it takes no more bytes and no more time.

    Fewer bytes in no more calls always pass, though with few rows they may load one rank more.
    """
    saved = bytes_received(baseline) - bytes_received(routed)
    if saved < 0:
        return False
    if saved and _calls(routed) <= _calls(baseline):
        return True
    allowed = communication_seconds(baseline, topology) * (1 + 1e-9)
    if communication_seconds(routed, topology) <= allowed:
        return True
    return communication_seconds(bucket_collectives(routed, topology, None), topology) <= allowed


def _calls(program: Program) -> int:
    return sum(map(communicates, program))


def _schedule(routed: Program, context: Context, stages: Stages) -> Attempt:
    """With no limit, ZeRO's stage 3 holds few gathered weights. With one, it holds as many as fit."""
    options = context.options
    tiles = options.runs("fuse_kernels") and not options.reproducible

    def attempt(policy: MemoryPolicy) -> Attempt:
        tried = dict(stages)
        program = run_phases([BUCKET, OVERLAP, KERNELS], routed, replace(context, policy=policy), tried)
        verify_scheduled(program)
        compiled = Compiled(program, options.reduce_avg, options.reproducible, options.runs("in_place"), tiles)
        return Attempt(compiled, memory_profile(compiled), tried)

    if options.memory_limit is None:
        return attempt(context.policy._replace(regathered=transient_variables(stages["record"])))
    may_evict = options.runs("regather") or options.runs("recompute")
    return fit_memory(routed, options.memory_limit, options.bucket_bytes, may_evict, attempt)
