"""Run under mpirun: calls each test of the named modules that takes just a transport, on the named transports."""

import importlib
import inspect
import sys
import time

import pytest

import boxing as bx

transports, *modules = sys.argv[1:]
for module in map(importlib.import_module, modules):
    for name, test in vars(module).items():
        if name.startswith("test_") and list(inspect.signature(test).parameters) == ["transport"]:
            for transport in transports.split(","):
                start, outcome = time.monotonic(), "passed"
                try:
                    test(transport)
                except pytest.skip.Exception:
                    outcome = "skipped"
                if bx.rank() == 0:
                    print(f"{outcome} {name} on {transport} in {time.monotonic() - start:.2f} s", flush=True)
