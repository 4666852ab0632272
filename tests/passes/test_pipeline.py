import os
import re
import subprocess
import sys

import numpy as np
import pytest

import boxing as bx
from boxing import P, S
from boxing.compiler import checked_options, compile_program
from boxing.ir import Spec
from boxing.ir.structure import Input, Output
from boxing.passes.manager import Pass
from boxing.passes.pipeline import PHASES, SIMPLIFY, SWITCHES
from boxing.recording import Tape
from tests.launch import ROOT
from tests.passes.support import Case, kinds
from tests.test_docs import examples

MESH = bx.Mesh(x=3)
ROWS = MESH.layout(S(0))


def test_compiling_leaves_the_graph_as_it_was():
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(x.T @ x, a.T @ a)
    before = case.graph.program
    assert str(case.compile()) == str(case.compile())
    assert case.graph.program == before


def test_plans_are_the_same_under_different_hash_seeds():
    script = (
        "import boxing as bx\n"
        "from boxing.ir.program import format_program\n"
        "from tests.passes.random_programs import random_case\n"
        "for seed in range(12):\n"
        "    print(*format_program(bx.compile(random_case(seed).graph)._compilation.compiled.program), sep='\\n')\n"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, timeout=120)
        for seed in ("1", "2")
    ]
    assert b"all_" in runs[0]
    assert runs[0] == runs[1]


def test_deep_chain_hits_no_recursion_limit():
    case = Case()
    x, a = case.input((4,), MESH.layout(P()))
    for _ in range(sys.getrecursionlimit() + 500):
        x, a = -x, -a
    case.output(x, a)
    assert kinds(case.compile()) == ["all_reduce"]


PASSES = [each for phase in PHASES for each in phase.passes]


def test_the_manual_lists_every_pass_in_order_with_the_name_that_disables_it():
    section = (ROOT / "docs" / "compiling.md").read_text().split("## Passes")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| `(\w+)` \| `?(\w*)`? ?\|", section)
    assert rows == [*((each.name, each.switch or "") for each in PASSES), ("in_place", "in_place")]


def test_passes_have_distinct_names_and_are_part_of_passes_that_exist():
    assert len({each.name for each in PASSES}) == len(PASSES)
    assert {each.switch for each in PASSES} <= {None, *SWITCHES}


@pytest.mark.parametrize("switch", SWITCHES)
def test_disabling_a_name_skips_its_passes_and_explain_shows_the_rest(switch):
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(np.tanh(x.T @ x), np.tanh(a.T @ a))
    plan = case.compile(disable=switch)
    for each in PASSES:
        if each.switch == switch:
            with pytest.raises(KeyError, match="no pass named"):
                plan.explain(after=each.name)
    ran = list(plan._compilation.stages)
    assert ran == ["record", *(each.name for each in PASSES if each.name in ran)]
    assert all("tanh(" in plan.explain(after=name) for name in ran)


def test_the_pass_in_the_manual_works_once_it_is_listed():
    names = {}
    exec(next(code for code in examples(ROOT / "docs" / "architecture.md") if "def undo_widening" in code), names)
    case = Case()
    x, a = case.input((7,), ROWS, "int8")
    case.output(x.astype("int32").astype("int8") + 1, a + 1)
    assert "cast" in case.compile().explain(after="final")
    SIMPLIFY.passes.append(Pass("undo_widening", names["undo_widening"]))
    try:
        plan = case.compile()
    finally:
        SIMPLIFY.passes.pop()
    assert "cast" not in plan.explain(after="undo_widening")


def test_a_program_compiles_with_no_graph():
    a = np.arange(21.0).reshape(7, 3)
    tape = Tape()
    (x,) = tape.record(Input("x", Spec(a.shape, a.dtype), ROWS))
    tape.record(Output("y", None), [x.sum(0)])
    plan = compile_program(tuple(tape.nodes), checked_options({"disable": "fuse"}))
    assert kinds(plan) == ["all_reduce"]
    assert (plan.simulate(x=a)["y"].numpy() == a.sum(0)).all()
