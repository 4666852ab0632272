"""How a benchmark is declared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from benchmarks.frame.environments import Launcher

SIZES = {"4KiB": 2**12, "256KiB": 2**18, "4MiB": 2**22, "64MiB": 2**26}


@dataclass
class Trial:
    """One contestant, ready to run one case on one rank."""

    step: Callable[[int], object]  # iteration i: rewrite the inputs, run, read the results
    check: Callable[[], None]  # run on fresh data, and raise unless the result is NumPy's
    close: Callable[[], None] = lambda: None
    facts: dict[str, float] = field(default_factory=dict)  # figures other than time; the largest rank's count


@dataclass
class Contestant:
    name: str
    prepare: Callable[..., Trial]  # a module-level function, called on every rank with a case's arguments
    launchers: tuple[Launcher, ...]
    variants: dict[str, dict] = field(default_factory=lambda: {"": {}})  # further arguments, by name


@dataclass
class Form:
    """One way to run a contestant."""

    contestant: Contestant
    launcher: Launcher
    variant: str

    @property
    def name(self):
        return f"{self.contestant.name}/{self.launcher.name}/{self.variant}".rstrip("/")


@dataclass
class Benchmark:
    name: str
    title: str
    cases: dict[str, dict]  # arguments, by name
    contestants: list[Contestant]  # the others are compared with the one called "boxing"
    targets: dict[str, float] = field(default_factory=dict)  # each peer's least time over boxing's
    mean_targets: dict[str, float] = field(default_factory=dict)  # the same, as a geometric mean of the cases
    limits: dict[str, float] = field(default_factory=dict)  # the most that each of boxing's facts may be

    def forms(self):
        return [Form(c, launcher, v) for c in self.contestants for launcher in c.launchers for v in c.variants]


@lru_cache(maxsize=8)
def noise(shape, seed):
    """Read-only float32 values between -1 and 1, the same on every rank."""
    values = np.random.default_rng(seed).random(shape, np.float32) * 2 - 1
    values.flags.writeable = False
    return values


def require_close(actual, expected, tolerance=1e-5):
    """Raise unless every error is within `tolerance` of the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        raise AssertionError(f"wrong result: shape {actual.shape}, where NumPy gives {expected.shape}")
    error, scale = np.abs(actual - expected).max(), np.abs(expected).max()
    if not error <= tolerance * scale:
        raise AssertionError(f"wrong result: off by {error:.3g}, where NumPy's values reach {scale:.3g}")
