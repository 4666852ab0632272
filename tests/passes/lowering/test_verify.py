"""The verifier refuses valid plans once they are corrupted."""

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.errors import VerificationError
from boxing.layouts.strided import Strided
from boxing.passes.lowering import limits, lower
from boxing.passes.lowering.refs import with_refs
from boxing.passes.lowering.verify.steps import verify
from boxing.schedule.steps import Await, Call, Compute, Copy, Finish, Receive, Send, Signal
from tests.passes.lowering.programs import alone, boxing_of, compiled, groupings, random_program, together


class Corruptible:
    def __init__(self, graph, hosts, **options):
        self.compiled = compiled(graph, **options)
        self.lowered = lower(self.compiled, hosts)

    def find(self, rank, kind):
        return [at for at, step in enumerate(self.lowered.ranks[rank].steps) if isinstance(step, kind)]

    def take(self, rank, at):
        part = self.lowered.ranks[rank]
        return part.steps.pop(at), part.origins.pop(at)

    def put(self, rank, at, step, origin=None):
        self.lowered.ranks[rank].steps.insert(at, step)
        self.lowered.ranks[rank].origins.insert(at, origin)

    def change(self, rank, kind, /, **fields):
        steps, at = self.lowered.ranks[rank].steps, self.find(rank, kind)[0]
        steps[at] = steps[at]._replace(**fields)

    def relocate(self, rank, old, new):
        """Put one array where another is, in all of a rank's steps."""
        steps = self.lowered.ranks[rank].steps
        steps[:] = [with_refs(step, lambda ref: new if ref == old else ref) for step in steps]

    def is_refused(self, reason):
        with pytest.raises(VerificationError, match=reason):
            verify(self.compiled, self.lowered)


def shifted_rows():
    return boxing_of(2, (8,), S(0, [6, 2]), S(0, [2, 6]))


@pytest.mark.parametrize("fields", [{"reduction": "prod"}, {"kind": "reduce", "root": 0}, {"group": (1, 0, 2)}])
def test_a_call_that_differs_on_one_rank_is_refused(fields):
    plan = Corruptible(boxing_of(3, (6,), P(), B), alone(3))
    plan.change(1, Call, **fields)
    plan.is_refused("calls")


@pytest.mark.parametrize(("source", "target"), [(S(0), B), (S(0), S(1)), (P(), S(0))])
def test_counts_that_differ_on_one_rank_are_refused(source, target):
    plan = Corruptible(boxing_of(3, (7, 7), source, target), alone(3))
    first, *others = plan.lowered.ranks[1].steps[plan.find(1, Call)[0]].receive_counts
    plan.change(1, Call, receive_counts=(first + 4, others[0], others[1] - 4))
    plan.is_refused("don't match")


def test_a_call_that_is_in_place_on_only_one_rank_is_refused():
    plan = Corruptible(boxing_of(3, (6,), P(), B), alone(3))
    assert plan.lowered.ranks[1].steps[plan.find(1, Call)[0]].source is not None
    plan.change(1, Call, source=None)
    plan.is_refused("don't match")


def test_a_call_whose_buffers_overlap_is_refused():
    plan = Corruptible(boxing_of(3, (6,), P(), B), alone(3))
    plan.change(1, Call, source=plan.lowered.ranks[1].steps[plan.find(1, Call)[0]].target)
    plan.is_refused("don't match")


def test_a_call_with_another_datatype_on_one_rank_is_refused():
    plan = Corruptible(boxing_of(3, (6,), P(), B), alone(3))
    call, other = plan.lowered.ranks[1].steps[plan.find(1, Call)[0]], np.dtype("int32")
    plan.change(1, Call, source=call.source._replace(dtype=other), target=call.target._replace(dtype=other))
    plan.is_refused("don't match")


@pytest.mark.parametrize("before", [lambda x: x, np.negative, np.transpose])
def test_an_all_reduce_is_in_place_on_all_hosts_or_none(before):
    program = compiled(boxing_of(4, (6, 2), P(), B, before=before))
    for hosts in groupings(4):
        # Each host is lowered alone, as in a job.
        parts = [part for host in hosts for part in lower(program, hosts, host).ranks.values()]
        in_place = {step.source is None for part in parts for step in part.steps if isinstance(step, Call)}
        assert len(in_place) == (len(hosts) > 1), hosts


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
@pytest.mark.parametrize("reduction", ["max", "min"])
def test_mpi_never_compares_unsigned_integers(dtype, reduction):
    for target in B, S(0):
        plan = Corruptible(boxing_of(3, (6,), P(reduction), target, dtype), alone(3))
        assert plan.find(0, Send) and not plan.find(0, Call)


def test_a_rank_that_skips_a_call_is_refused():
    plan = Corruptible(boxing_of(3, (6,), P(), B), alone(3))
    plan.take(2, plan.find(2, Finish)[0])
    plan.take(2, plan.find(2, Call)[0])
    plan.is_refused("same calls")


def test_two_calls_of_one_size_in_another_order_are_refused():
    plan = Corruptible(boxing_of(2, (600,), P(), B, count=2), alone(2), bucket_bytes=2400)
    plan.put(0, 0, *plan.take(0, plan.find(0, Call)[1]))
    plan.is_refused("don't match")


def test_a_send_with_no_receive_is_refused():
    plan = Corruptible(shifted_rows(), alone(2))
    plan.take(1, plan.find(1, Finish)[0])
    plan.take(1, plan.find(1, Receive)[0])
    plan.is_refused("1 sends from rank 0 don't match the 0 receives")


def test_a_receive_of_another_size_is_refused():
    plan = Corruptible(shifted_rows(), alone(2))
    target = plan.lowered.ranks[1].steps[plan.find(1, Receive)[0]].target
    plan.change(1, Receive, target=target._replace(view=Strided.dense((12,))))
    plan.is_refused("don't match")


def test_a_request_that_is_never_finished_is_refused():
    plan = Corruptible(shifted_rows(), alone(2))
    plan.take(0, plan.find(0, Finish)[0])
    plan.is_refused("never finished")


def test_ranks_that_both_finish_a_send_before_they_receive_deadlock():
    plan = Corruptible(boxing_of(2, (8,), P(), S(0)), alone(2), reproducible=True)
    for rank in 0, 1:
        finish, send = plan.take(rank, plan.find(rank, Finish)[-1]), plan.take(rank, plan.find(rank, Send)[0])
        assert finish[0].requests == (send[0].request,)
        plan.put(rank, 0, *finish)
        plan.put(rank, 0, *send)
    plan.is_refused("deadlock")


def test_ranks_that_both_wait_before_they_signal_deadlock():
    plan = Corruptible(boxing_of(2, (8,), P(), B), together(2))
    for rank in 0, 1:
        plan.put(rank, 0, *plan.take(rank, plan.find(rank, Await)[0]))
    plan.is_refused("deadlock")


def test_a_wait_for_a_signal_that_never_comes_is_refused():
    plan = Corruptible(boxing_of(2, (8,), P(), B), together(2))
    plan.take(0, plan.find(0, Signal)[-1])
    plan.is_refused("for ever for rank 0")


@pytest.mark.parametrize("size", [6, 300])
@pytest.mark.parametrize(("source", "target"), [(P(), B), (P(), S(0)), (S(0), B), (S(1), B), (S(0), S(1))])
def test_each_wait_of_two_ranks_is_needed(source, target, size):
    graph = boxing_of(2, (size, size), source, target)
    waits = Corruptible(graph, together(2)).find(0, Await)
    assert waits
    for at in waits:
        plan = Corruptible(graph, together(2))
        plan.take(0, at)
        plan.is_refused("may still be using|never written")


def test_a_race_with_the_run_before_is_found():
    plan = Corruptible(boxing_of(2, (4, 4), S(0), S(1), before=np.tanh), together(2))
    (at,) = [at for at in plan.find(0, Await) if plan.lowered.ranks[0].steps[at].previous_run]
    plan.take(0, at)
    plan.is_refused("may still be using")


def test_reading_a_result_before_its_request_is_finished_is_refused():
    plan = Corruptible(boxing_of(2, (4, 4), S(1), B), alone(2))
    plan.put(0, plan.find(0, Finish)[0], *plan.take(0, plan.find(0, Copy)[-1]))
    plan.is_refused("unfinished request")


def three_steps():
    mesh, graph = bx.Mesh(x=1), bx.Graph()
    x = graph.input("x", (4, 4), "float32", mesh.layout())
    square = x @ x
    graph.output("y", (square @ x) @ x @ square)
    return Corruptible(graph, alone(1), optimize=False)


def test_a_buffer_that_is_reused_before_its_last_reader_is_refused():
    plan = three_steps()
    first, _, third, _ = (plan.lowered.ranks[0].steps[at].outs[0] for at in plan.find(0, Compute))
    plan.relocate(0, third, first)
    plan.is_refused("what it reads was overwritten")


def test_an_output_in_an_inputs_memory_is_refused():
    plan = three_steps()
    part = plan.lowered.ranks[0]
    part.steps[-1] = part.steps[-1]._replace(outs=(part.inputs["x"],))
    part.outputs["y"] = part.inputs["x"]
    plan.is_refused("an input or a constant was overwritten")


def test_an_arena_that_is_too_small_is_refused():
    plan = three_steps()
    plan.lowered.sizes = {space: size - 1 for space, size in plan.lowered.sizes.items()}
    plan.is_refused("outside")


def test_an_assignment_that_is_left_out_is_refused():
    mesh, graph = bx.Mesh(x=1), bx.Graph()
    v = graph.variable("v", (4, 4), "float32", mesh.layout())
    graph.assign(v, v @ v)
    plan = Corruptible(graph, alone(1))
    plan.take(0, plan.find(0, Copy)[0])
    plan.is_refused('"v" has the wrong value')


def test_random_plans_with_no_waits_on_one_rank_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "HOST_SHARED_BYTES", 1)
    tried = 0
    for seed in range(30):
        graph, ranks, *_ = random_program(seed)
        plan = Corruptible(graph, together(ranks))
        if waits := plan.find(0, Await):
            for at in reversed(waits):
                plan.take(0, at)
            plan.is_refused("may still be using|overwritten")
            tried += 1
    assert tried > 15
