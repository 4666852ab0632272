"""NumPy's distributions, but not its streams. Each shard is drawn where it lies, the same for any layout."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import BitGenerator, SeedSequence

from boxing.errors import ArgumentError, UnsupportedError
from boxing.frontend.lazy.computing import whole_value
from boxing.frontend.lazy.encoding import OPERAND, ROLES, SETTING
from boxing.frontend.lazy.handles import Handle, held_value, local, making_tape, tracer
from boxing.frontend.traces.sessions import current
from boxing.ops.random import continuous, discrete
from boxing.recording.overloading import overloaded

_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (continuous, discrete)
    for name, function in vars(module).items()
    if hasattr(np.random.Generator, name) and not name.startswith("_")
}
_SETTINGS = ("layout", "size", "dtype", "method", "endpoint", "axis", "replace", "shuffle", "check_valid", "tol")
"""Other parameters may change from draw to draw with no new plan."""


def _words(seed: Any) -> np.ndarray[Any, Any]:
    """Two words that stand for the seed, and a count of the draws. Collective if the seed is None."""
    if seed is None:
        seed = current().team.allgather("seeding boxing.numpy.random", SeedSequence().entropy)[0]
    if isinstance(seed, BitGenerator):
        seed = seed.seed_seq
    if not isinstance(seed, SeedSequence):
        try:
            seed = SeedSequence(np.asarray(seed).tolist() if isinstance(seed, Handle) else seed)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{seed!r} is no seed: {error}. Give an integer from 0 up, or several.") from None
    return np.append(seed.generate_state(2, np.uint64), np.uint64(0))


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    names = [name for name, each in signature.parameters.items() if each.kind != each.KEYWORD_ONLY]
    counts = function in (discrete.choice, discrete.permutation)
    ROLES[function] = tuple(SETTING if counts or name in _SETTINGS else OPERAND for name in names)
    recorded = overloaded(function)

    def draw(self: Generator, *args: Any, **kwargs: Any) -> Any:
        anchor = next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, Handle)), None)
        given = signature.bind(self.__next_key__(anchor), None, *args, **kwargs)
        given.apply_defaults()
        return recorded(*given.args, **given.kwargs)

    draw.__name__, draw.__doc__ = function.__name__, f"As `numpy.random.Generator.{function.__name__}`."
    return draw


class Generator:
    """As `numpy.random.Generator`. Make one with `default_rng`."""

    def __init__(self, bit_generator: Any = None) -> None:
        # An array, so that a jitted function reads it afresh and advances it.
        self._state = local(_words(bit_generator), current())
        self._is_constant = making_tape() is not None and bit_generator is not None

    def __next_key__(self, anchor: Handle | None) -> Any:
        state, tape = self._state, making_tape()
        if tape is not None and tape is tracer.get() and not self._is_constant:
            key = state.copy()
            state[2] += np.uint64(1)
            return key
        words = state.held.copy()
        state.held[2] += 1
        if tape is not None:
            return tape.tensor(words)
        return local(words, current() if anchor is None or held_value(anchor) is not None else anchor.session)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.Generator, name):
            raise AttributeError(f"'Generator' object has no attribute {name!r}")
        raise _Missing(f"{name} has no lazy form. Draw with numpy.random, seeded alike on all ranks, and bx.asarray.")

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """As `numpy.random.Generator.shuffle`."""
        if isinstance(x, list):
            x[:] = [x[place] for place in self.permutation(len(x)).tolist()]
        else:
            x[...] = self.permutation(x, axis)

    def bytes(self, length: int) -> bytes:
        """As `numpy.random.Generator.bytes`."""
        return bytes(self.integers(256, size=length, dtype=np.uint8).tobytes())

    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators."""
        return list(map(Generator, SeedSequence(whole_value(self.__next_key__(None)).tolist()).spawn(n_children)))


class _Missing(UnsupportedError, AttributeError):
    """NumPy has this distribution."""


for _name, _function in _DISTRIBUTIONS.items():
    setattr(Generator, _name, _method(_function))


def default_rng(seed: Any = None) -> Generator:
    """As `numpy.random.default_rng`. With no seed it is collective, and all ranks take rank 0's."""
    return seed if isinstance(seed, Generator) else Generator(seed)


class RandomState(Generator):
    """NumPy's older names for the same distributions."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed)

    def seed(self, seed: Any = None) -> None:
        """Start again from this seed."""
        self._state[...] = _words(seed)

    def get_state(self) -> Any:
        """For `set_state`."""
        return self._state.held.copy()

    def set_state(self, state: Any) -> None:
        """Go on from where `get_state` was called."""
        self._state[...] = state

    def rand(self, *shape: int) -> Any:
        """As `numpy.random.rand`."""
        return self.random(shape or None)

    def randn(self, *shape: int) -> Any:
        """As `numpy.random.randn`."""
        return self.standard_normal(shape or None)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        """As `numpy.random.randint`."""
        return self.integers(low, high, size, dtype)

    def random_sample(self, size: Any = None) -> Any:
        """As `numpy.random.random_sample`."""
        return self.random(size)

    ranf = sample = random_sample


@cache
def _shared() -> RandomState:
    token = tracer.set(None)
    try:
        return RandomState()
    finally:
        tracer.reset(token)


def _module_function(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(_shared(), name)(*args, **kwargs)

    call.__name__, call.__doc__ = name, f"As `numpy.random.{name}`."
    return call


__all__ = [
    *("BitGenerator", "Generator", "MT19937", "PCG64", "PCG64DXSM", "Philox", "RandomState", "SFC64", "SeedSequence"),
    *("default_rng", *(name for name in np.random.__all__ if name.islower() and hasattr(RandomState, name))),
]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(np.random, name):
        raise AttributeError(f"module 'boxing.numpy.random' has no attribute {name!r}")
    return _module_function(name) if name.islower() else getattr(np.random, name)
