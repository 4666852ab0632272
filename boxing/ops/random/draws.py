"""The ops that draw."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxing.ir import Array, DType, Example, Op, Rule, Shape, Shard, Spec
from boxing.ir.rule import broadcast_labels
from boxing.ops.elementwise.operands import Scalars, merged
from boxing.ops.random import counters, samplers
from boxing.ops.random.counters import Stream, flat_indices, keys_of
from boxing.recording import apply

_BASIC = {"uniform": counters.uniform, "normal": counters.box_muller, "standard_normal": counters.normal}


def _example(make: Callable[[Shape], Op], shapes: list[Shape], dtypes: tuple[str, ...]) -> Example:
    """Any layout must give what one rank draws. The last argument has the result's shape."""

    def whole(*arrays: Array) -> Array:
        out = np.empty(arrays[-1].shape)
        boxes = [tuple((0, length) for length in array.shape) for array in arrays]
        make(out.shape).kernel(Shard(0, tuple(boxes[:-1]), (boxes[-1],)), *arrays[:-1], out=out)
        return np.add(out, arrays[-1], out=out)

    return Example(lambda *args: apply(make(args[-1].shape), *args[:-1]) + args[-1], shapes, [dtypes], whole)


@dataclass(frozen=True)
class Draw(Op):
    """Standard normal or uniform numbers. Each None in `seed` stands for the next argument."""

    distribution: str
    shape: Shape
    dtype: DType
    seed: tuple[int | None, ...]

    def infer(self, *steps: Spec) -> Spec:
        return Spec(self.shape, self.dtype)

    def rule(self, *steps: Spec) -> Rule:
        return Rule([[None] * step.ndim for step in steps], [range(len(self.shape))])

    def flops(self, *steps: Spec) -> float:
        return 100.0 * math.prod(self.shape)

    def keys(self, steps: Sequence[Array]) -> Array:
        values = iter(steps)
        return keys_of(f"{self.distribution}{[next(values).tolist() if part is None else part for part in self.seed]}")

    def kernel(self, shard: Shard, *steps: Array, out: Array) -> None:
        draw, keys = _BASIC[self.distribution], self.keys(steps)
        flat, done = out.reshape(-1), 0
        for indices in flat_indices(shard.results[0], self.shape):
            flat[done : done + indices.size] = draw(indices, keys, self.dtype)
            done += indices.size

    @classmethod
    def examples(cls) -> Iterable[Example]:
        wide = np.dtype(float)
        yield _example(lambda shape: cls("normal", shape, wide, (7, None)), [(), (5, 3)], ("int8", "float64"))
        yield _example(lambda shape: cls("standard_normal", shape, wide, (None,)), [(3,), (5, 3)], ("int8", "float64"))


@dataclass(frozen=True)
class Sample(Op):
    """`sampler(stream, *parameters)` for each element. The arguments are the key, and parameters that broadcast."""

    sampler: Callable[..., Array]
    shape: Shape
    dtype: DType
    scalars: Scalars
    stream: int = 0
    """Tells apart the draws that share a key."""

    @property
    def name(self) -> str:
        return self.sampler.__name__

    def infer(self, *args: Spec) -> Spec:
        return Spec(self.shape, self.dtype)

    def rule(self, key: Spec, *parameters: Spec) -> Rule:
        labels = [broadcast_labels(parameter.shape, self.shape) for parameter in parameters]
        return Rule([[None], *labels], [range(len(self.shape))])

    def flops(self, *args: Spec) -> float:
        return 1000.0 * math.prod(self.shape)

    def seed(self, key: Array) -> str:
        return f"{self.name}{key.tolist()}{self.stream}"

    def kernel(self, shard: Shard, key: Array, *arrays: Array, out: Array) -> None:
        parameters = [
            each.reshape(()) if each.size == 1 else np.broadcast_to(each, out.shape)
            for each in merged(self.scalars, arrays)
        ]
        flat, done = out.reshape(-1), 0
        # A sampler may divide by zero in a branch that it then discards.
        with np.errstate(all="ignore"):
            for indices in flat_indices(shard.results[0], self.shape):
                part = slice(done, done + indices.size)
                given = [each.flat[part] if each.ndim else each for each in parameters]
                flat[part] = self.sampler(Stream(self.seed(key), indices), *given)
                done = part.stop

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield _example(
            lambda shape: cls(samplers.poisson, shape, np.dtype(float), (None,)),
            [(3,), (5, 1), (5, 3)],
            ("int8", "uint8", "float64"),
        )


@dataclass(frozen=True)
class SampleFromWhole(Sample):
    """As `Sample`, but every rank has each parameter whole, and the sampler gets all of a shard's indices at once."""

    def rule(self, *args: Spec) -> Rule:
        return Rule([[None] * arg.ndim for arg in args], [range(len(self.shape))])

    def kernel(self, shard: Shard, key: Array, *arrays: Array, out: Array) -> None:
        stream = Stream(self.seed(key), np.concatenate(list(flat_indices(shard.results[0], self.shape))))
        parameters: list[Any] = merged(self.scalars, arrays)
        with np.errstate(all="ignore"):
            out.reshape(-1)[:] = self.sampler(stream, *parameters)

    @classmethod
    def examples(cls) -> Iterable[Example]:
        yield _example(
            lambda shape: cls(samplers.weighted, shape, np.dtype(float), (None,)),
            [(3,), (6,), (5, 3)],
            ("int8", "uint8", "float64"),
        )
