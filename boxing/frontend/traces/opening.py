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

THIN_CALLS = 128
"""So many calls in a row, each on at most `SMALL` elements, show a loop that plans can't speed up."""
MEDIUM = 2**20
"""Up to this many elements, NumPy on one core is quicker than the interpreter of calls whose shapes keep changing."""
MAX_PLACES = 4096


class Watch:
    def __init__(self) -> None:
        self.places: set[tuple[int, int]] = set()
        """The code and the offset of the calls in loops whose shapes keep changing."""
        self._thin = 0
        self._forms: dict[Any, set[int]] = {}

    def sees_a_loop(self, entries: Sequence[Entry], has_run: bool) -> bool:
        """Calls that have not run will be shown again."""
        if len(self._forms) > MAX_PLACES:
            self._forms, self.places = {}, set()
        signatures = {entry[0] for entry in entries}
        extent = max([signature.extent for signature in signatures], default=0)
        thin = self._thin + len(entries) if extent <= SMALL else 0
        if has_run:
            self._thin = thin
        if extent > MEDIUM:
            return False
        restless = False
        for signature in signatures:
            if signature.viewed:
                forms = self._forms.setdefault(signature.viewed, set())
                if len(forms) < OF_ONE_CALL:
                    forms.add(signature.token)
                restless |= len(forms) == OF_ONE_CALL
        if restless:
            self.places.update([(id(signature.code), signature.site[1]) for signature in signatures])
        return restless or thin >= THIN_CALLS


def can_open(settings: Settings) -> bool:
    """Collective the first time."""
    if not isinstance(team := settings.team, MpiTeam):
        return settings.mesh.size == 1
    with team.exclusive():
        return settings.transport != "mpi" and workspace_of(team).shares_arrays()


def open_arrays(versions: Iterable[Version], settings: Settings) -> None:
    """Collective. One that can't be opened stays as it is."""
    team = settings.team
    for version in versions:
        storage, kind = version.storage, version.type
        if storage is None or version.is_lent or kind is not type_of(kind) or is_open(version):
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
