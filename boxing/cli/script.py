"""Runs a user's script with no MPI, and gathers the plans that it makes and how often each runs."""

from __future__ import annotations

import ast
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from boxing import rehearsal
from boxing.compiler import checked_options
from boxing.errors import BoxingError, GraphError
from boxing.files import read_bytes
from boxing.frontend.traces.monitor import Monitor, Runnable
from boxing.frontend.traces.sessions import use
from boxing.layouts import Mesh
from boxing.plan import Plan
from boxing.reports.lines import LineCost, costs_by_line

MODULE = "__explained__"
"""The module name to run the file under. It is not __main__, so the file's own main block waits until it is wanted."""


class Enough(BaseException):
    """Ends the script, past any `except Exception` of its own."""


@dataclass(frozen=True)
class _Compiled:
    plan: Plan

    def costs(self) -> dict[str, LineCost]:
        return costs_by_line(self.plan.facts)


class Script(Monitor):
    """A monitor of the whole script, with predicted times, since those of a simulation say nothing."""

    def __init__(self, file: str, ranks: int, options: Mapping[str, Any], most_runs: int) -> None:
        super().__init__()
        self.file, self.ranks, self.options, self.most_runs = file, ranks, options, most_runs
        self.runs = Counter[Plan]()
        """Of each plan, in the order of their making. One that was only compiled has none."""
        self.gathers = 0
        self.module = ModuleType(MODULE)
        self._source = read_bytes(file)
        self._bandwidth = checked_options(dict(options)).topology.bandwidth

    def note_plan(self, plan: Plan) -> None:
        self.runs[plan] += 0

    def note_start(self, program: object) -> None:
        for plan in [plan for plan in self.runs if plan.facts.program is program]:
            self.note_run(_Compiled(plan), not self.runs[plan], 0)

    def note_run(self, runnable: Runnable, compiled: bool, seconds: float) -> None:
        self.note_plan(runnable.plan)
        if self.runs.total() >= self.most_runs:
            raise Enough
        self.runs[runnable.plan] += 1
        super().note_run(runnable, compiled, runnable.plan.predicted_run_seconds)

    def note_gather(self, source: str, why: str, received: int, seconds: float) -> None:
        self.gathers += 1
        super().note_gather(source, why, received, received / self.ranks / self._bandwidth)

    @contextmanager
    def running(self, arguments: Sequence[str]) -> Iterator[None]:
        """As Python would run the file, but what it prints goes to stderr, out of the report's way."""
        self.module.__file__ = self.file
        sys.path.insert(0, str(Path(self.file).resolve().parent))
        argv, main = sys.argv, sys.modules["__main__"]
        sys.argv, sys.modules[MODULE], rehearsal.current = [self.file, *arguments], self.module, self
        try:
            with self, redirect_stdout(sys.stderr), use(Mesh(x=self.ranks), transport="simulate", **self.options):
                yield
        except BoxingError:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and not error.code:
                return
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f"{self.file}:{at.lineno}" for at in frames if at.filename == self.file]
            raise GraphError(f"{type(error).__name__}: {error}", lines[-1] if lines else "") from error
        finally:
            sys.argv, sys.modules["__main__"], rehearsal.current = argv, main, None

    def run_top_level(self) -> None:
        exec(compile(self._source, self.file, "exec", dont_inherit=True), vars(self.module))

    def run_main_block(self) -> None:
        """Only the `if __name__ == "__main__"` statements, so that nothing else is done twice."""
        tree = ast.parse(self._source)
        tree.body = [each for each in tree.body if _is_main_block(each) or _is_future(each)]
        self.module.__name__, sys.modules["__main__"] = "__main__", self.module
        exec(compile(tree, self.file, "exec", dont_inherit=True), vars(self.module))


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and all(
        word in ast.unparse(statement.test) for word in ("__name__", "__main__")
    )


def _is_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
