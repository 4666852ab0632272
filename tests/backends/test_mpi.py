import pytest

from tests.backends.on_ranks import check_all
from tests.shared_job import on_ranks


@pytest.mark.parametrize("ranks", [3, 6])
def test_kernels_and_halos_give_numpys_answer_under_mpi(ranks):
    on_ranks(ranks, check_all)
