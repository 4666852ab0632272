"""Any order that a backlog gives computes what the order as written does."""

import random

import numpy as np
import pytest

from boxing.runtime.tiling import limits
from boxing.runtime.tiling.backlog import Access, Backlog, Sweep

SIZE = 240


def random_access(rng, rows, writes):
    stride = rng.choice([0, 1, 4, 5, 5, 5, 5]) if rows > 1 else 0
    low = rng.randrange(12 if rows > 1 else SIZE - 8)
    return Access(rng.randrange(3), low, low + rng.randint(1, 8), stride, writes)


def last_writers(tasks, order):
    """For each row, the tasks that last wrote what it touches, and the same for all memory at the end."""
    memory, seen = np.full((3, SIZE), -1), {}
    for number, first, count in order:
        for row in range(first, first + count):
            assert (number, row) not in seen
            parts = [(each, memory[each.space, slice(*each.span(row, row + 1))]) for each in tasks[number][1]]
            seen[number, row] = [np.where(part == number, -2, part).tolist() for each, part in parts if not each.writes]
            for each, part in parts:
                if each.writes:
                    part[...] = number
    return seen, memory.tolist()


@pytest.mark.parametrize("seed", range(40))
def test_each_row_sees_the_writes_that_it_saw_as_written(seed, monkeypatch):
    rng, backlog, tasks = random.Random(seed), Backlog([]), []
    monkeypatch.setattr(limits, "STRIP_BYTES", rng.choice([5, 40]))
    monkeypatch.setattr(limits, "GAP_BYTES", rng.choice([0, 10]))
    for number in range(14):
        rows = rng.choice([1, 30, 44, 44])
        write = random_access(rng, rows, True)
        reads = [each for _ in range(3) if (each := random_access(rng, rows, False)).space != write.space]
        tasks.append((rows, accesses := [*reads, write]))
        if rows > 1:
            backlog.put_off(Sweep(number, rows, accesses, [(0, rows)]))
        else:
            backlog.make_way(accesses)
            backlog.order.append(np.array([[number, 0, 1]]))
    backlog.finish()
    written = [(number, 0, rows) for number, (rows, _) in enumerate(tasks)]
    assert last_writers(tasks, np.concatenate(backlog.order).tolist()) == last_writers(tasks, written)


def stencil(number):
    """Row i of one array from rows i to i + 2 of the other."""
    return Sweep(
        number, 100, [Access(number % 2, 0, 30, 10, False), Access(1 - number % 2, 10, 20, 10, True)], [(0, 100)]
    )


def test_a_row_needs_one_more_row_of_each_earlier_sweep(monkeypatch):
    monkeypatch.setattr(limits, "GAP_BYTES", 0)
    backlog = Backlog(map(stencil, range(3)))
    backlog.make_way([Access(1, 1000, 1010, 0, False)])
    assert np.concatenate(backlog.order).tolist() == [[0, 97, 3], [1, 98, 2], [2, 99, 1]]


def test_each_sweep_follows_one_row_behind_the_one_before(monkeypatch):
    monkeypatch.setattr(limits, "STRIP_BYTES", 205)
    backlog = Backlog(map(stencil, range(3)))
    backlog.finish()
    assert backlog.order[0][:6].tolist() == [[0, 0, 12], [1, 0, 11], [2, 0, 10], [0, 12, 10], [1, 11, 10], [2, 10, 10]]
