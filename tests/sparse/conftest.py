import pytest


@pytest.fixture
def transport():
    """Tests that take only this also run on real ranks: see test_under_mpirun.py."""
    return "simulate"
