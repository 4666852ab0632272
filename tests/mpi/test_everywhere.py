"""The runtime's tests again, under mpirun."""

import ast
import os
import re
from types import SimpleNamespace

import pytest

from tests.launch import ROOT, is_open_mpi, mpirun
from tests.mpi.everywhere import main, transport_tests
from tests.shared_job import on_ranks


def written_tests(module):
    """From the source, so that a test counts even if a later one takes its name or a decorator hides it."""
    tree = ast.parse((ROOT / f"{module.replace('.', '/')}.py").read_text())
    tests = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")]
    return [test.name for test in tests if "transport" in [argument.arg for argument in test.args.args]]


def run(ranks, transports, *modules, env=None, **options):
    """In the shared job, unless `env` asks for a job of its own."""
    if env is None:
        report = on_ranks(ranks, main, transports, *modules, **options)[0]
    else:
        report = mpirun(ranks, "-m", "tests.mpi.everywhere", transports, *modules, env=env, **options).stdout
    lines = re.findall(r"(?m)^(?:passed|skipped) \w+ on \w+", report)
    names = [name for module in modules for name in written_tests(module)]
    expected = [f"{name} on {transport}" for name in names for transport in transports.split(",")]
    assert [line.partition(" ")[2] for line in lines] == expected
    if skipped := [line for line in lines if line.startswith("skipped")]:
        assert not os.environ.get("BOXING_CASES"), skipped
        pytest.skip("BOXING_CASES does not name the folder of outside test cases")


@pytest.mark.core
def test_oneflows_cases_pass_on_both_transports():
    run(6, "shared,mpi", "tests.runtime.test_oneflow")


def test_the_running_api_works_on_both_transports():
    run(
        6,
        "shared,mpi",
        "tests.runtime.test_pitfalls",
        "tests.runtime.test_executable",
        "tests.runtime.test_array",
        "tests.runtime.test_function",
    )


@pytest.mark.core
def test_what_needs_separate_processes_works_on_both_transports():
    # These count the process's files and threads.
    run(3, "shared,mpi", "tests.mpi.three_ranks", env={})


@pytest.mark.skipif(is_open_mpi(), reason="only MPICH can pretend that one host is several")
def test_auto_works_across_hosts():
    run(6, "auto", "tests.mpi.two_hosts", "tests.runtime.test_pitfalls", env={"MPIR_CVAR_NUM_CLIQUES": 2})


@pytest.mark.core
@pytest.mark.parametrize("hosts", ["0 1,2,3,4,5", "0 2 5,1 4,3"])
def test_auto_works_across_unequal_hosts(hosts):
    run(6, "auto", "tests.mpi.unequal_hosts", env={"HOSTS": hosts})


@pytest.mark.long
@pytest.mark.parametrize("hosts", ["0 1,2,3,4,5", "0 2 5,1 4,3", "0,1 2 3 4 5"])
def test_the_running_api_works_across_unequal_hosts(hosts):
    run(6, "auto", "tests.runtime.test_pitfalls", "tests.runtime.test_array", env={"HOSTS": hosts})


def test_a_test_or_a_module_that_would_drop_out_of_the_run_fails_it():
    with pytest.raises(AssertionError, match="test_more takes"):
        transport_tests(SimpleNamespace(test_more=lambda transport, size: None))
    with pytest.raises(AssertionError, match="has no test"):
        transport_tests(SimpleNamespace(__name__="empty"))
