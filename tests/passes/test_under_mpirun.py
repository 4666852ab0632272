from pathlib import Path

import pytest

from tests.launch import mpirun


@pytest.mark.parametrize(("ranks", "programs"), [pytest.param(3, 12, marks=pytest.mark.core), (6, 3)])
def test_random_programs_and_reshard_give_numpys_values_on_real_ranks(ranks, programs):
    assert mpirun(ranks, Path(__file__).with_name("under_mpirun.py"), programs).returncode == 0
