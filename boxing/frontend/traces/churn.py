"""Notices code whose shapes keep changing, as after a mask read or in a loop over a triangle. It is interpreted.

All that it goes by is the same on every rank.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.versions import Entry, Outline

# How many forms of the same lines are compiled.
OF_SELECTIONS, OF_SAME_ARRAYS, OF_ANY_ARRAYS = 1, 4, 16
OF_ONE_CALL = 32
"""So many forms of one call, on the same arrays or in one stretch, show a loop that never repeats itself."""
STEADY, CYCLIC = 4, 16
"""A form is compiled after all once it has come so often in a row, or so often in all."""
MAX_REMEMBERED = 1024


class _Family:
    def __init__(self) -> None:
        self.compiled: set[Hashable] = set()
        self.recent = Counter[Hashable]()
        self.last: Hashable = None
        self.streak, self.patience = 0, STEADY

    def is_hot(self, form: Hashable, may_cycle: bool) -> bool:
        if len(self.recent) > 4 * CYCLIC:
            self.recent.clear()
        self.recent[form] += 1
        self.streak, self.last = self.streak + 1 if form == self.last else 1, form
        if self.streak >= self.patience:
            self.patience *= 4
            return True
        return may_cycle and self.recent[form] >= CYCLIC


class Churn:
    def __init__(self) -> None:
        self._families: dict[Any, _Family] = {}
        self._forms: dict[Any, set[int]] = {}
        self._lengths: dict[int, None] = {}

    def note_length(self, length: int) -> None:
        """It depends on data."""
        self._lengths.pop(length, None)
        self._lengths[length] = None
        _bound(self._lengths, 64)

    def _is_restless(self, entries: Iterable[Entry]) -> bool:
        if len(self._forms) > 16 * MAX_REMEMBERED:
            self._forms.clear()
        found = False
        for signature, *_ in entries:
            forms = self._forms.setdefault((signature.site, *[kind.base for kind in signature.inputs]), set())
            if len(forms) < OF_ONE_CALL:
                forms.add(signature.token)
            else:
                found = True
        return found

    def worth_compiling(self, outline: Outline, settings: Settings, upcoming: Iterable[Sequence[Entry]]) -> bool:
        """Ask this for each run of a stretch that has no plan. `upcoming` stretches are to run next."""
        if not (is_restless := self._is_restless(outline.entries)):
            self._is_restless(itertools.chain.from_iterable(upcoming))
            is_restless = self._is_restless(outline.entries)
        forms_by_site = Counter(site for site, _ in {(entry[0].site, entry[0].token) for entry in outline.entries})
        fixed = [each for each in outline.inputs if self._lengths.keys().isdisjoint(each.type.base.shape)]
        has_selection = len(fixed) < len(outline.inputs)
        lines = frozenset(forms_by_site), settings
        arrays = frozenset((each.type.base, each.layout) for each in fixed if each.layout is not None)
        wide, narrow = self._family(lines), self._family((lines, arrays, has_selection))
        form = hash((outline.key, *[each.layout for each in outline.inputs]))
        is_worth = (
            form in narrow.compiled
            or (
                len(narrow.compiled) < (OF_SELECTIONS if has_selection else OF_SAME_ARRAYS)
                and len(wide.compiled) < OF_ANY_ARRAYS
                and max(forms_by_site.values()) < OF_ONE_CALL
                and not is_restless
            )
            or narrow.is_hot(form, may_cycle=not (has_selection or is_restless))
        )
        for family in (wide, narrow) if is_worth else ():
            if len(family.compiled) < MAX_REMEMBERED:
                family.compiled.add(form)
        return is_worth

    def _family(self, key: Any) -> _Family:
        family = self._families[key] = self._families.pop(key) if key in self._families else _Family()
        _bound(self._families, MAX_REMEMBERED)
        return family


def _bound(cache: dict[Any, Any], limit: int) -> None:
    if len(cache) > limit:
        del cache[next(iter(cache))]
