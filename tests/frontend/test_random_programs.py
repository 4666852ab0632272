"""Random programs equal NumPy as lazy arrays, under `bx.jit` and as graphs."""

import os
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import boxing as bx
from boxing.frontend.traces.churn import Churn
from tests.frontend.random_programs import NAMES, arguments, program, source
from tests.frontend.support import assert_same, simulated, value
from tests.shared_job import on_ranks

COUNT = max(int(os.environ.get("BOXING_RANDOM_PROGRAMS", 0)) // 8, 6)
MESHES = [bx.Mesh(x=3), bx.Mesh(x=2, y=3), bx.Mesh(x=1)]


def lazily(function, inputs, mesh):
    arrays = list(map(bx.asarray, inputs))
    return function(*arrays, value), arrays


def interpreted(function, inputs, mesh):
    with mock.patch.object(Churn, "worth_compiling", return_value=False):
        results, arrays = lazily(function, inputs, mesh)
        bx.compute(results, arrays)
    return results, arrays


def jitted(function, inputs, mesh):
    arrays = list(map(bx.asarray, inputs))
    return bx.jit(function)(*arrays, np.copy), arrays


def as_graph(function, inputs, mesh):
    g, rows = bx.Graph(), mesh.spec(mesh.names)
    tensors = [g.input(name, each.shape, each.dtype, rows) for name, each in zip(NAMES, inputs)]
    results = function(*tensors, np.copy)
    for number, tensor in enumerate([*results, *tensors]):
        g.output(str(number), tensor)
    plan = bx.compile(g)
    with nullcontext(plan.simulate) if bx.world_size() == 1 else plan.load() as run:
        made = list(run(**dict(zip(NAMES, inputs))).values())
    return made[: len(results)], made[len(results) :]


WAYS = [lazily, interpreted, jitted, as_graph]


def check(way, seed, mesh):
    text = source(seed, selects=way in (lazily, interpreted))
    expected = program(text)(*(written := arguments(seed)), np.copy), written
    try:
        assert_same(way(program(text), arguments(seed), mesh), expected)
    except Exception as error:
        error.add_note(text)
        raise


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(COUNT))
def test_in_the_simulator(way, seed):
    with simulated(MESHES[seed % 3]) as mesh:
        check(way, seed, mesh)


def check_on_ranks(way, seeds):
    for seed in seeds:
        check(way, seed, bx.Mesh(x=bx.world_size()))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("first", range(1000, 1000 + max(COUNT // 4, 2), 2))
def test_on_three_ranks(way, first):
    on_ranks(3, check_on_ranks, way, [first, first + 1])
