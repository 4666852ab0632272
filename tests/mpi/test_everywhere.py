"""The runtime's tests again, under mpirun."""

import pytest

from tests.launch import is_open_mpi, mpirun


def run(ranks, transports, *modules, **options):
    lines = mpirun(ranks, "-m", "tests.mpi.everywhere", transports, *modules, **options).stdout.splitlines()
    assert lines
    if any(line.startswith("skipped") for line in lines):
        pytest.skip("BOXING_CASES does not name the folder of outside test cases")


@pytest.mark.core
def test_oneflows_cases_pass_on_both_transports():
    run(6, "shared,mpi", "tests.runtime.test_oneflow")


def test_the_running_api_works_on_both_transports():
    run(6, "shared,mpi", "tests.runtime.test_pitfalls", "tests.runtime.test_executable", "tests.runtime.test_array")


@pytest.mark.core
def test_what_needs_separate_processes_works_on_both_transports():
    run(3, "shared,mpi", "tests.mpi.three_ranks")


@pytest.mark.skipif(is_open_mpi(), reason="only MPICH can pretend that one host is several")
def test_auto_works_across_hosts():
    run(6, "auto", "tests.mpi.two_hosts", "tests.runtime.test_pitfalls", env={"MPIR_CVAR_NUM_CLIQUES": 2})
