"""The ways to split attention. Each is a layout for the queries and one for the keys, and the rest follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from boxing.ir import Rule, Spec
from boxing.ir.rule import Label, Scaled
from boxing.ir.strategies import strategies_from_rule
from boxing.layouts import DimSplit, Layout

LONGEST_RING = 64
"""A ring takes a step for each of its ranks. With more than this, the keys are gathered."""


class Splitting(NamedTuple):
    """Where both split their tokens, it is by the same mesh axes, and the keys go round a ring."""

    queries: Layout
    keys: Layout

    @property
    def axes(self) -> set[int]:
        return {*self.queries.split_axes, *self.keys.split_axes}

    def mask(self, mask: Spec) -> Layout:
        splits = list(self.queries.splits)
        if (keys := self.keys.split_of(mask.ndim - 2)) and not self.queries.split_of(mask.ndim - 2):
            splits.append(keys._replace(dim=mask.ndim - 1))
        return Layout(self.queries.mesh, [split for split in splits if mask.shape[split.dim] != 1]).fit(mask.shape)

    def pending(self, layout: Layout, reduction: str = "sum") -> Layout:
        """For a result to which the ranks along the other's axes each give a part."""
        axes = self.axes - set(layout.split_axes)
        return Layout(layout.mesh, layout.splits, [(axis, reduction) for axis in axes])


def head_labels(ndim: int, group: int) -> tuple[list[Label], list[Label]]:
    """For the dims of the queries and of the keys, up to the heads."""
    batch = range(ndim - 3)
    return [*batch, Scaled("head", group) if group > 1 else "head"], [*batch, "head"]


def splittings(specs: Sequence[Spec], given: Sequence[Layout | None], wish: Layout | None) -> list[Splitting]:
    """Those worth costing for q, k and v that lie as `given`."""
    found = list(dict.fromkeys(_candidates(specs, given, wish)))
    return [each for each in found if not any(each.axes < other.axes for other in found)]


def _candidates(specs: Sequence[Spec], given: Sequence[Layout | None], wish: Layout | None) -> Iterator[Splitting]:
    q, k, _ = specs
    tokens, group = q.ndim - 2, q.shape[-3] // k.shape[-3]
    heads = [head_labels(q.ndim, group)] if group == 1 or k.shape[-3] > 1 else []
    if group > 1:
        # Query heads may be cut inside a group, if every rank has all the key heads.
        heads.append(([*range(q.ndim - 3), "head"], [*range(q.ndim - 3), None]))

    def search(query_tokens: Label, key_tokens: Label) -> Iterator[Splitting]:
        for query_heads, key_heads in heads:
            queries, keys = [*query_heads, query_tokens, None], [*key_heads, key_tokens, None]
            rule = Rule([queries, keys, keys], [queries], across=["key"] if key_tokens else [])
            for strategy in strategies_from_rule(rule, specs, [q], given, wish):
                yield Splitting(*strategy.args[:2])

    # With tokens needed whole, the search moves their mesh axes to the heads or the batch: an all-to-all.
    yield from search(None, None)
    for each in search("query", None):
        yield _ring(each, k, given[1:]) if each.queries.split_of(tokens) else each
    # A few queries go to the keys, as in decoding from a cache that is split by position.
    queries_are_whole = given[0] is None or not given[0].split_of(tokens)
    for each in search(None, "key"):
        if (split := each.keys.split_of(tokens)) and (
            queries_are_whole or q.shape[tokens] * each.keys.mesh.count(split.axes) <= k.shape[tokens]
        ):
            yield each


def _ring(plain: Splitting, k: Spec, given: Sequence[Layout | None]) -> Splitting:
    """With the keys split as the queries are, unless each rank has them whole already."""
    mesh, tokens = plain.keys.mesh, k.ndim - 2
    (axes,) = [split.axes for split in plain.queries.splits if split.dim == tokens]
    scattered = [each for each in given if each and (each.mesh != mesh or set(each.split_axes) & set(axes))]
    if not scattered or mesh.count(axes) > LONGEST_RING:
        return plain
    own = scattered[0].split_of(tokens) if scattered[0].mesh == mesh else None
    split = own if own and own.axes == axes else DimSplit(tokens, axes)
    return plain._replace(keys=Layout(mesh, [*plain.keys.splits, split]).fit(k.shape))


def ring_turns(keys: Layout, k: Spec) -> list[Layout]:
    """The keys' layout in each step of a ring, in which every shard moves on to the next rank."""
    pieces = keys.pieces_along(k.ndim - 2, k.shape[-2])
    turned = [pieces[-turn:] + pieces[:-turn] for turn in range(len(pieces))]
    return [keys.recut(k.ndim - 2, each).fit(k.shape) for each in turned]
