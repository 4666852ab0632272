"""`bx.recompute`: activations that the backward pass makes again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from boxing.errors import DTypeError, user_line
from boxing.recording import Tensor
from boxing.recording.regions import Region, marked, region
from boxing.recording.trees import rebuilt

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def recompute(f: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A function like `f`, whose inner values are made again in the backward pass and not kept.

    What it reads from outside, as an argument or through a closure, is kept. `f` itself runs once for each call.
    """
    if not callable(f):
        raise DTypeError(f"bx.recompute takes a function, not a {type(f).__name__}. Write bx.recompute(layer)(x).")

    @wraps(f)
    def recomputed(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with region() as call:
            result = f(*args, **kwargs)
        return rebuilt(result, partial(_leaving, call=call, seen={}))  # type: ignore[no-any-return]

    return recomputed


def _leaving(result: Any, call: Region, seen: dict[int, Tensor]) -> Any:
    """With a mark, if it is a tensor that the call made."""
    if type(result) is not Tensor or result.value not in call.inside:
        return result
    if id(result) not in seen:
        nodes = result.tape.nodes
        seen[id(result)] = Tensor(result.tape, marked(nodes, call, result.value, user_line(), True), nodes[-1].op)
    return seen[id(result)]
