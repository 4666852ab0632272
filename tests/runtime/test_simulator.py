"""The simulator must count what moves, and show up the faults that a lowered plan could have."""

from dataclasses import replace

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.errors import VerificationError
from boxing.frontend import loading
from boxing.runtime.transports.simulator import Simulated
from boxing.schedule.steps import Await, Call, Finish, Signal
from tests.runtime.support import addends, assert_holds, boxed

MESH = bx.Mesh(x=3)
X = np.arange(36.0).reshape(6, 6)
PENDING = addends([X, 3 * X, -3 * X], MESH.layout(P()))
ONE_HOST = ((0, 1, 2),)


@pytest.mark.parametrize(
    ("x", "source", "target", "copies"),
    [(PENDING, P(), B, 4), (PENDING, P(), S(0), 2), (X, S(0), B, 2), (X, S(0), S(1), 2 / 3), (X, B, S(0), 0)],
)
def test_bytes_are_counted_by_the_textbook_formulas(x, source, target, copies):
    simulated = Simulated()
    assert_holds(boxed(x, MESH.layout(source), MESH.layout(target), simulated), X)
    assert simulated.bytes_moved == X.nbytes * copies


@pytest.mark.parametrize("hosts", [ONE_HOST, ((0, 2), (1,))])
def test_any_hosts_and_any_order_give_the_value(hosts):
    for seed in range(5):
        assert_holds(boxed(PENDING, PENDING.layout, MESH.layout(B), Simulated(hosts, seed)), X)


def run_without(unwanted, simulated):
    g = bx.Graph()
    g.output("y", np.tanh(g.input("x", X.shape, X.dtype, MESH.layout(S(0)))).sum(0), MESH.layout(B))
    request = bx.compile(g).request

    def lower(*args):
        lowered = request.lower(*args)
        for rank, part in lowered.ranks.items():
            kept = [pair for pair in zip(part.steps, part.origins) if not unwanted(rank, pair[0])]
            part.steps, part.origins = [step for step, _ in kept], [origin for _, origin in kept]
        return lowered

    return loading.load(replace(request, lower=lower), transport=simulated)(x=X)["y"]


def test_a_missing_signal_or_call_is_reported_as_a_deadlock():
    with pytest.raises(VerificationError, match=r"(?s)deadlocks.*rank 0 at step \d+, Await"):
        run_without(lambda rank, step: rank == 1 and isinstance(step, Signal), Simulated(ONE_HOST))
    with pytest.raises(VerificationError, match=r"(?s)deadlocks.*rank 2 at step \d+, Finish of all_reduce"):
        run_without(lambda rank, step: rank == 1 and isinstance(step, Call), Simulated())


def test_a_missing_finish_is_reported():
    with pytest.raises(VerificationError, match="never finishes"):
        run_without(lambda rank, step: isinstance(step, Finish), Simulated())


def test_missing_waits_let_a_rank_read_junk():
    y = run_without(lambda rank, step: isinstance(step, Await), Simulated(ONE_HOST))
    assert any(np.isnan(shard).any() for shard in y.shards.values())
