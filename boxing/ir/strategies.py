"""From a sharding rule and the layouts at hand to the ways of running an op with no communication."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from boxing.ir.rule import SUMS, Factor, Follower, Label, Linear, Rule, Window, factor_of
from boxing.ir.spec import Spec, is_half, is_inexact
from boxing.layouts import PICK, DimSplit, Layout, Mesh, Pieces, box_shape, commute, even_pieces
from boxing.layouts.layout import canonical

MAX_ASSIGNMENTS = 512
"""For one op. Only meshes of four or more axes have more."""


class Strategy(NamedTuple):
    """Given arguments in `args`, each rank's kernel makes its shard of `results`."""

    args: tuple[Layout, ...]
    results: tuple[Layout, ...]


class _Offer(NamedTuple):
    """A way to split a factor that some operand already has."""

    factor: Factor
    axes: tuple[int, ...]
    pieces: Pieces | None


_Assignment = tuple[_Offer, ...]


def strategies_from_rule(
    rule: Rule,
    args: Sequence[Spec],
    results: Sequence[Spec],
    given: Sequence[Layout | None],
    wish: Layout | None,
) -> tuple[Strategy, ...]:
    """The strategies worth costing for arguments that lie as `given` (None: anywhere for free).

    They keep every split that the rule allows, since the user made it to save memory and compute.
    With a `wish`, they lean towards that layout of the first result.
    """
    meshes = dict.fromkeys(layout.mesh for layout in given if layout is not None)
    if wish is not None:
        if meshes and wish.mesh not in meshes and not rule.moves_only:
            return ()
        meshes = {wish.mesh: None}
    found: dict[Strategy, None] = {}
    for mesh in meshes:
        search = _Search(rule, args, results, [g if g and g.mesh == mesh else None for g in given], mesh)
        for assignment in search.forward() if wish is None else search.towards(wish):
            found |= dict.fromkeys(search.build(assignment))
    return tuple(found)


def every_strategy(rule: Rule, args: Sequence[Spec], results: Sequence[Spec], mesh: Mesh) -> tuple[Strategy, ...]:
    """Each way to give every mesh axis to a factor or to none, with even cuts and nothing pending on the arguments."""
    search = _Search(rule, args, results, [None] * len(args), mesh)
    return tuple(dict.fromkeys(strategy for each in search.every() for strategy in search.build(each)))


class _Search:
    def __init__(
        self,
        rule: Rule,
        args: Sequence[Spec],
        results: Sequence[Spec],
        given: list[Layout | None],
        mesh: Mesh,
    ) -> None:
        self.rule, self.args, self.results, self.given, self.mesh = rule, args, results, given, mesh
        self.lengths: dict[Factor, int] = {}
        for labels, spec in zip(rule.args + rule.results, [*args, *results]):
            for label, length in zip(labels, spec.shape, strict=True):
                if isinstance(label, Follower):
                    self.lengths[label.factor] = label.factor_length(length)
                elif label is not None:
                    self.lengths[label] = length
        in_results = [{factor_of(label) for label in labels} for labels in rule.results]
        self.passed = [f for f in self.lengths if all(f in factors for factors in in_results)]
        self.splittable = {*self.passed, *rule.reduced, *rule.across}

    def forward(self) -> list[_Assignment]:
        offers = self._argument_offers(range(len(self.args)))
        # Between arguments whose cuts are shifted, as in a stencil, even cuts are the middle ground.
        rivals = Counter((offer.factor, offer.axes) for offer in offers)
        offers += [even for key, count in rivals.items() if count > 1 and (even := _Offer(*key, None)) not in offers]
        orders = [[first, *rest] for first in offers for rest in (offers, offers[::-1])]
        assignments = list(dict.fromkeys(map(self._accept, orders or [[]])))
        used = [_axes_of(assignment) for assignment in assignments]
        widest = [a for a, axes in zip(assignments, used) if not any(axes < other for other in used)]
        return [moved for a in widest for moved in self._rehoused(a)] + widest

    def every(self) -> Iterator[_Assignment]:
        axes = [axis for axis, size in enumerate(self.mesh.shape) if size > 1]
        factors = [factor for factor, length in self.lengths.items() if factor in self.splittable and length > 1]
        for homes in islice(product([None, *factors], repeat=len(axes)), MAX_ASSIGNMENTS):
            offers = [_Offer(f, tuple(a for a, home in zip(axes, homes) if home == f), None) for f in factors]
            yield self._accept(offers)

    def towards(self, wish: Layout) -> list[_Assignment]:
        wished = self._offers(self.rule.results[0], self.results[0], wish)
        if self.rule.reduced or not set(self.rule.across) <= set(self.passed):
            return [self._accept([*assignment, *wished]) for assignment in self.forward()]
        # Gathering a small argument early costs little, where the result is wanted whole.
        large = [i for i, arg in enumerate(self.args) if arg.size >= self.results[0].size]
        kept = [] if self.rule.moves_only else self._argument_offers(large)
        return [self._accept(wished + kept)]

    def _argument_offers(self, indices: Iterable[int]) -> list[_Offer]:
        offers: list[_Offer] = []
        for i in indices:
            if (layout := self.given[i]) is not None:
                offers += self._offers(self.rule.args[i], self.args[i], layout)
        return list(dict.fromkeys(offers))

    def _offers(self, labels: Sequence[Label], spec: Spec, layout: Layout) -> list[_Offer]:
        offers = []
        for split in layout.splits:
            label, length = labels[split.dim], spec.shape[split.dim]
            factor = factor_of(label)
            if factor is None or factor not in self.splittable:
                continue
            if not isinstance(label, Follower):
                offers.append(_Offer(factor, split.axes, split.pieces))
                continue
            own = layout.pieces(split, length)
            pieces = label.to_factor(own, length)
            even = even_pieces(self.lengths[factor], self.mesh.sizes(split.axes))
            if pieces and pieces != even and (not isinstance(label, Window) or _balanced(pieces, own, even)):
                offers.append(_Offer(factor, split.axes, pieces))
                if not isinstance(label, Window):
                    continue
            offers.append(_Offer(factor, split.axes, None))
        return offers

    def _accept(self, offers: Iterable[_Offer]) -> _Assignment:
        """Take the offers in order, each as far as its factor and its mesh axes are still free."""
        taken: dict[Factor, _Offer] = {}
        used: set[int] = set()
        for factor, axes, pieces in offers:
            free = tuple(axis for axis in axes if axis not in used)
            reductions = [self.rule.reduced[f] for f in [*taken, factor] if f in self.rule.reduced]
            if free and factor not in taken and commute(reductions):
                taken[factor] = _Offer(factor, free, pieces if free == axes else None)
                used.update(free)
        return tuple(taken[factor] for factor in self.lengths if factor in taken)

    def _rehoused(self, assignment: _Assignment) -> Iterator[_Assignment]:
        """Where a split dim is needed whole, its axes can split another dim: cheaper than gathering."""
        used = _axes_of(assignment)
        for labels, spec, layout in zip(self.rule.args, self.args, self.given):
            displaced = tuple(
                axis
                for split in (layout.splits if layout else ())
                if factor_of(labels[split.dim]) not in self.splittable and spec.shape[split.dim] > 1
                for axis in split.axes
                if axis not in used
            )
            taken = {offer.factor: offer for offer in assignment}
            homes = [f for f in self.passed if f in map(factor_of, labels) and not (f in taken and taken[f].pieces)]
            for home in sorted(homes, key=lambda factor: -self.lengths[factor]):
                axes = (taken[home].axes if home in taken else ()) + displaced
                if displaced and self.lengths[home] >= self.mesh.count(axes):
                    yield self._accept([_Offer(home, axes, None), *assignment])

    def build(self, assignment: _Assignment) -> Iterator[Strategy]:
        """With each choice of which pending reductions pass through the op."""
        rule, used = self.rule, _axes_of(assignment)
        made = {axis: rule.reduced[o.factor] for o in assignment if o.factor in rule.reduced for axis in o.axes}
        sums = "sum" in rule.reduced.values()
        groups = [passing for group in rule.linear if (passing := self._passing(group)).reductions]
        for order in [*([first, *groups] for first in groups), []]:
            pending = dict(made)
            on_args: list[dict[int, str]] = [{} for _ in self.args]
            for group in order:
                for layout in (self.given[i] for i in group.args):
                    for axis, reduction in layout.partial if layout else ():
                        free = axis not in used and axis not in pending
                        together = _summed(pending | {axis: reduction}, sums)
                        if free and reduction in group.reductions and commute(together.values()):
                            pending[axis] = reduction
                            for i in group.args:
                                on_args[i][axis] = reduction
            pending = _summed(pending, sums)
            yield Strategy(
                tuple(self._layout(*each, assignment) for each in zip(rule.args, self.args, on_args)),
                tuple(self._layout(*each, pending, assignment) for each in zip(rule.results, self.results)),
            )

    def _passing(self, group: Linear) -> Linear:
        """With just the reductions that pass in this dtype. Half floats would round at each step, but for extremes."""
        dtype = self.results[0].dtype
        if any(spec.dtype != dtype for spec in [*self.results, *(self.args[i] for i in group.args)]):
            return Linear(group.args, ())
        kinds = group.reductions
        if is_inexact(dtype) and not all(has_addends(self.given[i]) for i in group.args):
            # A finished term would join one rank's addend, which may be far larger than the sum, and be rounded away.
            kinds = tuple(kind for kind in kinds if kind not in SUMS)
        if not self.rule.moves_only and (dtype.kind == "b" or is_half(dtype)):
            kinds = tuple(kind for kind in kinds if is_half(dtype) and kind in ("max", "min", PICK))
        return Linear(group.args, kinds)

    def _layout(self, labels: Sequence[Label], spec: Spec, pending: dict[int, str], assignment: _Assignment) -> Layout:
        splits = []
        for factor, axes, pieces in assignment:
            for dim, label in enumerate(labels):
                if isinstance(label, Follower) and label.factor == factor:
                    whole = pieces or even_pieces(self.lengths[factor], self.mesh.sizes(axes))
                    splits.append(DimSplit(dim, axes, label.from_factor(whole, spec.shape[dim])))
                elif label == factor:
                    splits.append(DimSplit(dim, axes, pieces))
        return canonical(Layout(self.mesh, splits, pending.items()), spec.shape)


def has_addends(layout: Layout | None) -> bool:
    return layout is not None and any(kind in SUMS for _, kind in layout.partial)


def _summed(pending: dict[int, str], op_sums: bool) -> dict[int, str]:
    """Picks that an op adds up, or that are picked from addends, are addends themselves."""
    if op_sums or any(kind in SUMS for kind in pending.values()):
        return {axis: "sum" if kind == PICK else kind for axis, kind in pending.items()}
    return pending


def _axes_of(assignment: _Assignment) -> set[int]:
    return {axis for offer in assignment for axis in offer.axes}


def _balanced(stretched: Pieces, own: Pieces, even: Pieces) -> bool:
    """Whether stretching an operand's split over a longer factor leaves no rank much worse off."""
    return max(box_shape(stretched)) <= 1.25 * max(*box_shape(even), *box_shape(own)) + 1
