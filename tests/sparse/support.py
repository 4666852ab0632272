"""Meshes for tests that run both in the simulator and in a job, and look-ups in plain NumPy."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import boxing as bx


def line(transport):
    return bx.Mesh(x=6 if transport == "simulate" else bx.world_size())


def cuml_cases():
    if "BOXING_CASES" not in os.environ:
        pytest.skip("BOXING_CASES does not name the folder of cuML's cases")
    return json.loads(Path(os.environ["BOXING_CASES"], "cuml_standardize.json").read_text())


def random_bags(rng, bags, rows, longest=4):
    return [rng.integers(0, rows, rng.integers(0, longest + 1)).tolist() for _ in range(bags)]


def pooling(bags, rows, mode="sum", weights=None):
    """The dense matrix whose product with a table is the pooled look-up."""
    matrix = np.zeros((len(bags), rows))
    for number, bag in enumerate(bags):
        np.add.at(matrix[number], bag, 1 if weights is None else weights[number])
        matrix[number] /= max(len(bag), 1) if mode == "mean" else 1
    return matrix


def one_hot(bags, rows, length):
    """Likewise for the look-up that is not pooled."""
    matrix = np.zeros((len(bags), length, rows))
    for number, bag in enumerate(bags):
        matrix[number, range(len(bag)), bag] = 1
    return matrix


def kinds(plan):
    return [collective.kind for collective in plan.collectives]


def assert_close(array, whole, tolerance=1e-12):
    """In the whole value and in every shard that this process has."""
    np.testing.assert_allclose(array.numpy(), whole, tolerance, tolerance)
    assert array.shape == np.shape(whole)
    for rank, shard in array.shards.items():
        np.testing.assert_allclose(shard, whole[array.layout.slices(whole.shape, rank)], tolerance, tolerance)
