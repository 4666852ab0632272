"""Two threads never get each other's results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import boxing as bx


@pytest.mark.parametrize("transport", ["simulate", "auto"])
def test_a_second_thread_is_refused_during_a_run_and_welcome_after_it(transport):
    whole, g = bx.Mesh(x=1).layout(), bx.Graph()
    intrusions, errors = [], []

    def doubled(x):
        errors.extend(other.submit(intrusion).exception() for intrusion in intrusions)
        return 2 * x

    x = g.input("x", (3,), float, whole) + g.variable("v", (), float, whole, init=0)
    g.output("y", bx.local_map(doubled, x, in_layouts=whole, out=((3,), float, whole)))
    plan, zeros = bx.compile(g), np.zeros(3)
    exe = plan.load(transport=transport)
    twin = plan.load(transport=transport, share=exe)
    intrusions += [exe.run, twin.run, lambda: exe(x=zeros), lambda: exe.bind(x=zeros)]
    intrusions += [lambda: exe.variables["v"], lambda: exe.variables.update(v=np.array(5.0))]
    with ThreadPoolExecutor(1) as other:
        assert exe(x=np.ones(3))["y"].numpy().tolist() == [2, 2, 2]
        assert [isinstance(error, bx.BoxingError) and "another thread" in str(error) for error in errors] == [True] * 6
        intrusions.clear()
        assert other.submit(exe, x=np.full(3, 4.0)).result()["y"].numpy().tolist() == [8, 8, 8]
