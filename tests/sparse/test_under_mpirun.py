"""The tests that take a transport, again on real ranks."""

import pytest

from tests.mpi.test_everywhere import run


@pytest.mark.parametrize(("ranks", "more"), [(2, "cuml_fits"), (3, "training"), (4, "layouts")])
def test_every_edge_case_works_on_both_transports(ranks, more):
    modules = [f"tests.sparse.test_{name}" for name in ("embedding", "statistics", more)]
    run(ranks, "shared,mpi", *modules)
