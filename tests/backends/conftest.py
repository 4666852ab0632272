import pytest

from tests.backends.support import fuse_everything


@pytest.fixture
def tiny(monkeypatch):
    """Thresholds so low that small tensors are fused, and have several blocks and tiles."""
    fuse_everything(monkeypatch.setattr)


@pytest.fixture(params=["compiled", "blocked"])
def executor(request, monkeypatch, tiny):
    if request.param == "compiled":
        pytest.importorskip("llvmlite")
    else:
        monkeypatch.setattr("boxing.backends.llvm.jit.available", lambda: False)
    return request.param
