"""A shared job must fail as surely as a job of the test's own."""

import os
import time

import pytest

import boxing as bx
from tests.shared_job import on_ranks


def go_wrong(how):
    if bx.rank() == 1:
        {"raise": lambda: 1 / 0, "die": lambda: os._exit(0), "hang": lambda: time.sleep(60)}[how]()


@pytest.mark.core
def test_checks_share_processes_and_answer_in_rank_order():
    assert on_ranks(3, os.getpid) == on_ranks(3, os.getpid)
    assert on_ranks(3, bx.rank) == [0, 1, 2]


def test_a_check_that_raises_dies_or_hangs_fails_and_the_next_gets_a_new_job():
    for how, said in ("raise", "(?s)on rank 1.*ZeroDivisionError"), ("die", "died|ended"), ("hang", "timeout"):
        assert on_ranks(2, bx.world_size) == [2, 2]
        with pytest.raises(AssertionError, match=said):
            on_ranks(2, go_wrong, how, timeout=1 if how == "hang" else 60)
