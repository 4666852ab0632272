"""Run under mpirun: calls each test of the named modules that takes a transport, on the named transports.

With HOSTS set, as to "0 1,2", the ranks work as if they were on those hosts.
"""

import importlib
import inspect
import os
import sys
import time

import pytest

import boxing as bx
from boxing.runtime.job.team import team_of


def transport_tests(module):
    """Fails where a test would drop out of the run: one that needs more than a transport, or a whole module."""
    found = {}
    for name, test in vars(module).items():
        if name.startswith("test_") and "transport" in (parameters := list(inspect.signature(test).parameters)):
            assert parameters == ["transport"], f"{name} takes {parameters}, so it can't run under mpirun"
            found[name] = test
    assert found, f"{module.__name__} has no test that takes a transport"
    return found


def main(transports, *modules):
    """Gives a line for each test and transport."""
    lines = []
    if hosts := os.environ.get("HOSTS"):
        team = team_of(None)
        # Asking MPI first also gives each rank its share of the cores.
        assert len(team.hosts) == 1
        team.hosts = tuple(tuple(map(int, host.split())) for host in hosts.split(","))
    for module in map(importlib.import_module, modules):
        for name, test in transport_tests(module).items():
            for transport in transports.split(","):
                start, outcome = time.monotonic(), "passed"
                try:
                    test(transport)
                except pytest.skip.Exception:
                    outcome = "skipped"
                lines.append(f"{outcome} {name} on {transport} in {time.monotonic() - start:.2f} s")
                if bx.rank() == 0:
                    print(lines[-1], flush=True)
    return "\n".join(lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
