"""The values that a lazy array takes in turn, and the recorded calls between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from boxing.layouts import Layout
from boxing.recording.views import ViewType
from boxing.runtime.arrays.shards import Shards

if TYPE_CHECKING:
    from boxing.frontend.traces.signatures import Signature

SMALL = 2**14
"""Up to this many elements, an array with no layout of the user's is whole on every rank."""


def nobody() -> None:
    """The owner of a version that only pending calls refer to."""


def somebody() -> bool:
    """The owner of a version whose memory may be in use elsewhere."""
    return True


class Opened(NamedTuple):
    whole: Any
    """NumPy's view of all of an array."""
    buffers: object
    """Those of its storage at the time, which lie within it."""


class Version:
    """One value of an array. It is pending until it has a `storage`, a `whole` or an `error`."""

    owner: Callable[[], Any] = staticmethod(nobody)
    """A weak reference to the array, for as long as this is its value."""
    overwritten = False
    storage: Shards | None = None
    whole: Any = None
    """A NumPy array or scalar that every rank has, and that never changes."""
    error: BaseException | None = None
    layout: Layout | None = None
    """Once it is computed, or the user has read it."""
    placed = False
    """Whether its layout follows from one that the user gave."""
    checksum: int | None = None
    """Of its contents, or of the work that made them. The ranks compare these."""
    edits = 0
    """How many writes have gone straight into its storage."""
    opened: Opened | None = None
    as_mask: Any = None
    """What was worked out when it last selected from an array."""
    source = ""
    """The line that took it from NumPy."""

    def __init__(self, kind: ViewType) -> None:
        self.type = kind

    @property
    def is_pending(self) -> bool:
        return self.storage is None and self.whole is None and self.error is None


Entry = tuple["Signature", list[Version], list[Any], Sequence[Version]]
"""A recorded call: its signature, inputs, parameters and results. A plain tuple is the quickest to make."""


class Outline(NamedTuple):
    """Entries, with their versions numbered in the order of appearance."""

    entries: Sequence[Entry]
    key: tuple[int, ...]
    """Each signature's token, and then its inputs' numbers."""
    numbers: dict[Version, int]
    inputs: list[Version]
    """Those that none of the entries makes."""
    parameters: list[Any]


def outline_of(entries: Sequence[Entry]) -> Outline:
    numbers: dict[Version, int] = {}
    key, external, flat = [], [], []
    for signature, inputs, parameters, results in entries:
        key.append(signature.token)
        for version in inputs:
            number = numbers.get(version)
            if number is None:
                number = numbers[version] = len(numbers)
                external.append(version)
            key.append(number)
        for version in results:
            numbers[version] = len(numbers)
        flat += parameters
    return Outline(entries, tuple(key), numbers, external, flat)


def split_ancestors(entries: Sequence[Entry], needed: set[Version]) -> tuple[list[Entry], list[Entry]]:
    """The entries that `needed` depends on, and the others. What the first ones read is added to `needed`."""
    chosen, others = [], []
    for entry in reversed(entries):
        if needed.isdisjoint(entry[3]):
            others.append(entry)
        else:
            needed.update(entry[1])
            chosen.append(entry)
    return chosen[::-1], others[::-1]


def results_of(entries: Iterable[Entry]) -> set[Version]:
    return {version for entry in entries for version in entry[3]}
