"""The names by which a function reaches lazy arrays that are not its arguments."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from boxing.frontend.lazy.handles import Handle

MAX_VISITS = 200_000
"""An array that the search misses is still read afresh, but a new array under its name goes unseen."""
_CLOSED = ("numpy", "scipy", "mpi4py", "builtins", "typing", "logging", "sys", "os")
"""Packages whose objects hold no arrays of the user's."""


class Item(NamedTuple):
    """A step into a list, a tuple or a dict. Any other step is an attribute's name."""

    key: Any


class Path(NamedTuple):
    start: Any
    steps: tuple[Item | str, ...]

    def get(self) -> Any:
        """None if the path has gone."""
        value = self.start
        try:
            for step in self.steps:
                value = getattr(value, step) if type(step) is str else value[step[0]]
        except (LookupError, AttributeError, TypeError, ValueError):
            return None
        return value

    def siblings(self) -> int:
        """How many items the innermost list or dict on the way has, unless that is a module's names."""
        for depth in reversed(range(len(self.steps))):
            if type(self.steps[depth]) is Item and not (depth and self.steps[depth - 1] in _PLUMBING[1:]):
                return len(Path(self.start, self.steps[:depth]).get() or ())
        return 0

    def set(self, value: Any) -> None:
        outer, last = Path(self.start, self.steps[:-1]), self.steps[-1]
        holder = outer.get()
        if isinstance(last, str):
            setattr(holder, last, value)
        elif isinstance(holder, tuple):
            items = [value if place == last.key else item for place, item in enumerate(holder)]
            outer.set(tuple(items) if type(holder) is tuple else type(holder)(*items))
        else:
            holder[last.key] = value

    def __str__(self) -> str:
        names = [step if isinstance(step, str) else step.key for step in self.steps]
        return next((name for name in reversed(names) if isinstance(name, str) and name not in _PLUMBING), "array")


_PLUMBING = ("cell_contents", "__closure__", "__globals__", "__defaults__")


def reachable(starts: Sequence[Any]) -> list[tuple[Path, Handle]]:
    """Breadth first, so that each object is entered by its shortest path."""
    found, seen, names = [], set(), set[str]()
    queue = deque((Path(start, ()), start) for start in starts)
    for _ in range(MAX_VISITS):
        if not queue:
            break
        path, value = queue.popleft()
        if isinstance(value, Handle):
            found.append((path, value))
        elif id(value) not in seen:
            seen.add(id(value))
            for steps, inner in _inside(value, names):
                if type(inner) not in (int, float, str, bool, bytes, type(None)):
                    queue.append((Path(path.start, path.steps + steps), inner))
    return found


def _inside(value: Any, names: set[str]) -> Iterator[tuple[tuple[Item | str, ...], Any]]:
    """`names` collects those that the code so far mentions, which are all that matter of a module or a class."""
    if isinstance(value, list | tuple):
        yield from (((Item(place),), item) for place, item in enumerate(value))
    elif isinstance(value, dict):
        yield from (((Item(key),), item) for key, item in value.items())
    elif isinstance(value, FunctionType):
        if _package(value) not in (*_CLOSED, "boxing"):
            own = dict.fromkeys(_names_in(value.__code__))
            names.update(own)
            scope = value.__globals__
            yield from ((("__globals__", Item(name)), scope[name]) for name in own if name in scope)
            yield from _attributes(value, ("__closure__", "__defaults__", "__kwdefaults__"))
    elif isinstance(value, CellType):
        yield from _attributes(value, ("cell_contents",))
    elif isinstance(value, MethodType | partial):
        yield from _attributes(value, ("__func__", "__self__", "func", "args", "keywords"))
    elif isinstance(value, ModuleType | type):
        if _package(value) not in (*_CLOSED, "boxing"):
            scope = {key: item for each in getattr(value, "__mro__", [value])[::-1] for key, item in vars(each).items()}
            yield from (((name,), item) for name, item in scope.items() if name in names or name == "__call__")
    elif (package := _package(type(value))) not in _CLOSED:
        slots = getattr(type(value), "__slots__", ()) if package != "boxing" else ()
        yield from _attributes(value, [*getattr(value, "__dict__", ()), *slots, "__class__"])


def _attributes(value: Any, names: Sequence[str]) -> Iterator[tuple[tuple[str], Any]]:
    return (((name,), Path(value, (name,)).get()) for name in names)


def _package(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
