import re
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import boxing as bx
from boxing import P, S
from boxing.errors import MissingExtraError
from boxing.sparse import Bags
from tests.launch import ROOT

MESH = bx.Mesh(x=2)
SPLIT = MESH.layout(S(0))


class Recorded:
    def __init__(self):
        self.g = g = bx.Graph()
        self.ids = g.jagged_input("ids", 2, "int32", SPLIT, capacity=4)
        self.x = g.csr_input("x", (2, 3), "float64", SPLIT, capacity=4)
        self.table = g.input("table", (3, 2), "float64", SPLIT)


def corrupted(matrix, name, at, value):
    getattr(matrix, name)[at] = value
    return matrix


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: r.g.jagged_input("a", (2, 3), "int64", SPLIT, 4), "the number of bags"),
        (lambda r: r.g.jagged_input("a", 2, "uint8", SPLIT, 4), "can't be uint8"),
        (lambda r: r.g.jagged_input("a", 2, "int64", SPLIT, -1), "capacity"),
        (lambda r: r.g.jagged_input("a", 2, "int64", SPLIT, 2**31), "past the limit"),
        (lambda r: r.g.jagged_input("x", 2, "int64", SPLIT, 4), "already has"),
        (lambda r: r.g.csr_input("a", (2, 2), "float64", MESH.layout(S(1)), 4), "only its rows"),
        (lambda r: r.g.csr_input("a", (2, 2), "float64", MESH.layout(P()), 4), "only its rows"),
        (lambda r: bx.embedding_bag(r.ids, r.table), "a table and then bags"),
        (lambda r: bx.embedding_bag(r.table, r.ids, "max"), '"sum" or "mean"'),
        (lambda r: bx.embedding_bag(r.table, r.ids, weights=r.table), "g.jagged_input"),
        (lambda r: bx.embedding_bag(r.table, r.ids, weights=r.g.jagged_input("w", 3, "f8", SPLIT, 4)), "differ"),
        (lambda r: bx.embedding_bag(r.table, r.g.jagged_input("w", 2, "f8", SPLIT, 4)), '"int32" or "int64"'),
        (lambda r: bx.embedding_bag(r.table[0], r.ids), "a row for each id"),
        (lambda r: bx.embedding_bag(r.table.astype("float16"), r.ids), "float32 or float64"),
        (lambda r: bx.embedding_bag(r.table.to(bx.Mesh(y=3).layout()), r.ids), "one mesh"),
        (lambda r: bx.embedding_bag(r.table, Recorded().ids), "different graphs"),
        (
            lambda r: bx.embedding_bag(r.table, r.ids, weights=Recorded().g.jagged_input("w", 2, "f8", SPLIT, 4)),
            "graphs",
        ),
        (lambda r: bx.embedding(r.table, r.ids, None), "max_length"),
        (lambda r: bx.embedding(r.table.to(MESH.layout(S(1))), r.ids, 2), "whole rows"),
        (lambda r: r.x @ r.table.T, "with 3 rows"),
        (lambda r: r.x.T @ r.table, "with 2 rows"),
        (lambda r: r.x @ r.table.astype("complex64"), "can't be complex64"),
        (lambda r: r.x @ r.x.T, "not a dense tensor"),
        (lambda r: r.table @ r.x, "not a dense tensor"),
        (lambda r: r.table.T @ r.x.T, "not a dense tensor"),
        (lambda r: np.ones(2) @ r.x, "not a dense tensor"),
        (lambda r: r.x - r.table[:, 0], "not a dense tensor"),
        (lambda r: np.tanh(r.x), "not a dense tensor"),
        (lambda r: np.mean(r.x), "not a dense tensor"),
        (lambda r: r.table[r.ids], "not a dense tensor"),
        (lambda r: r.g.output("y", r.ids), "bx.embedding_bag"),
        (lambda r: bx.mean_stddev(np.ones((2, 2))), "lazy tensor"),
        (lambda r: bx.mean_stddev(r.table[0]), "takes a matrix"),
        (lambda r: bx.mean_stddev(r.x, "1"), "ddof"),
        (lambda r: Bags([0, 2, 3], [1, 2, 3]), "not its offset"),
        (lambda r: Bags([3, -1], [1, 2]), "negative"),
        (lambda r: Bags([1.0], [1]), "integers"),
        (lambda r: Bags([1], [[1]]), "flat array"),
    ],
)
def test_a_mistake_in_recording_is_refused_at_its_line(mistake, message):
    with pytest.raises(bx.BoxingError, match=rf"test_refusals.py:\d+: .*{re.escape(message)}"):
        mistake(Recorded())


@pytest.fixture(scope="module")
def exe():
    r = Recorded()
    r.g.output("y", bx.embedding_bag(r.table, r.ids) + r.x @ r.table)
    with bx.compile(r.g).load(transport="simulate") as loaded:
        yield loaded.bind(ids=[[0], [1, 2]], x=sp.eye_array(2, 3), table=np.ones((3, 2)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ids", [[0]], "must be (2,), but is (1,)"),
        ("ids", [0, 1], "list of flat lists"),
        ("ids", [[0.5], []], "must hold int32"),
        ("ids", [[2**32], []], "doesn't fit int32"),
        ("ids", None, "is a NoneType"),
        ("ids", Bags([1, 1], np.array([0, 1], "int64")), "must be int32, but is int64"),
        ("ids", np.ma.masked_equal(np.int32([[0, 1], [1, 0]]), 0), "masked"),
        ("ids", {0: [[0]]}, "no shard for rank 1"),
        ("ids", {0: [[0], [1]], 1: []}, "rank 0's shard"),
        ("x", np.ones((2, 3)), "csr_array(x)"),
        ("x", sp.eye_array(3), "must be (2, 3), but is (3, 3)"),
        ("x", sp.eye_array(2, 3, dtype="float32"), "must be float64, but is float32"),
        ("x", sp.csr_array(([1.0], [3], [0, 1, 1]), (2, 3)), "index outside"),
        ("x", sp.csc_array(([1.0], [9], [0, 1, 1, 1]), (2, 3)), "index outside"),
        ("x", corrupted(sp.eye_array(2, 3, format="csr"), "indptr", 1, 5), "indptr"),
        ("x", corrupted(sp.eye_array(2, 3, format="coo"), "row", 1, 2), "index outside"),
        ("table", sp.eye_array(3, 2), "Pass a NumPy array"),
    ],
)
def test_a_bad_value_is_refused_and_the_bound_one_stays(exe, name, value, message):
    with pytest.raises(bx.BoxingError, match=rf'"{name}".*{re.escape(message)}|{re.escape(message)}.*"{name}"'):
        exe(**{name: value})
    assert exe()["y"].numpy().tolist() == [[2, 2], [3, 3]]


def test_a_ragged_input_has_no_view(exe):
    with pytest.raises(bx.BoxingError, match=r"ragged.*exe.bind"):
        exe.inputs["ids"]


def test_without_the_extra_the_errors_say_what_to_install(monkeypatch, exe):
    r = Recorded()
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    monkeypatch.delitem(sys.modules, "boxing.sparse.loops")
    for call in (
        lambda: r.g.csr_input("a", (2, 2), "float64", SPLIT, capacity=4),
        lambda: bx.embedding_bag(r.table, r.ids),
        lambda: bx.embedding(r.table, r.ids, 2),
        lambda: exe(x=np.ones((2, 3))),
    ):
        with pytest.raises(MissingExtraError, match=r'needs (numba|scipy).*pip install "\.\[sparse\]"'):
            call()
    r.g.output("mean", bx.mean_stddev(r.table)[0])


@pytest.mark.parametrize("use", [lambda x: x == 0, lambda x: x > 0, bool, lambda x: x.sum(0), lambda x: x.T * 2])
def test_a_sparse_input_refuses_what_only_a_tensor_can_do(use):
    with pytest.raises(bx.BoxingError, match='input "a" is not a dense tensor'):
        use(bx.Graph().csr_input("a", (2, 2), "float64", SPLIT, capacity=4))


def test_the_public_names_are_those_that_the_manual_describes():
    assert set(dir(bx.sparse)) == set(re.findall(r"bx\.sparse\.(\w+)", (ROOT / "docs" / "sparse.md").read_text()))
