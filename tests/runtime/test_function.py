"""Plans that borrow the memory of their inputs and results."""

import gc
import time
import weakref

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.frontend.functions import load_function, team_for
from tests.runtime.support import assert_holds, identity_graph, mesh_of

MESH = mesh_of(x=3)
ROWS, COLUMNS, WHOLE = MESH.layout(S(0)), MESH.layout(S(1)), MESH.layout(B)
SMALL, LARGE = np.arange(10.0).reshape(2, 5), np.arange(301.0 * 200).reshape(301, 200)


def function_of(compute, transport, *inputs, donate=False):
    g = bx.Graph()
    tensors = [g.input(f"x{-at}", x.shape, x.dtype, layout, donate) for at, (x, layout) in enumerate(inputs)]
    for at, result in enumerate(compute(*tensors)):
        g.output(f"y{-at}", result)
    return load_function(bx.compile(g), team_for(None, transport), transport, 60)


def addresses(shards):
    return {rank: buffer.ctypes.data for rank, buffer in shards.buffers.items()}


def test_functions_that_share_the_arenas_give_numpys_values_in_any_order(transport):
    def mixed(x, scale):
        return x.to(COLUMNS) * scale, x.sum(0).to(WHOLE), x[1:] - x[:-1] + np.arange(x.shape[1]), x, x.to(WHOLE)

    for x in SMALL, LARGE:
        first = function_of(mixed, transport, (x, ROWS), (np.array(0.0), WHOLE))
        back = function_of(lambda x: [(x + 1).to(ROWS)], transport, (x, COLUMNS))
        value, held = x, []
        for step in range(6):
            time.sleep(0.01 * (bx.rank() == step % 3))
            results = first.call([value, np.array(step % 2 + 1.0)])
            scaled = x * (step % 2 + 1)
            held += zip(results, [scaled, x.sum(0), x[1:] - x[:-1] + np.arange(x.shape[1]), x, x])
            (value,), x = back.call(results[:1]), scaled + 1
        for shards, expected in held:
            assert_holds(bx.Array(shards), expected)


def test_every_collective_can_read_and_write_borrowed_buffers(transport):
    grid = mesh_of(x=2, y=3)
    layouts = [grid.layout(P(), P()), grid.layout(S(0), P()), grid.layout(S(1), S(0)), grid.layout(B, B), ROWS]
    for source in layouts:
        for target in layouts[1:]:
            plan = bx.compile(identity_graph(LARGE.shape, float, source, target))
            function = load_function(plan, team_for(None, transport), transport)
            for x in LARGE, -LARGE:
                (moved,) = function.call([bx.from_root(x, source).storage])
                np.testing.assert_array_equal(bx.Array(moved).numpy(), x)
            function.close()


def test_a_donated_input_hands_its_buffer_to_the_result(transport):
    def update(x):
        return [x.at[7].set(-1.0)]

    (value,) = function_of(lambda x: [x * 2], transport, (LARGE, ROWS)).call([LARGE])
    function, before = function_of(update, transport, (LARGE, ROWS), donate=True), addresses(value)
    (value,) = function.call([value])
    assert addresses(value) == before
    assert_holds(bx.Array(value), np.where(np.arange(301)[:, None] == 7, -1, 2 * LARGE))
    given = LARGE.copy()
    function.call([given])
    np.testing.assert_array_equal(given, LARGE)


def test_a_buffer_is_reused_only_after_its_last_view_has_died(transport):
    function = function_of(lambda x: [x + 1], transport, (LARGE, WHOLE))
    corners = [buffer[3:, 1] for buffer in function.call([LARGE])[0].buffers.values()]
    value, seen = LARGE, set()
    for _ in range(80):
        (value,) = function.call([value])
        seen.update(addresses(value).values())
    assert_holds(bx.Array(value), LARGE + 80)
    assert len(seen) == 2 * len(value.buffers)
    assert all((corner == LARGE[3:, 1] + 1).all() for corner in corners)


def test_a_function_keeps_no_input_alive(transport):
    function, given = function_of(lambda x: [x + 1], transport, (LARGE, ROWS)), LARGE.copy()
    function.call([given])
    gone = weakref.ref(given)
    del given
    assert gone() is None


def test_the_users_own_arrays_may_change_and_come_and_go_between_calls(transport):
    function = function_of(lambda x: [(x + 1).to(COLUMNS)], transport, (LARGE, ROWS))
    kept = LARGE.copy()
    for step in range(6):
        kept += step
        # Freed memory comes back at the same address, with the calls that were bound to it.
        for x in kept, LARGE * step:
            assert_holds(bx.Array(function.call([x])[0]), x + 1)
        gone = weakref.ref(x)
        del x
        assert gone() is None


def test_ranks_may_close_and_drop_functions_at_different_times(transport):
    functions = [function_of(lambda x, n=n: [x.sum().to(WHOLE) + n], transport, (SMALL, ROWS)) for n in range(4)]
    large = function_of(lambda x: [x.to(COLUMNS).sum()], transport, (np.empty((1500, 1500)), ROWS))
    if bx.rank() == 1:
        large.close()
        del functions[2:]
        gc.collect()
    functions[1] = function_of(lambda x: [x.max().to(WHOLE)], transport, (SMALL, ROWS))
    for function, expected in zip(functions, [45.0, 9.0]):
        assert_holds(bx.Array(function.call([SMALL])[0]), np.array(expected))


def test_a_failed_run_names_its_line_and_leaves_the_function_usable():
    for transport in "simulate", "auto":
        function = function_of(lambda x: [np.log(x)], transport, (SMALL, bx.Mesh(x=1).layout()))
        with np.errstate(all="raise"), pytest.raises(FloatingPointError) as caught:
            function.call([SMALL])
        assert "test_function.py" in caught.value.__notes__[0]
        assert_holds(bx.Array(function.call([SMALL + 1])[0]), np.log(SMALL + 1))


def test_wrong_inputs_and_a_closed_function_are_refused():
    function = function_of(lambda x: [x], "simulate", (SMALL, ROWS))
    for inputs, message in ([], "takes 1 input"), ([LARGE], "301"), ([bx.from_root(SMALL, WHOLE).storage], "takes"):
        with pytest.raises(bx.BoxingError, match=message):
            function.call(inputs)
    function.close()
    with pytest.raises(bx.BoxingError, match="closed"):
        function.call([SMALL])
