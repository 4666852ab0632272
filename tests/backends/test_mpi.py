import pytest

from tests.launch import mpirun


@pytest.mark.parametrize("ranks", [3, 6])
def test_kernels_and_halos_give_numpys_answer_under_mpi(ranks):
    mpirun(ranks, "-m", "tests.backends.on_ranks")
