import os
import time
from dataclasses import replace

import pytest

from benchmarks.frame import ALONE, MPICH, Benchmark, Contestant, Trial, place, require_close
from benchmarks.frame.race import Race
from benchmarks.frame.report import summarise


def sleeper(seconds, answer=1.0):
    rank, _ = place()
    return Trial(lambda i: time.sleep(seconds * (rank + 1)), lambda: require_close(answer, 1.0))


def crasher():
    os._exit(3)


@pytest.fixture(scope="module")
def summary():
    speeds = {"slow": {"seconds": 0.03}, "quick": {"seconds": 0.002}}
    contestants = [
        Contestant("boxing", sleeper, (ALONE,), speeds),
        Contestant("peer", sleeper, (replace(MPICH, flags=()),), {"": {"seconds": 0.01}}),
        Contestant("wrong", sleeper, (ALONE,), {"": {"seconds": 0, "answer": float("nan")}}),
        Contestant("crashes", crasher, (ALONE,)),
    ]
    with Race(Benchmark("sleep", "", {}, contestants).forms(), quick=True) as race:
        return summarise(race.run({}))


def test_a_contestant_is_timed_by_its_best_form_and_its_slowest_rank(summary):
    assert summary["contestants"]["boxing"]["form"] == "boxing/alone/quick"
    assert summary["contestants"]["peer"]["seconds"] >= 0.02
    assert summary["contestants"]["peer"]["ratio"] > 1


def test_a_wrong_result_or_a_crash_is_reported_and_gets_no_time(summary):
    assert summary["contestants"]["wrong"] is summary["contestants"]["crashes"] is None
    assert "wrong result" in summary["forms"]["wrong/alone"]["error"]
    assert "the job ended" in summary["forms"]["crashes/alone"]["error"]
