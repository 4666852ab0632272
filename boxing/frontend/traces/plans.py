"""The plans of the stretches that a trace is cut into, and which of their parameters are run-time inputs.

A number or an index is compiled into the plan until it is seen to change.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from boxing.frontend.traces.building import Builder, Feed
from boxing.frontend.traces.churn import Churn
from boxing.frontend.traces.runners import Compiled, Interpreted, Runner
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.signatures import SHIFT, Slot
from boxing.frontend.traces.versions import Entry, Outline, Version

CACHED_PLANS = 256
"""For each communicator. The least recently used go first, which is the same order on every rank."""
MAX_VARIANTS = 3
"""Of one stretch, that differ only in their parameters."""
MAX_SHIFTED = 9
"""Of those that differ only in where their wide slices start, as the colours of a sweep do."""
MAX_WATCHED = 1 << 16

Upcoming = Iterable[Sequence[Entry]]


class Variant(NamedTuple):
    runner: Runner
    feeds: Sequence[Feed]
    placed: Sequence[bool]
    """For each output."""


class _Stretch:
    def __init__(self) -> None:
        self.dynamic: set[int] = set()
        self.fixed: list[int] = []
        self.variants: dict[tuple[Any, ...], Variant] = {}

    def drop_variants(self) -> None:
        while self.variants:
            self.variants.popitem()[1].runner.close()


class PlanCache:
    def __init__(self) -> None:
        self.churn = Churn()
        self._stretches: dict[Any, _Stretch] = {}
        self._values: dict[tuple[int, int, int], set[Any]] = {}
        """Those that each parameter has had, by its call's token, the call's count in its stretch, and its place."""

    def variant(
        self,
        outline: Outline,
        kept: Collection[Version],
        outputs: Sequence[Version],
        settings: Settings,
        upcoming: Upcoming,
    ) -> Variant:
        """`outputs` are the results in `kept`. Inputs not in it are donated. `upcoming` stretches are to run next."""
        # Donating an input that no result can replace gains nothing, and would cost a plan of its own.
        made = {version.type.base for version in outputs}
        kept = {*kept, *[version for version in outline.inputs if version.type.base not in made]}
        states = tuple([(version in kept, version.layout, version.placed) for version in outline.numbers])
        key = outline.key, states, settings
        stretch = self._stretches.pop(key, None)
        if stretch is None and not self.churn.worth_compiling(outline, settings, upcoming):
            found: Variant | None = variant_of(outline, (), kept, settings, Interpreted)
            if found and found.runner.is_possible:
                return found
        stretch = self._stretches[key] = stretch or _Stretch()
        parameters = outline.parameters
        found = stretch.variants.get(tuple([parameters[place] for place in stretch.fixed]))
        if found is not None:
            return found
        if len(self._stretches) > CACHED_PLANS:
            self._stretches.pop(next(iter(self._stretches))).drop_variants()
        dynamic = stretch.dynamic | self._changing(outline.entries, upcoming)
        if len(stretch.variants) >= MAX_VARIANTS:
            differing = {
                place
                for values in stretch.variants
                for place, value in zip(stretch.fixed, values)
                if value != parameters[place]
            }
            slots = [slot for entry in outline.entries for slot in entry[0].slots]
            if len(stretch.variants) >= MAX_SHIFTED or any(slots[place] is not SHIFT for place in differing):
                dynamic |= differing
        if dynamic != stretch.dynamic:
            stretch.drop_variants()
        stretch.dynamic, stretch.fixed = dynamic, [place for place in range(len(parameters)) if place not in dynamic]
        found = variant_of(outline, dynamic, kept, settings)
        stretch.variants[tuple([parameters[place] for place in stretch.fixed])] = found
        return found

    def _changing(self, entries: Sequence[Entry], upcoming: Upcoming) -> set[int]:
        if len(self._values) > MAX_WATCHED:
            self._values.clear()
        own = {name: (place, slot) for place, (name, slot, _) in enumerate(_named_parameters(entries))}
        for stretch in (entries, *upcoming):
            for name, slot, value in _named_parameters(stretch):
                if name in own and len(values := self._values.setdefault(name, set())) <= slot.patience:
                    values.add(value)
        return {place for name, (place, slot) in own.items() if len(self._values[name]) > slot.patience}


def _named_parameters(entries: Sequence[Entry]) -> Iterator[tuple[tuple[int, int, int], Slot, Any]]:
    counts = Counter[int]()
    for signature, _, parameters, _ in entries:
        if parameters:
            count = counts[signature.token] = counts[signature.token] + 1
            for place, (slot, value) in enumerate(zip(signature.slots, parameters)):
                yield (signature.token, count, place), slot, value


def outputs_of(outline: Outline, kept: Collection[Version]) -> list[Version]:
    return [version for entry in outline.entries for version in entry[3] if version in kept]


def variant_of(
    outline: Outline,
    dynamic: Collection[int],
    kept: Collection[Version],
    settings: Settings,
    kind: type[Runner] = Compiled,
) -> Variant:
    donated = {version for version in outline.inputs if version not in kept and version.whole is None}
    builder, outputs = Builder(outline, dynamic, donated, settings), outputs_of(outline, kept)
    runner = kind(builder.program(outputs), settings)
    return Variant(runner, builder.feeds, [builder.layout_of(version)[1] for version in outputs])
