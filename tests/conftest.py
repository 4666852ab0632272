import os
import sys
from pathlib import Path

import pytest

# Without cached bytecode, every rank of every job spends a quarter of a second compiling the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# BLAS's idle threads spin, and take the cores from the tests that run beside them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tests watch the passes run, and must not depend on earlier runs.
os.environ.setdefault("BOXING_CACHE", "off")

# An sdist holds no links, and without these two the package can't be imported from its source.
for name in "passes", "runtime":
    if not (link := Path(__file__).parent.parent / "boxing" / name).exists():
        link.symlink_to(Path("..", name))


@pytest.fixture(scope="session", autouse=True)
def _jobs(tmp_path_factory):
    if "PYTEST_XDIST_WORKER" in os.environ:
        # The workers' folders have one parent, which is this run's own.
        os.environ["BOXING_TEST_LOCK"] = str(tmp_path_factory.getbasetemp().parent / "jobs.lock")
    yield
    if shared := sys.modules.get("tests.shared_job"):
        shared.close_all()


def pytest_ignore_collect(collection_path, config):
    """`-m core` runs where only the base requirements are installed, so it must not import the other tests."""
    if config.option.markexpr == "core" and collection_path.match("test_*.py"):
        return "mark.core" not in collection_path.read_text() or None
