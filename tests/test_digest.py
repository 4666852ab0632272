"""The digest changes with every field of a plan, and with nothing else."""

import dataclasses
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.ir import Literal, Node, Op
from boxing.ir.digest import digest
from tests.launch import ROOT

BASE = {
    "axes": {"x": 2, "y": 2},
    "ranks": [0, 1, 2, 3],
    "name": "x",
    "shape": (2000, 4),
    "dtype": "float32",
    "source": S(0),
    "donate": False,
    "scalar": 0.0,
    "element": 1,
    "index": 3,
    "ufunc": np.subtract,
    "swapped": False,
    "axis": 0,
    "reduction": "sum",
    "key": "y",
    "target": B,
}
CHANGES = [
    *[("axes", {"x": 2, "z": 2}), ("axes", {"x": 4, "y": 1}), ("ranks", [1, 0, 2, 3]), ("ranks", [0, 1, 2, 4])],
    *[("name", "z"), ("shape", (2001, 4)), ("dtype", "float64"), ("donate", True), ("key", "z"), ("target", S(0))],
    *[("source", S(1)), ("source", S(0, [999, 1001])), ("scalar", -0.0), ("scalar", 1e-30), ("element", 2)],
    *[("index", 4), ("ufunc", np.divide), ("swapped", True), ("axis", 1), ("reduction", "max")],
]


def program(**changes):
    it = type("Fields", (), BASE | changes)
    mesh, g = bx.Mesh(ranks=it.ranks, **it.axes), bx.Graph()
    x = g.input(it.name, it.shape, it.dtype, mesh.layout(it.source, B), donate=it.donate)
    table = np.ones((it.shape[0], 1), "float32")
    table[1000] = it.element
    pair = np.copysign(x, it.scalar), x * table
    y = it.ufunc(*(pair[::-1] if it.swapped else pair))[[0, it.index, 1500]].cumsum(it.axis)
    g.output(it.key, y + g.input("p", (), "float32", mesh.layout(P(it.reduction), B)), mesh.layout(it.target, B))
    return bx.compile(g)._compilation.compiled.program


def test_changing_any_field_of_a_plan_changes_its_digest():
    seen = {digest(program()).hex: "the base"}
    for name, value in CHANGES:
        assert seen.setdefault(digest(program(**{name: value})).hex, (name, value)) == (name, value)
    assert {name for name, _ in CHANGES} == set(BASE)


def test_every_compared_field_of_every_op_counts():
    nodes = program()
    for op in dict.fromkeys(node.op for node in nodes):
        for field in dataclasses.fields(op):
            changed = dataclasses.replace(op, **{field.name: "something else"})
            same = digest((Node(op, (), (), "a.py:1"),)).hex == digest((Node(changed, (), (), "b.py:2"),)).hex
            assert same != field.compare or field.name == "causes", (op.name, field.name)


def test_options_count_by_type_and_bits():
    values = [0, 0.0, -0.0, False, None, "0", (0,), [0], 0j, np.float32(0), np.int32(0), np.nan, -np.nan, np.zeros(1)]
    values += [Literal(0, "int8"), Literal(0, "uint8"), slice(0), np.dtype("int8"), np.int8, np.add, np.sum]
    digests = [digest((), {"option": value}) for value in values]
    assert len({each.hex for each in digests}) == len(values)
    assert not any(each.foreign for each in digests)


def test_another_process_with_other_source_lines_finds_the_same_digest():
    source = (ROOT / "tests/test_digest.py").read_text()
    code = f"\n\n{source}\nprint(digest(program(), {{'set': frozenset('abcdef')}}).hex)"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    other = subprocess.run([sys.executable, "-c", code], env=env, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert other.stdout.strip() == digest(program(), {"set": frozenset("abcdef")}).hex, other.stderr


@dataclass(frozen=True)
class Scale(Op):
    factor: float


def test_a_users_op_is_reported_and_its_fields_count():
    first, second = (digest((Node(Scale(factor), (), (), ""),)) for factor in (1, 1.0))
    assert first.hex != second.hex and first.foreign == (Scale,)
    assert digest(program()).foreign == ()


@pytest.mark.parametrize("function", [lambda x: x, np.frompyfunc(abs, 1, 1), np.vectorize(abs)])
def test_a_users_callable_is_reported(function):
    whole, g = bx.Mesh(x=1).layout(), bx.Graph()
    g.output("y", bx.local_map(function, g.input("x", (), float, whole), in_layouts=whole, out=((), float, whole)))
    assert digest(bx.compile(g)._compilation.compiled.program).foreign == (function,)
