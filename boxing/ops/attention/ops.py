"""The forward and backward ops of attention, and the function that records them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from boxing.errors import ArgumentError, DTypeError, ShapeError
from boxing.ir import Array, Example, Rule, Shard, Spec, Strategy
from boxing.ir.rule import Label
from boxing.ir.spec import accumulator, is_inexact
from boxing.layouts import Layout
from boxing.ops.arguments import common_shape
from boxing.ops.attention import blocks
from boxing.ops.attention.blocks import Arithmetic, Scoring
from boxing.ops.attention.splitting import Splitting, head_labels, ring_turns, splittings
from boxing.ops.composite import Composite
from boxing.ops.local import per_shard
from boxing.ops.shape.views import broadcast_to
from boxing.recording import Tensor, apply_all, tape_of
from boxing.recording.overloading import overloaded


@dataclass(frozen=True)
class AttentionPass(Composite):
    """The arguments are q, k, v, then any others that lie as q does, and last the mask if there is one."""

    scoring: Scoring
    step: Splitting | None = field(default=None, repr=False)
    """Set for one step of a decomposition, which reads just the keys that are on each rank."""

    def compute(self, steps: Arithmetic, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> None:
        raise NotImplementedError

    def result_layouts(self, splitting: Splitting) -> tuple[Layout, ...]:
        raise NotImplementedError

    def _rule(self, args: Sequence[Spec], results: str) -> Rule:
        ndim = args[0].ndim
        queries, keys = ([*labels, None, None] for labels in head_labels(ndim, self.scoring.group))
        labels: list[Sequence[Label]] = [queries, keys, keys, *(queries[: arg.ndim] for arg in args[3:])]
        if self.scoring.masked:
            labels[-1] = [None if length == 1 else label for label, length in zip(queries, args[-1].shape)]
        return Rule(labels, [{"q": queries, "k": keys, "r": queries[:-1]}[kind] for kind in results])

    def _pairs(self, q: Spec, k: Spec) -> float:
        """How many scores there are, for the rank with the most."""
        pairs = math.prod(q.shape[:-1]) * k.shape[-2]
        if self.step and self.step.queries.split_of(q.ndim - 2):
            return pairs / len(self.step.keys.pieces_along(k.ndim - 2, k.shape[-2]))
        return pairs * (1 if self.scoring.lookahead is None else 1 - min(q.shape[-2] / max(k.shape[-2], 1), 1) / 2)

    def strategies(
        self, args: tuple[Spec, ...], given: tuple[Layout | None, ...], wish: Layout | None
    ) -> tuple[Strategy, ...]:
        leads = given[:3]
        if not any(leads):
            # Constants take their place from another argument.
            leads = (next((Layout(each.mesh) for each in given if each), None), None, None)
        found = []
        for each in [self.step] if self.step else splittings(args[:3], leads, wish):
            layouts = [each.queries, each.keys, each.keys, *[each.queries] * (len(args) - 3)]
            if self.scoring.masked:
                layouts[-1] = each.mask(args[-1])
            found.append(Strategy(tuple(layouts), self.result_layouts(each)))
        return tuple(found)

    def _on_shards(self, queries: Layout, keys: Layout, *args: Tensor) -> Any:
        return apply_all(replace(self, step=Splitting(queries, keys)), *args)


@dataclass(frozen=True)
class Attention(AttentionPass):
    """Its second result is the log of each row's sum of weights."""

    def infer(self, q: Spec, k: Spec, v: Spec, *mask: Spec) -> Sequence[Spec]:
        wide = accumulator(q.dtype)
        return Spec((*q.shape[:-1], v.shape[-1]), wide if self.step else q.dtype), Spec(q.shape[:-1], wide)

    def rule(self, *args: Spec) -> Rule:
        return self._rule(args, "qr")

    def flops(self, q: Spec, k: Spec, v: Spec, *mask: Spec) -> float:
        return 2 * self._pairs(q, k) * (q.shape[-1] + v.shape[-1])

    def kernel(self, shard: Shard, *arrays: Array, out: Sequence[Array]) -> None:
        self.compute(Arithmetic(), shard, arrays, out)

    def compute(self, steps: Arithmetic, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> None:
        blocks.forward(self.scoring, steps, shard, args, outs)

    def result_layouts(self, splitting: Splitting) -> tuple[Layout, ...]:
        if self.step:
            return splitting.pending(splitting.queries), splitting.pending(splitting.queries, "max")
        return splitting.queries, splitting.queries

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return not self.step and layouts.args[1].split_of(args[1].ndim - 2) is not None

    def decompose(self, layouts: Strategy, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> Sequence[Tensor]:
        queries, keys = layouts.args[:2]
        out, logs = self._on_shards(queries, keys, q, k, v, *mask)
        if queries.split_of(q.ndim - 2):
            for turn in ring_turns(keys, k.value.spec)[1:]:
                k, v = k.to(turn), v.to(turn)
                more, more_logs = self._on_shards(queries, turn, q, k, v, *mask)
                specs = out.value.spec, logs.value.spec
                out, logs = per_shard(_merge_attention, [out, logs, more, more_logs], specs, queries)
            return out.astype(q.dtype), logs
        peaks, specs = logs.to(queries), (out.value.spec, logs.value.spec)
        terms = per_shard(_weigh_attention, [out, logs, peaks], specs, Splitting(queries, keys).pending(queries))
        out, totals = (term.to(queries) for term in terms)
        return (out / totals[..., None]).astype(q.dtype), peaks + np.log(totals)

    def gradient(self, grads: Sequence[Any], results: Sequence[Any], *args: Tensor) -> Sequence[Any]:
        (grad, _), (out, logs), mask = grads, results, args[3:]
        means = (grad.astype(logs.dtype) * out.astype(logs.dtype)).sum(-1)
        return [*apply_all(AttentionGradient(self.scoring), *args[:3], grad, logs, means, *mask), *[None] * len(mask)]

    @classmethod
    def examples(cls) -> Iterable[Example]:
        for causal in False, True:
            ours, dense = partial(attention, causal=causal), partial(_dense, causal=causal)
            yield Example(ours, [(2, 4, 3, 2), (2, 2, 5, 2), (2, 2, 5, 3)], ["float64"], dense)


@dataclass(frozen=True)
class AttentionGradient(AttentionPass):
    """After q, k and v come the result's gradient, the rows' log sums, and their means as `blocks.backward` says."""

    def infer(self, *args: Spec) -> Sequence[Spec]:
        return [Spec(arg.shape, accumulator(arg.dtype)) for arg in args[:3]]

    def rule(self, *args: Spec) -> Rule:
        return self._rule(args, "qkk")

    def flops(self, q: Spec, k: Spec, v: Spec, *others: Spec) -> float:
        return 2 * self._pairs(q, k) * (3 * q.shape[-1] + 2 * v.shape[-1])

    def kernel(self, shard: Shard, *arrays: Array, out: Sequence[Array]) -> None:
        self.compute(Arithmetic(), shard, arrays, out)

    def compute(self, steps: Arithmetic, shard: Shard, args: Sequence[Array], outs: Sequence[Array]) -> None:
        blocks.backward(self.scoring, steps, shard, args, outs)

    def result_layouts(self, splitting: Splitting) -> tuple[Layout, ...]:
        return splitting.pending(splitting.queries), *[splitting.pending(splitting.keys)] * 2

    def decomposes(self, layouts: Strategy, *args: Spec) -> bool:
        return not self.step and all(layout.split_of(args[0].ndim - 2) for layout in layouts.args[:2])

    def decompose(self, layouts: Strategy, q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> Sequence[Tensor]:
        """The keys' gradients go round with them. They start one rank on, so that they end at home."""
        queries, totals = layouts.args[0], list[Tensor]()
        home, *away = ring_turns(layouts.args[1], k.value.spec)
        moved = k, v
        for turn in [*away, home]:
            moved = (k, v) if turn is home else (moved[0].to(turn), moved[1].to(turn))
            terms, ends = (
                self._on_shards(queries, turn, q, *moved, *others),
                self.result_layouts(Splitting(queries, turn)),
            )
            totals = [total.to(end) + term for total, term, end in zip(totals, terms, ends)] or terms
        return totals

    @classmethod
    def examples(cls) -> Iterable[Example]:
        def recorded(q: Tensor, k: Tensor, v: Tensor, grad: Tensor) -> Sequence[Any]:
            op = Attention(Scoring(q.shape[-1] ** -0.5, 1, None, False))
            return op.gradient((grad, None), apply_all(op, q, k, v), q, k, v)

        def dense(q: Array, k: Array, v: Array, grad: Array) -> Sequence[Array]:
            weights, weight_grads = _dense(q, k, np.eye(k.shape[-2], dtype=q.dtype)[None]), grad @ v.mT
            score_grads = weights * (weight_grads - (weights * weight_grads).sum(-1, keepdims=True))
            return score_grads @ k * q.shape[-1] ** -0.5, score_grads.mT @ q * q.shape[-1] ** -0.5, weights.mT @ grad

        yield Example(recorded, [(2, 3, 2), (2, 5, 2), (2, 5, 3), (2, 3, 3)], ["float32"], dense)


def _merge_attention(shard: Shard, a: Array, a_logs: Array, b: Array, b_logs: Array, out: Sequence[Array]) -> None:
    """Attention over two sets of keys, from that over each."""
    with np.errstate(over="ignore", invalid="ignore"):
        logs = np.logaddexp(a_logs, b_logs, out[1])
        shares = np.exp(a_logs - logs)[..., None], np.exp(b_logs - logs)[..., None]
    for head in np.ndindex(a.shape[:-2]) if a.size > blocks.BLOCK_BYTES else [...]:
        np.add(a[head] * shares[0][head], b[head] * shares[1][head], out[0][head])


def _weigh_attention(shard: Shard, result: Array, logs: Array, peaks: Array, out: Sequence[Array]) -> None:
    with np.errstate(over="ignore"):
        np.multiply(result, np.exp(logs - peaks, out[1])[..., None], out[0])


def _dense(q: Array, k: Array, v: Array, causal: bool = False) -> Array:
    k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        scores = np.where(np.tri(q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2], bool), scores, -np.inf)
    weights = np.exp(scores - (peaks := scores.max(-1, keepdims=True)))
    return np.where(peaks == -np.inf, 0, weights / weights.sum(-1, keepdims=True)) @ v  # type: ignore[no-any-return]


@overloaded
def attention(q: Any, k: Any, v: Any, causal: bool = False, mask: Any = None, scale: Any = None) -> Tensor:
    """`softmax(scale * q @ k.mT) @ v` on (..., heads, tokens, width), without ever holding all the scores.

    `k` and `v` may have fewer heads, each of which serves a run of `q`'s. `mask` is boolean, broadcasts to (...,
    heads, queries, keys), and is True where a query attends. `causal` aligns the last query with the last key. A
    query that sees no key gives zeros. `scale` is 1 / sqrt(width) by default.
    """
    tape = tape_of([q, k, v, mask, scale])
    q, k, v = map(tape.tensor, (q, k, v))
    ndim = max(q.ndim, k.ndim, v.ndim)
    q, k, v = _conformed(q, k, v)
    if not isinstance(causal, bool | np.bool_):
        raise ArgumentError(f"causal is {causal!r}. Give True or False, and any other mask as mask=.")
    if isinstance(scale, Tensor) or np.ndim(scale):
        q, scale = (q * scale).astype(q.dtype), 1.0
    masks = [] if mask is None else [_conformed_mask(tape.tensor(mask), (*q.shape[:-1], k.shape[-2]))]
    scoring = Scoring(
        max(q.shape[-1], 1) ** -0.5 if scale is None else float(scale),
        q.shape[-3] // k.shape[-3],
        k.shape[-2] - q.shape[-2] if causal else None,
        bool(masks),
    )
    out = apply_all(Attention(scoring), q, k, v, *masks)[0]
    return out.squeeze(0) if ndim == 2 else out


def _conformed(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    """With one float dtype, a dim of heads, and the same dims before that."""
    shapes = f"q is {q.shape}, k is {k.shape} and v is {v.shape}."
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(f"{shapes} Give each as (..., heads, tokens, width), with q as wide as k, and k as long as v.")
    dtype = q.dtype
    for other in k, v:
        dtype = np.multiply.resolve_dtypes((dtype, other.dtype, None))[-1]
    if not is_inexact(dtype) or dtype.kind == "c":
        raise DTypeError(f"attention works on real floats, but q, k and v are {dtype}. Convert them with .astype.")
    q, k, v = (each[None] if each.ndim == 2 else each for each in (q, k, v))
    batch = common_shape([each.shape[:-3] for each in (q, k, v)], "the dims of q, k and v before the heads")
    heads, key_heads = q.shape[-3], max(k.shape[-3], v.shape[-3])
    if not heads or not key_heads or heads % key_heads or {k.shape[-3], v.shape[-3]} - {1, key_heads}:
        raise ShapeError(f"{shapes} Give k and v the same number of heads, and q a multiple of that.")
    wanted = [(*batch, count, *x.shape[-2:]) for x, count in ((q, heads), (k, key_heads), (v, key_heads))]
    typed = [x.astype(dtype, copy=False) for x in (q, k, v)]
    return [x if x.shape == shape else broadcast_to(x, shape) for x, shape in zip(typed, wanted)]


def _conformed_mask(mask: Tensor, scores: tuple[int, ...]) -> Tensor:
    if mask.dtype != bool:
        raise DTypeError(f"the mask is {mask.dtype}. Give a boolean one that is True where a query attends.")
    shape = (1,) * (len(scores) - mask.ndim) + mask.shape
    if len(shape) > len(scores) or any(length not in (1, full) for length, full in zip(shape, scores)):
        raise ShapeError(
            f"the mask is {mask.shape}. Give one that broadcasts to (..., heads, queries, keys), {scores}."
        )
    return mask if shape == mask.shape else mask[(None,) * (len(shape) - mask.ndim)]
