"""Ranks that differ end in an error at once, and a garbage collection on one of them changes nothing."""

import gc

import numpy as np
import pytest

import boxing as bx
from boxing.errors import RunError
from tests.frontend.support import N, assert_same, data
from tests.launch import mpirun
from tests.shared_job import on_ranks


def in_code(x):
    return x + 1 if bx.rank() else x - 1


def in_a_scalar(x):
    return x * (1.0 + bx.rank())


def in_an_index(x):
    return x[bx.rank()] + 1


def in_a_whole_array(x):
    return x + bx.asarray(data(seed=bx.rank()))


def in_a_small_operand(x):
    return x + data(N, seed=bx.rank())


def in_a_jitted_argument(x):
    return bx.jit(np.multiply)(x, 1.0 + bx.rank())


def in_a_static_argument(x):
    return bx.jit(np.multiply)(x, 2 + bx.rank())


def in_what_they_read(x):
    total, largest = x.sum(), x.max()
    return float(total if bx.rank() else largest)


def in_reading_or_calling(x):
    x = bx.jit(np.negative)(x)
    return bx.jit(np.negative)(x) if bx.rank() else float(x.sum())


def fails(difference, message):
    x = bx.asarray(data())
    with pytest.raises(RunError, match=message):
        bx.compute(difference(x))
    assert_same(x + 1, data() + 1)


@pytest.mark.core
@pytest.mark.parametrize(
    ("difference", "message"),
    [
        (in_code, r"recorded sub at test_agreement.py:\d+, rank 1 has recorded add.*same array code"),
        (in_a_scalar, r"test_agreement.py:\d+.*1.0 on rank 0, and 2.0 on rank 1.*same value"),
        (in_an_index, r"0 on rank 0, and 1 on rank 1"),
        (in_a_whole_array, r"test_agreement.py:\d+.*not the same on rank 0 and rank 1.*seed"),
        (in_a_small_operand, "not the same on rank 0 and rank 1"),
        (in_a_jitted_argument, "not the same on rank 0 and rank 1"),
        (in_a_static_argument, "differ"),
        (in_what_they_read, r"bx\.compute on all ranks"),
        (in_reading_or_calling, r"computing lazy arrays.*calling a jitted function.*bx\.compute on all ranks"),
    ],
)
def test_a_difference_is_named_on_every_rank(difference, message):
    on_ranks(3, fails, difference, message, timeout=60)


def collects_alone():
    gc.disable()
    try:
        x, expected = bx.asarray(data()), data()
        for _ in range(6):
            cycle = [x * 2]
            cycle.append(cycle)
            x, expected = np.roll(cycle[0], 1, 0), np.roll(expected * 2, 1, 0)
            del cycle
            if bx.rank() == 1:
                gc.collect()
            assert float(x.max()) == expected.max()
    finally:
        gc.enable()


def test_a_collection_on_one_rank_changes_nothing():
    on_ranks(3, collects_alone)


def uses_a_communicator():
    from mpi4py import MPI

    everyone = bx.asarray(data())
    part = MPI.COMM_WORLD.Split(bx.rank() < 2)
    with bx.use(comm=part):
        assert (bx.rank(), bx.world_size()) == (part.rank, part.size)
        x = bx.asarray(whole := data(seed=part.size))
    assert x.layout.mesh.size == part.size and float(x.max()) == whole.max()
    with pytest.raises(bx.BoxingError, match="different communicators"):
        x + everyone
    part.Free()


def test_arrays_keep_the_communicator_that_they_were_made_under():
    on_ranks(3, uses_a_communicator)


def test_one_rank_that_reads_alone_is_told_so():
    code = "import boxing as bx, boxing.numpy as np\nx = np.ones((200, 200)).sum()\nif bx.rank() == 0: print(x)"
    done = mpirun(3, "-c", code, timeout=30, check=False)
    assert done.returncode and "<string>:3" in done.stderr and "bx.compute" in done.stderr


def mapped(function, x):
    return bx.local_map(function, [x], in_layouts=[x.layout], out=(x.shape, x.dtype, x.layout))


def halve(shard):
    return shard / 2


def records_alone():
    scale = bx.jit(lambda x, by: x * by)
    x = bx.asarray(data())
    if bx.rank() == 1:
        scale.plan(bx.abstract((10**4, 10**4), "float32"), 2)
        with bx.use(bx.Mesh(x=2), transport="simulate"):
            bx.compute(scale(bx.asarray(data()), 5), mapped(halve, bx.asarray(data())))
    assert_same([scale(x, 2), scale(x, 3)], [data() * 2, data() * 3])
    assert_same(mapped(lambda shard: shard + 1, x), data() + 1)
    with pytest.raises(RunError, match="other arguments"):
        scale(x, 3 if bx.rank() else 2)
    assert_same(scale(x, 3), data() * 3)


def test_functions_that_one_rank_records_for_itself_spoil_no_later_call():
    on_ranks(3, records_alone, timeout=60)
