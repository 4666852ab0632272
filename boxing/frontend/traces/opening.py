"""Notices loops over elements, rows or triangles of large arrays, and opens those arrays to NumPy.

Recording such calls takes far longer than making them. Where every rank can see an array whole, as it can alone or in
shared memory, `lazy/direct.py` makes them at once. All that decides this is the same on every rank.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from boxing.frontend.traces.churn import OF_ONE_CALL
from boxing.frontend.traces.settings import Settings
from boxing.frontend.traces.snapshots import type_of
from boxing.frontend.traces.versions import SMALL, Entry, Opened, Version
from boxing.runtime.arrays.boxings import Boxer, Housing
from boxing.runtime.arrays.shared_pool import shared_pool_of
from boxing.runtime.execution.workspace import workspace_of
from boxing.runtime.job.team import MpiTeam

THIN_CALLS, THIN = 128, 2048
"""So many calls in a row, each on at most so many elements, show a loop that plans can't speed up."""
MEDIUM = 2**20
"""Up to this many elements, NumPy on one core is quicker than the interpreter of calls whose shapes keep changing."""
CHANGING = OF_ONE_CALL // 2
"""The forms that the other calls of such a loop have had by then, if their shapes change with it."""
MAX_PLACES = 4096


class Watch:
    def __init__(self) -> None:
        self.places: set[tuple[int, int]] = set()
        """The code and the offset of the calls whose shapes keep changing."""
        self._thin = self._patience = self._looks = 0
        self._forms: dict[Any, set[int]] = {}

    def after_run(self, entries: Sequence[Entry], was_opening: bool) -> bool:
        """Whether to open the arrays of these calls."""
        # Calls pile up again only if NumPy can't take them, so each time wait twice as long.
        self._patience, self._looks = 2 * self._patience + 1 if was_opening else 0, 0
        found, self._thin = self._survey(entries)
        return found or was_opening

    def before_run(self, entries: Sequence[Entry]) -> bool:
        """Whether to run the pending calls now, of which these are the last, and open their arrays."""
        self._looks += 1
        return self._survey(entries)[0] and self._looks > 2 * self._patience

    def _survey(self, entries: Sequence[Entry]) -> tuple[bool, int]:
        """Whether they show such a loop, and how many thin calls there have been in a row."""
        if len(self._forms) > MAX_PLACES:
            self._forms, self.places = {}, set()
        signatures = {entry[0] for entry in entries}
        extent = max([signature.extent for signature in signatures], default=0)
        if extent > MEDIUM:
            return False, 0
        thin = self._thin + len(entries) if extent <= THIN else 0
        restless = False
        for signature in signatures:
            self._note(signature.site, signature.token)
            restless |= signature.viewed is not None and self._note(signature.viewed, signature.token)
        if not restless:
            return thin >= THIN_CALLS, thin
        changing = {signature for signature in signatures if len(self._forms[signature.site]) >= CHANGING}
        # Larger work of a fixed shape, such as a sweep beside a moving boundary, is best left to plans.
        if any(signature.extent > SMALL for signature in signatures - changing):
            return False, thin
        self.places.update([(id(signature.code), signature.site[1]) for signature in changing])
        return True, thin

    def _note(self, key: Any, token: int) -> bool:
        """Whether it has had as many forms as the interpreter waits for."""
        forms = self._forms.setdefault(key, set())
        if len(forms) < OF_ONE_CALL:
            forms.add(token)
        return len(forms) == OF_ONE_CALL


def can_open(settings: Settings) -> bool:
    """Collective the first time."""
    if not isinstance(team := settings.team, MpiTeam):
        return settings.mesh.size == 1
    with team.exclusive():
        return settings.transport != "mpi" and workspace_of(team).shares_arrays()


def open_arrays(versions: Iterable[Version], settings: Settings) -> None:
    """Collective. One that can't be opened stays as it is, as does one that the user has laid out or can write to."""
    team = settings.team
    for version in versions:
        storage, kind = version.storage, version.type
        if storage is None or version.placed or kind is not type_of(kind) or is_open(version):
            continue
        layout = storage.type.fitted
        if layout.partial or layout.mesh.size != settings.ranks:
            continue
        if not isinstance(team, MpiTeam) or not (layout.splits or storage.claim):
            version.opened = Opened(next(iter(storage.buffers.values())), storage.buffers)
            continue
        boxer = Boxer(shared_pool_of(team), settings.pool, settings.timeout)
        if (claim := boxer.house(Housing(storage.spec, layout, team.rank), storage)) is not None:
            version.opened = Opened(claim.whole, storage.buffers)


def is_open(version: Version) -> bool:
    """Whether `opened` is still the memory that plans read."""
    opened, storage = version.opened, version.storage
    return opened is not None and storage is not None and opened.buffers is storage.buffers
