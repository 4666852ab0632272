"""Runs the pipeline, and holds every place where it tries again.

From the outside in:
1. `_with_auto_layouts` compiles the search's proposals for `mesh.auto()`, and keeps the best that fits.
2. `_with_given_layouts` optimises less, while the plan is over `memory_limit`.
3. `_shard` tries one choice of layouts after another, until one is no worse than the baseline.
4. `_layout_candidates` searches for layouts again, at other prices.
5. `_schedule` gives up speed for memory, while the plan is over `memory_limit`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from boxing.cost.model import Topology, bytes_received, communication_seconds
from boxing.cost.timeline import run_seconds
from boxing.errors import LimitError
from boxing.gc_pause import collector_paused
from boxing.ir import Program
from boxing.passes.manager import Context, Stages, run_phases
from boxing.passes.memory.memory_limit import (
    Attempt,
    MemoryPolicy,
    TooLarge,
    fit_memory,
    require_room_for_inputs,
    require_within_reach,
)
from boxing.passes.memory.peak_memory import MemoryProfile, memory_profile
from boxing.passes.memory.regather import transient_variables
from boxing.passes.options import Options
from boxing.passes.pipeline import BUCKET, KERNELS, ORDER, OVERLAP, PLACE, PREPARE, ROUTE, SIMPLIFY
from boxing.passes.scheduling.bucket_collectives import bucket_collectives
from boxing.passes.scheduling.pipelining import is_pipelined
from boxing.passes.sharding.implicit import report_implicit
from boxing.passes.sharding.infer_layouts import infer_layouts
from boxing.passes.sharding.propagate import Choices
from boxing.passes.sharding.route_search import LATENCY_SHARE
from boxing.passes.sharding.search.auto import AutoChoice, AutoSearch, Proposal, with_layouts
from boxing.passes.sharding.search.best_plan import Figures, best_plan
from boxing.passes.sharding.search.candidates import is_open
from boxing.passes.sharding.search.improve import LEAST_GAIN, WORTH_SEARCHING
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.passes.verify import verify_scheduled
from boxing.schedule.collective import communicates
from boxing.schedule.compiled import Compiled


class History(NamedTuple):
    baseline: Program
    """Routed as `optimize=False` does it, for comparison."""
    stages: Stages


class Compilation(NamedTuple):
    compiled: Compiled
    memory: MemoryProfile
    history: Callable[[], History]
    """A run has no use for it, so a plan from disk reads it only when asked."""
    auto: tuple[AutoChoice, ...] = ()

    @property
    def baseline(self) -> Program:
        return self.history().baseline

    @property
    def stages(self) -> Stages:
        return self.history().stages


def run_passes(recorded: Program, options: Options) -> Compilation:
    try:
        return (_with_auto_layouts if any(map(is_open, recorded)) else _with_given_layouts)(recorded, options)
    except TooLarge as refusal:
        raise LimitError(refusal.reason, refusal.source) from None


def _with_auto_layouts(recorded: Program, options: Options) -> Compilation:
    context = Context(options, MemoryPolicy(bucket_bytes=options.bucket_bytes))
    stages: Stages = {}
    search = AutoSearch(run_phases([PREPARE, SIMPLIFY], recorded, context, stages), context.layout_topology)

    def attempt(proposal: Proposal, only_edges: bool) -> Compilation:
        named = with_layouts(recorded, search.layouts(proposal))
        if only_edges or not options.runs("infer_layouts"):
            return _with_given_layouts(named, options)
        program, choices = search.settled(proposal)
        written, tried = run_phases([PREPARE], named, context, {}), {"record": named, **stages}
        routed = run_phases([PLACE, ROUTE], program, replace(context, inferred=choices), tried)
        return _finish(written, routed, _baseline(written, context, {}), context, tried)

    def figures(compilation: Compilation) -> Figures:
        program = compilation.compiled.program
        return Figures(run_seconds(program, options.topology), _calls(program), compilation.memory.peak_bytes)

    # Scheduled plans depend on the hosts, so a reproducible one must not be picked by comparing them.
    proposal, compilation = best_plan(search, attempt, figures, options.memory_limit, not options.reproducible)
    return compilation._replace(auto=search.report(proposal))


@collector_paused()
def _with_given_layouts(recorded: Program, options: Options) -> Compilation:
    """Saving bytes can cost memory, so a plan that is over its limit goes back towards the program as written."""
    quiet = replace(options, implicit="allow")
    fallbacks = [replace(quiet, disable=(*options.disable, "share", "infer_layouts")), replace(quiet, optimize=False)]
    refusals = []
    for attempt in [options, *fallbacks] if options.optimize else [options]:
        try:
            return _compile(recorded, Context(attempt, MemoryPolicy(bucket_bytes=options.bucket_bytes)))
        except TooLarge as refusal:
            refusals.append(refusal)
            if refusal.is_far:
                break
    raise min(refusals, key=lambda refusal: refusal.needed)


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
    return _finish(written, *_shard(written, context, stages), context, stages)


def _finish(written: Program, routed: Program, baseline: Program, context: Context, stages: Stages) -> Compilation:
    report_implicit(written, routed, context.layout_topology, context.options.implicit)
    compiled, memory, stages = _schedule(routed, context, stages)
    return Compilation(compiled, memory, partial(History, baseline, stages))


def _shard(written: Program, context: Context, stages: Stages) -> tuple[Program, Program]:
    """The routed program and its baseline. The search is a heuristic, and a rewrite can backfire, so both compete."""
    baseline_stages: Stages = {}
    baseline = _baseline(written, context, baseline_stages)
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


def _baseline(written: Program, context: Context, stages: Stages) -> Program:
    unoptimised = replace(context, options=replace(context.options, optimize=False))
    return run_phases([PLACE, ROUTE], written, unoptimised, stages)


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
    """Whether it takes no more time. One that sends more bytes must gain enough for the cost model to be sure.

    Fewer bytes in no more calls always pass, though with few rows they may load one rank more.
    """
    saved = bytes_received(baseline) - bytes_received(routed)
    if saved < 0:
        return run_seconds(routed, topology) + WORTH_SEARCHING < (1 - LEAST_GAIN) * run_seconds(baseline, topology)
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

    @cache
    def ordered(frugal: bool) -> tuple[Program, Stages]:
        if frugal and not any(map(is_pipelined, ordered(False)[0])):
            return ordered(False)
        tried = dict(stages)
        return run_phases([ORDER], routed, replace(context, policy=MemoryPolicy(frugal)), tried), tried

    def attempt(policy: MemoryPolicy) -> Attempt:
        program, tried = ordered(policy.frugal)[0], dict(ordered(policy.frugal)[1])
        program = run_phases([BUCKET, OVERLAP, KERNELS], program, replace(context, policy=policy), tried)
        verify_scheduled(program)
        compiled = Compiled(program, options.reduce_avg, options.reproducible, options.runs("in_place"), tiles)
        return Attempt(compiled, memory_profile(compiled), tried)

    if options.memory_limit is None:
        return attempt(context.policy._replace(regathered=transient_variables(stages["record"])))
    leanest, _ = ordered(True)
    require_within_reach(leanest, options.memory_limit, options.topology)
    may_evict = options.runs("regather") or options.runs("recompute")
    return fit_memory(leanest, options.memory_limit, options.bucket_bytes, may_evict, attempt)
