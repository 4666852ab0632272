import pytest


@pytest.fixture
def transport():
    """Tests that take only this also run on 2, 3 and 4 real ranks: see test_under_mpirun.py."""
    return "simulate"
