"""Checks for a job of three ranks, of what a simulation can't show."""

import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI

import boxing as bx
from boxing import B, P, S
from boxing.backends import capabilities
from boxing.frontend.functions import load_function, team_for
from boxing.runtime.transports import real, shared
from tests.mpi.soak import soak
from tests.runtime.support import assert_holds, identity_graph

MESH, RANK, WORLD = bx.Mesh(x=3), bx.rank(), MPI.COMM_WORLD
X = np.arange(14.0).reshape(7, 2)
SUM = bx.compile(identity_graph((4,), float, MESH.layout(P()), MESH.layout(B)))


def total(exe, addend):
    exe.inputs["x"][...] = addend
    exe.run()
    return exe.outputs["y"][0]


def test_from_local_finds_the_sizes_of_the_split(transport):
    for cuts in [1, 3], [0, 7], [3, 5]:
        array = bx.from_local(np.split(X, cuts)[RANK], MESH.layout(S(0)))
        assert_holds(array, X)
        exe = bx.compile(identity_graph(X.shape, float, array.layout, MESH.layout(B))).load(transport=transport)
        assert_holds(exe(x=array)["y"], X)
    assert array.layout == MESH.layout(S(0))
    assert_holds(bx.from_local([X[2:], None, X[:2]][RANK], bx.Mesh(x=2, ranks=[2, 0]).layout(S(0))), X)


def test_from_local_refuses_shards_that_do_not_join_on_every_rank(transport):
    for odd, message in (X[:, :1], r"rank 1 is \(7, 1\)"), (X[0], "number of dims"), (X.astype(int), "one dtype"):
        with pytest.raises(bx.BoxingError, match=message):
            bx.from_local(odd if RANK == 1 else X, MESH.layout(S(0)))


def test_from_local_with_a_shape_or_no_split_needs_no_other_rank(transport):
    if RANK == 1:
        assert bx.from_local(X[3:5], MESH.layout(S(0)), X.shape).local.shape == (2, 2)
        assert bx.from_local(X, MESH.layout(P())).shape == X.shape


def test_a_plan_runs_on_any_communicator_which_may_then_be_freed(transport):
    comm = WORLD.Split(RANK > 0, -RANK)
    mesh, rank, size = bx.Mesh(x=comm.size), comm.rank, comm.size
    exe = bx.compile(identity_graph(X.shape, float, mesh.layout(P()), mesh.layout(S(0)))).load(comm, transport)
    addend, expected = X * (RANK + 1), X * (5 if RANK else 1)
    named = bx.from_local(addend, mesh.layout(P()), comm=comm)
    for x in named, bx.from_local(addend, named.layout), bx.from_shards({rank: addend}, named.layout, X.shape):
        np.testing.assert_array_equal(exe(x=x)["y"].local, np.array_split(expected, size)[rank])
    y = exe(x=named)["y"]
    comm.Free()
    exe.run()
    assert_holds(y, expected)


def test_the_applications_own_messages_are_left_alone(transport):
    inbox = np.zeros(1)
    request = WORLD.Irecv(inbox, MPI.ANY_SOURCE, MPI.ANY_TAG)
    exe = SUM.load(transport=transport)
    # Long enough for the others to send their reports.
    time.sleep(0.4 * (RANK == 0))
    assert total(exe, 1) == 3 and not request.Test()
    WORLD.Barrier()
    WORLD.Send(np.full(1, RANK + 0.5), (RANK + 1) % 3)
    request.Wait()
    assert inbox == (RANK - 1) % 3 + 0.5


def test_plans_that_differ_are_refused_on_every_rank(transport):
    def plan(scale=1.0, table=X, init=0, rows=7, **options):
        g = bx.Graph()
        x = g.input("x", (rows, 2), float, MESH.layout(S(0))).sum() * scale + table
        g.output("y", x + g.variable("v", (), float, MESH.layout(B), init=init))
        return bx.compile(g, **options)

    changes = {"scale": (2.0, "2.0"), "table": (X + np.eye(7, 2), "constant"), "init": (1, '"v" has init=1')}
    changes |= {"rows": (8, r"float64\[8, 2\].*three_ranks.py"), "reproducible": (True, "reproducible=True")}
    for name, (value, message) in changes.items():
        with pytest.raises(bx.BoxingError, match=rf"(?s)different plans \(ranks 0, 2 / rank 1\).*rank 1: .*{message}"):
            plan(**{name: value} if RANK == 1 else {}).load(transport=transport)
    with pytest.raises(bx.BoxingError, match="rank 1: transport='auto'"):
        plan().load(transport="auto" if RANK == 1 else transport)


def test_meshes_that_differ_in_their_order_are_refused(transport):
    mesh = bx.Mesh(x=3, ranks=[1, 0, 2] if RANK == 1 else [0, 2, 1])
    with pytest.raises(bx.BoxingError, match=r"(?s)different plans.*ranks=\[0, 2, 1\].*rank 1: .*ranks=\[1, 0, 2\]"):
        bx.compile(identity_graph((4,), float, mesh.layout(S(0)), mesh.layout(B))).load(transport=transport)


def test_slices_count_ranks_in_the_executables_communicator(transport):
    backwards = WORLD.Split(0, -RANK)
    g = identity_graph(X.shape, float, MESH.layout(S(0)), MESH.layout(S(1)))
    g.output("first", g.input("w", (2,), float, bx.Mesh(x=1, ranks=[0]).layout(B)))
    exe = bx.compile(g).load(backwards, transport)
    backwards.Free()
    np.testing.assert_array_equal(X[exe.slices("x")], np.array_split(X, 3)[2 - RANK])
    exe.inputs["x"][...] = X[exe.slices("x")]
    exe.run()
    np.testing.assert_array_equal(exe.outputs["y"], X[exe.slices("y")], strict=True)
    assert exe.slices("w") == ((slice(0, 2),) if RANK == 2 else None)
    with pytest.raises(bx.BoxingError, match="input or output"):
        exe.slices("z")


def test_a_forked_child_keeps_its_writes_and_cannot_run(transport):
    exe = bx.compile(identity_graph((6, 20000), float, MESH.layout(S(0)), MESH.layout(S(1)))).load(transport=transport)
    view, rows = exe.inputs["x"], bx.from_root(X, MESH.layout(S(0)))
    view[...] = 1
    if not (child := os.fork()):
        status = 1
        try:
            view += 6
            assert (view == 7).all()
            for call in exe.run, rows.numpy:
                with pytest.raises(bx.BoxingError, match="forked child"):
                    call()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    exe.run()
    assert (view == 1).all() and (exe.outputs["y"] == 1).all()


def test_a_second_thread_is_refused_by_an_executable_and_by_a_team(transport):
    exe, rows = SUM.load(transport=transport), bx.from_root(X, MESH.layout(S(0)))
    with ThreadPoolExecutor(1) as other:
        with exe._team.exclusive(), pytest.raises(bx.BoxingError, match="another thread is in a collective call"):
            other.submit(rows.numpy).result()
        with exe._lock, pytest.raises(bx.BoxingError, match="another thread is using this executable"):
            other.submit(exe.run).result()
    with pytest.raises(bx.BoxingError, match="may have paired the runs of different threads"):
        exe.run()
    assert_holds(rows, X)


def test_a_wrong_rank_count_is_refused(transport):
    for size in 2, 4:
        layout = bx.Mesh(x=size).layout(B)
        with pytest.raises(bx.BoxingError, match=f"needs {size} ranks, but the communicator has 3"):
            bx.compile(identity_graph((), float, layout, layout)).load(transport=transport)


def test_different_collective_calls_are_named_and_exchange_nothing(transport):
    rows, columns = bx.from_root(X, MESH.layout(S(0))), bx.from_root(X, MESH.layout(S(1)))
    with pytest.raises(bx.BoxingError, match=r"rank 0: gathering an array .*; ranks 1, 2: loading a plan"):
        SUM.load(transport=transport) if RANK else rows.numpy()
    with pytest.raises(bx.BoxingError, match="gathering different arrays"):
        (rows if RANK else columns).numpy()
    assert_holds(rows, X)


def test_ranks_that_gather_unlike_results_of_one_form_are_refused(transport):
    g = bx.Graph()
    x = g.input("x", X.shape, float, MESH.layout(S(0)))
    for name in "ab":
        g.output(name, -x, x.layout)
        g.variable(name * 2, X.shape, float, x.layout, init=1)
    plan = bx.compile(g)
    exe, twin = plan.load(transport=transport), plan.load(transport=transport)
    first, second, twins = exe(x=X), exe(x=X), twin(x=X)
    for odd, said in (first["b"], 'output "b"'), (second["a"], "in run 2"), (twins["a"], "of plan"):
        with pytest.raises(bx.BoxingError, match=f"different arrays: rank 0: [^;]*{said}"):
            (first["a"] if RANK else odd).numpy()
    with pytest.raises(bx.BoxingError, match='rank 0: variable "bb"'):
        exe.variables["aa" if RANK else "bb"].gather()


def test_a_plan_too_large_for_memory_is_refused_on_every_rank(transport):
    plan = bx.compile(identity_graph((2**44,), "uint8", MESH.layout(S(0)), MESH.layout(B)))
    with pytest.raises(MemoryError, match=r"needs at least 16.0 TiB of memory, but .* is available"):
        plan.load(transport=transport)


def test_a_kernel_that_one_rank_lacks_is_used_by_none(transport):
    g = bx.Graph()
    x = g.input("x", (512, 512), "float32", MESH.layout(B))
    g.output("y", np.tanh(x @ x / 100).sum(1), MESH.layout(B))
    own = capabilities.Capabilities(False, False) if RANK == 1 else capabilities.of_this_process()
    with mock.patch.object(capabilities, "of_this_process", lambda: own):
        exe = bx.compile(g).load(transport=transport)
    y = exe(x=np.random.default_rng(0).random((512, 512), "float32") - 0.4)["y"].local
    assert len(set(WORLD.allgather(y.tobytes()))) == 1


def test_runs_back_to_back_stay_right_with_one_slow_rank(transport):
    for slow in 0, 2:
        soak(transport, runs=80, pause=lambda random, slow=slow: 0.001 * (slow == RANK))


def test_the_fences_that_other_processors_need_work(transport):
    with mock.patch.object(shared, "NEEDS_FENCES", True):
        soak(transport, runs=20)


def test_too_little_shared_memory_is_refused_or_falls_back_with_one_warning(transport):
    for name, value in ("MAX_BYTES", 100), ("FOLDER", "/nonexistent"):
        with mock.patch.object(shared, name, value), mock.patch.object(real, "_said_no_shared_memory", False):
            with pytest.raises(MemoryError, match=r"needs .* KiB of shared memory .*--shm-size"):
                SUM.load(transport="shared")
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                assert [total(SUM.load(), 2) for _ in range(2)] == [6, 6]
            assert WORLD.allreduce(len(said)) == 1


def test_a_small_plan_beside_another_takes_no_mapping_and_no_communicator(transport):
    def mappings():
        return Path("/proc/self/maps").read_text().count("/boxing-")

    team, loaded = team_for(None, transport), []
    other = bx.compile(identity_graph((9,), "float32", MESH.layout(P()), MESH.layout(B)))
    loaders = [lambda plan: load_function(plan, team, transport)]
    if transport == "shared":
        loaders.append(lambda plan: plan.load(transport=transport))
    for load in loaders:
        loaded.append(load(SUM))
        before = mappings()
        with mock.patch.object(team, "private", mock.Mock(wraps=team.private)) as private:
            loaded += [load(other) for _ in range(3)]
        assert mappings() == before and not private.Create_group.called
    addend = bx.from_local(np.ones(9, "float32"), MESH.layout(P()))
    assert_holds(bx.Array(loaded[1].call([addend.storage])[0]), np.full(9, 3, "float32"))


def test_closed_and_dropped_plans_give_everything_back(transport):
    def resources():
        mappings = Path("/proc/self/maps").read_text().count("/boxing-")
        return mappings, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")), threading.active_count()

    before = resources()
    for number in range(20):
        exe = SUM.load(transport=transport)
        assert total(exe, number) == 3 * number
        if number % 2:
            exe.close()
    assert resources() == before
