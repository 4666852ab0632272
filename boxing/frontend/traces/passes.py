"""Lets consecutive passes of a loop leave work undone, so that the runtime can tile them together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from boxing.errors import RunError
from boxing.frontend.traces.runners import Due, Runner
from boxing.frontend.traces.versions import SMALL, Entry, Version

STOPPED = "the loop that was to compute this array stopped part-way. Make the array again."


class Passes:
    """Call `catch_up` after the last pass. No result that the program holds is ever incomplete."""

    def __init__(self, held: Collection[Version], note_failure: Callable[[], None]) -> None:
        self._held, self._note_failure = held, note_failure
        self._runner: Runner | None = None
        self._incomplete: list[Version] = []

    def due(self, runner: Runner, outputs: Sequence[Version], left: Sequence[Sequence[Entry]]) -> Due:
        """Call this before `runner` loads and runs the first of the stretches that are `left`."""
        if runner is not self._runner:
            self.catch_up()
        if self._runner is None and (len(left) < 2 or len(left[1]) != len(left[0])):
            return None
        self._runner, due = runner, []
        for number, version in enumerate(outputs):
            if version.type.size <= SMALL or version in self._held:
                due.append(number)
            else:
                self._incomplete.append(version)
        return due

    def catch_up(self) -> None:
        if self._runner is not None:
            try:
                self._runner.catch_up()
            except BaseException:
                self.give_up()
                raise
            self._runner, self._incomplete = None, []

    def give_up(self) -> None:
        """A run has failed, and what earlier ones left undone may be lost with it."""
        for version in self._incomplete:
            if version.storage is not None:
                version.storage, version.error = None, RunError(STOPPED)
                self._note_failure()
