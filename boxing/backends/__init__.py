"""The backends' tables, and the choice among them when a plan is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from boxing.backends.backend import Backend, Kernel
from boxing.backends.capabilities import Capabilities
from boxing.backends.llvm import attention, extremes, indexing, interleaving, kernels, products, random, thin_products
from boxing.backends.numpy import blocked
from boxing.backends.regions import FusedKernels
from boxing.ir import Op
from boxing.ops.attention.ops import Attention, AttentionGradient
from boxing.ops.indexing.gather import Take
from boxing.ops.indexing.scatter import Update
from boxing.ops.linalg.contraction import Contract
from boxing.ops.random.draws import Draw, Sample
from boxing.ops.reductions.counting import Bincount
from boxing.ops.reductions.extremes import ArgExtreme
from boxing.schedule.compiled import Compiled
from boxing.schedule.fused import Fused, FusedUpdate, Interleave

__all__ = ["LLVM", "NUMPY", "THIN", "TILES", "Backend", "choose_backend"]

_blocked = FusedKernels(blocked.blocked_call, blocked.copy_call)
_compiled = FusedKernels(kernels.loop_call, kernels.copy_call)
_tiled_attention = partial(attention.attention, tiled=True)

NUMPY: dict[type[Op], Kernel] = {Fused: _blocked.fused, FusedUpdate: _blocked.update}
LLVM: dict[type[Op], Kernel] = {
    Fused: _compiled.fused,
    FusedUpdate: _compiled.update,
    Interleave: interleaving.interleave,
    Draw: random.draw,
    Sample: random.sample,
    Take: indexing.take,
    Update: indexing.add_at,
    Bincount: indexing.bincount,
    ArgExtreme: extremes.arg_extreme,
    Attention: attention.attention,
    AttentionGradient: attention.attention,
}
TILES: dict[type[Op], Kernel] = {
    Contract: products.contraction,
    Attention: _tiled_attention,
    AttentionGradient: _tiled_attention,
}
THIN: dict[type[Op], Kernel] = {Contract: thin_products.contraction}


def choose_backend(compiled: Compiled, everyone: Sequence[Capabilities]) -> Backend:
    """The fastest backend that all ranks have. Backends round sums differently, so the ranks must choose alike."""
    common, numpy = Capabilities(*map(all, zip(*everyone))), Backend(NUMPY)
    if not common.loops:
        return numpy
    if common.tiles and compiled.tiles and products.worth_tiling(compiled.program):
        return Backend(LLVM | TILES, numpy)
    return Backend(LLVM | THIN if common.thin and compiled.tiles else LLVM, numpy)
