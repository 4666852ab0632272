"""The tests that take a transport, again on real ranks."""

import pytest

from tests.launch import mpirun

MODULES = [f"tests.sparse.test_{name}" for name in ("embedding", "training", "statistics", "layouts", "cuml_fits")]


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_every_edge_case_works_on_both_transports(ranks):
    report = mpirun(ranks, "-m", "tests.mpi.everywhere", "shared,mpi", *MODULES).stdout
    for transport in "shared", "mpi":
        assert f"passed test_ranks_with_no_values_or_no_rows_run_the_same_plan on {transport}" in report
