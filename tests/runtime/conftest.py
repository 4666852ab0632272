import pytest


@pytest.fixture
def transport():
    """Tests that take only this also run under mpirun, on the real transports: see tests/mpi/test_everywhere.py."""
    return "simulate"
