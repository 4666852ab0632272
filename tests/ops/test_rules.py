import numpy as np
import pytest

import boxing as bx
from boxing.ir import Example, Linear, Rule
from boxing.ops.elementwise.activations import Sigmoid
from boxing.recording import apply
from tests.ops import checker


def squared_by_rows(x):
    rows = x.layout.mesh.layout(x=bx.S(0))
    return bx.local_map(np.square, [x], in_layouts=[rows], out=(x.shape, x.dtype, rows))


# local_map's op is made of the caller's function and layouts, so it has no examples of its own.
EXAMPLES = checker.named_examples() | {"local_map": Example(squared_by_rows, [(5, 3)], ["int8"], np.square)}
DIFFERENTIABLE = [name for name, each in EXAMPLES.items() if any(float in dtypes for dtypes in checker.trials(each))]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", EXAMPLES)
def test_op_gives_numpys_answer_on_every_layout(name):
    checker.check_values(name, EXAMPLES[name])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradient_matches_finite_differences_on_every_layout(name):
    checker.check_gradients(name, EXAMPLES[name])


def test_every_op_is_run_by_some_example():
    mesh, unseen = checker.MESHES[0], set(checker.op_classes())
    for example in EXAMPLES.values():
        arrays = list(map(np.zeros, example.shapes, next(checker.trials(example))))
        layouts = [mesh.layout(bx.S(0) if array.ndim else bx.B) for array in arrays]
        graph = checker.record(example.function, arrays, layouts)
        steps = bx.compile(graph, optimize=False)._compilation.compiled.program
        unseen -= {type(node.op) for node in (*graph.program, *steps)}
    assert not unseen, "give each of these an examples() method"


def test_checker_catches_a_rule_that_claims_too_much(monkeypatch):
    monkeypatch.setattr(checker, "SAMPLES", "all")

    class Overconfident(Sigmoid):
        def rule(self, x):
            return Rule([[0]], [[0]], linear=[Linear((0,))])

    example = Example(
        lambda x: apply(Overconfident(), x).sum(), [(5,)], ["float64"], lambda x: sum(1 / (1 + np.exp(-x)))
    )
    with pytest.raises(AssertionError, match="Not equal"):
        checker.check_values("overconfident", example)


def test_no_op_inherits_a_comparison_that_leaves_out_its_fields():
    """Equal ops on the same arguments are merged."""
    for op in checker.op_classes():
        assert "__eq__" in vars(op) or not getattr(op, "__dataclass_params__", None) or not op.__annotations__, op
