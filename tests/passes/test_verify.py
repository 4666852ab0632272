from dataclasses import replace

import numpy as np
import pytest

import boxing as bx
from boxing import S
from boxing.errors import VerificationError
from boxing.ir import Spec, Value
from boxing.passes.verify import verify_placed, verify_recorded, verify_routed, verify_scheduled
from tests.passes.support import Case

MESH = bx.Mesh(x=3)
ROWS = MESH.layout(S(0))


def test_verifier_rejects_corrupted_programs():
    case = Case()
    x, a = case.input((7, 3), ROWS)
    case.output(np.tanh(x.T @ x), np.tanh(a.T @ a))
    program = case.compile()._compilation.compiled.program
    start, wait = (next(n for n in program if n.op.name == name) for name in ("all_reduce", "wait"))
    wrong_kind = replace(start, op=replace(start.op, pattern=start.op.pattern._replace(reduction="max")))
    for corrupted, message in [
        ([n for n in program if n is not wait], "not finished"),
        ([n for n in program if n is not start], "not under way"),
        ([wrong_kind if n is start else n for n in program], "doesn't take"),
    ]:
        with pytest.raises(VerificationError, match=message):
            verify_scheduled(tuple(corrupted))


STAGES = {"record": verify_recorded, "place": verify_placed, "route": verify_routed, "final": verify_scheduled}


def programs():
    """One program at each stage."""
    g = bx.Graph()
    g.output("y", np.tanh(g.input("x", (7, 3), "float64", ROWS).to(MESH.layout())))
    compilation = bx.compile(g, optimize=False)._compilation
    return compilation.stages | {"final": compilation.compiled.program}


@pytest.mark.parametrize("made", STAGES)
@pytest.mark.parametrize("checked", STAGES)
def test_each_verifier_accepts_its_own_stage_alone(made, checked):
    program = programs()[made]
    if made == checked:
        STAGES[checked](program)
    else:
        with pytest.raises(VerificationError):
            STAGES[checked](program)


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_makes_each_value_once_and_before_it_is_read(stage):
    program = programs()[stage]
    for corrupted, message in (program[1:], "not finished"), (program[:1] + program, "exists already"):
        with pytest.raises(VerificationError, match=message):
            STAGES[stage](corrupted)


def test_a_recorded_result_must_have_the_spec_that_its_op_infers():
    *before, tanh, _ = programs()["record"]
    wrong = Value(Spec((7, 3), np.dtype("float32")), "y")
    with pytest.raises(VerificationError, match="tanh has results of the wrong shape or dtype"):
        verify_recorded((*before, replace(tanh, results=(wrong,))))


def test_a_placed_op_may_not_change_a_split_without_a_boxing():
    x, _, tanh, _ = programs()["place"]
    with pytest.raises(VerificationError, match="split differently"):
        verify_placed((x, replace(tanh, args=x.results)))
