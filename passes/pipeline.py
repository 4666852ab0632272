"""Every pass, in order. `retries.py` runs the phases, and repeats some of them with other choices."""

from __future__ import annotations

from boxing.passes.fusion.fuse_kernels import fuse_kernels
from boxing.passes.fusion.fuse_updates import fuse_updates
from boxing.passes.fusion.halos import exchange_only_halos
from boxing.passes.fusion.interleave import interleave, join_columns
from boxing.passes.indexing.fetch_exactly import fetch_exactly
from boxing.passes.indexing.free_targets import free_targets
from boxing.passes.indexing.hoist_boxings import hoist_boxings
from boxing.passes.indexing.push_slices import push_slices
from boxing.passes.indexing.share_halos import share_halos
from boxing.passes.indexing.update_at_owner import update_at_owner
from boxing.passes.manager import Pass, Phase
from boxing.passes.memory.eviction import evict
from boxing.passes.memory.recompute_marked import recompute_marked
from boxing.passes.memory.regather import regather
from boxing.passes.scheduling.bucket_collectives import bucket_collectives
from boxing.passes.scheduling.just_in_time import just_in_time
from boxing.passes.scheduling.keep_stages import keep_stages
from boxing.passes.scheduling.overlap import overlap
from boxing.passes.scheduling.pipelining import schedule_pipeline
from boxing.passes.scheduling.waits import wait_at_once
from boxing.passes.sharding.expand_boxings import expand_boxings
from boxing.passes.sharding.place import place, place_as_written
from boxing.passes.sharding.settle_outputs import settle_outputs
from boxing.passes.simplify.cast_first import cast_first
from boxing.passes.simplify.collapse_chains import collapse_chains
from boxing.passes.simplify.cse import cse
from boxing.passes.simplify.dead_code import remove_dead_code
from boxing.passes.simplify.defer_terms import defer_terms
from boxing.passes.simplify.narrow_sums import narrow_sums
from boxing.passes.simplify.shrink_first import shrink_first
from boxing.passes.verify import verify_placed, verify_recorded, verify_routed, verify_scheduled
from boxing.sparse.updates import guard_updates

DEAD_CODE = Pass("dead_code", remove_dead_code)

# fmt: off
PREPARE = Phase(verify_recorded, [
    Pass("guard_updates", guard_updates, required=True),
    Pass("settle_outputs", settle_outputs, required=True),
    DEAD_CODE,
    Pass("keep_stages", keep_stages, part_of="reorder"),
])
SIMPLIFY = Phase(verify_recorded, cleanup=DEAD_CODE, passes=[
    Pass("collapse_chains", collapse_chains),
    Pass("shrink_first", shrink_first),
    Pass("push_slices", push_slices),
    Pass("share", cse),
    Pass("update_at_owner", update_at_owner, part_of="push_slices"),
    Pass("cast_first", cast_first, part_of="shrink_first"),
    Pass("defer_terms", defer_terms),
])
PLACE = Phase(verify_placed, [
    Pass("infer_layouts", place, lambda c: [c.inferred, c.layout_topology, c.options.runs("share")],
         when=lambda c: c.inferred is not None),
    Pass("place", place_as_written, lambda c: [c.layout_topology, c.options.runs("share")],
         when=lambda c: c.inferred is None, required=True),
    Pass("narrow_sums", narrow_sums, lambda c: [c.options.reduce_dtype],
         when=lambda c: c.options.reduce_dtype is not None, required=True),
    Pass("hoist_boxings", hoist_boxings, part_of="share_halos"),
    Pass("share_halos", share_halos),
    Pass("fetch_exactly", fetch_exactly, lambda c: [c.layout_topology]),
])
ROUTE = Phase(verify_routed, [
    Pass("route", expand_boxings, lambda c: [c.layout_topology], required=True),
])
ORDER = Phase(verify_routed, [
    Pass("just_in_time", just_in_time, part_of="reorder"),
    Pass("recompute_marked", recompute_marked, required=True),
    Pass("pipeline", schedule_pipeline, lambda c: [c.options.topology, c.policy.frugal], part_of="reorder"),
])
BUCKET = Phase(verify_routed, [
    Pass("regather", regather, lambda c: [c.policy.regathered], when=lambda c: bool(c.policy.regathered)),
    Pass("recompute", evict, lambda c: [c.policy.budget, c.options.topology, c.options.runs("regather"), True],
         when=lambda c: c.policy.budget is not None),
    Pass("regather_to_fit", evict, lambda c: [c.policy.budget, c.options.topology, True, False], part_of="regather",
         when=lambda c: c.policy.budget is not None and not c.options.runs("recompute")),
    Pass("fuse", bucket_collectives, lambda c: [c.options.topology, c.policy.bucket_bytes, not c.policy.frugal]),
])
OVERLAP = Phase(verify_scheduled, [
    Pass("reorder", overlap, lambda c: [c.options.topology], when=lambda c: c.overlaps),
    Pass("wait_at_once", wait_at_once, when=lambda c: not c.overlaps, required=True),
])
KERNELS = Phase(verify_scheduled, [
    Pass("join_columns", join_columns, part_of="fuse_kernels", when=lambda c: not c.policy.frugal),
    Pass("halos", exchange_only_halos, part_of="fuse_kernels"),
    Pass("interleave", interleave, part_of="fuse_kernels"),
    Pass("fuse_kernels", fuse_kernels, lambda c: [c.options.reproducible]),
    Pass("fuse_updates", fuse_updates, part_of="fuse_kernels"),
    Pass("free_targets", free_targets, part_of="in_place"),
])
# fmt: on

PHASES = (PREPARE, SIMPLIFY, PLACE, ROUTE, ORDER, BUCKET, OVERLAP, KERNELS)

SWITCHES = (*(each.name for phase in PHASES for each in phase.passes if each.switch == each.name), "in_place")
"""The names that `disable=` takes. `in_place` changes the memory plan, and not the program."""
