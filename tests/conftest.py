import os

# Without cached bytecode, every rank of every job spends a quarter of a second compiling the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# BLAS's idle threads spin, and take the cores from the tests that run beside them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_ignore_collect(collection_path, config):
    """`-m core` runs where only the base requirements are installed, so it must not import the other tests."""
    if config.option.markexpr == "core" and collection_path.match("test_*.py"):
        return "mark.core" not in collection_path.read_text() or None
