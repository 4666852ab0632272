"""The tests that take a transport, again on real ranks."""

import pytest

from tests.launch import mpirun


@pytest.mark.parametrize(("ranks", "more"), [(2, "cuml_fits"), (3, "training"), (4, "layouts")])
def test_every_edge_case_works_on_both_transports(ranks, more):
    modules = [f"tests.sparse.test_{name}" for name in ("embedding", "statistics", more)]
    report = mpirun(ranks, "-m", "tests.mpi.everywhere", "shared,mpi", *modules).stdout
    for transport in "shared", "mpi":
        assert f"passed test_ranks_with_no_values_or_no_rows_run_the_same_plan on {transport}" in report
