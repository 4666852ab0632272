"""Loading, the safe call, the loop with no copies, and variables."""

import copy
import gc

import numpy as np
import pytest

import boxing as bx
from boxing import B, P, S
from boxing.errors import LimitError
from tests.runtime.support import addends, assert_holds, identity_graph, mesh_of

MESH = mesh_of(x=3)
ROWS, WHOLE = MESH.layout(S(0)), MESH.layout(B)
X = np.arange(10.0).reshape(5, 2)


def adder(transport, donate=False, **options):
    g = bx.Graph()
    a, b = g.input("a", X.shape, X.dtype, ROWS, donate=donate), g.input("b", X.shape, X.dtype, ROWS)
    g.output("y", a + 2 * b, WHOLE)
    return bx.compile(g).load(transport=transport, **options)


def counter(init=None, layout=ROWS, step=1):
    g = bx.Graph()
    v = g.variable("v", X.shape, X.dtype, layout, init=init(g) if callable(init) else init)
    g.assign(v, v + step)
    g.output("old", v, WHOLE)
    return bx.compile(g)


def address(array):
    return array.ctypes.data


def test_later_runs_never_change_a_result_that_is_held(transport):
    exe = adder(transport)
    whole, corner = exe(a=X, b=X)["y"], exe(a=X, b=-X)["y"].local
    copied = copy.copy(exe(a=X, b=2 * X)["y"])
    corner = None if corner is None else corner[1:, 1]
    for i in range(5):
        assert_holds(exe(a=X + i, b=0 * X)["y"], X + i)
    assert_holds(whole, 3 * X)
    assert_holds(copied, 5 * X)
    assert corner is None or (corner == -X[1:, 1]).all()


def test_results_that_are_dropped_give_their_memory_to_later_ones(transport):
    exe, addresses, other = adder(transport), set(), []
    for _ in range(8):
        y = exe(a=X, b=X)["y"]
        addresses |= {address(shard) for shard in y.shards.values()}
        other.append(np.empty_like(X))
    assert len(addresses) == 2 * len(y.shards)


def test_a_result_can_be_reshaped_or_frozen_without_harm_to_later_ones(transport):
    exe = adder(transport)
    for shard in exe(a=X, b=X)["y"].shards.values():
        shard.flags.writeable = False
    shard = None
    assert_holds(exe(a=X, b=-X)["y"], -X)


def test_a_bound_input_serves_the_calls_that_omit_it(transport):
    for donate in False, True:
        exe, a = adder(transport, donate), X.copy()
        exe.bind(a=a)
        a[...] = -1
        for _ in range(2):
            assert_holds(exe(b=X)["y"], 3 * X)
            assert_holds(exe(b=X)["y"], 3 * X)
            assert_holds(exe(a=0 * X, b=X)["y"], 2 * X)


def test_a_refused_call_changes_nothing(transport):
    exe = adder(transport)
    exe(a=X, b=X)
    refusals = [
        ({"b": X[:4]}, ValueError, r'input "b".* must be \(5, 2\), but is \(4, 2\)'),
        ({"b": X.astype("f4")}, TypeError, 'input "b".* must be float64, but is float32'),
        ({"b": np.ma.masked_less(X, 3)}, TypeError, "masked array"),
        ({"b": object()}, TypeError, "Pass a NumPy array"),
        ({"b": X, "bb": X}, KeyError, 'no input "bb". Did you mean "b"'),
    ]
    if bx.rank() in MESH.ranks:
        columns = bx.from_shards(dict(enumerate(np.array_split(X, 3, 1))), MESH.layout(S(1)), X.shape)
        refusals += [({}, KeyError, 'no value was given for input "b"'), ({"b": columns}, ValueError, "bx.reshard")]
    for others, kind, message in refusals:
        with pytest.raises(kind, match=f"(?s)test_executable.py:.*{message}") as caught:
            exe(a=-X, **others)
        assert isinstance(caught.value, bx.BoxingError)
    exe.run()
    assert exe.outputs["y"] is None or (exe.outputs["y"] == 3 * X).all()


def test_a_pending_input_refuses_a_bare_array(transport):
    exe = bx.compile(identity_graph((2,), float, MESH.layout(P()), WHOLE)).load(transport=transport)
    with pytest.raises(bx.BoxingError, match="the value or this rank's addend"):
        exe(x=np.ones(2))


def test_python_numbers_take_the_inputs_dtype_if_they_fit(transport):
    g = bx.Graph()
    g.output("y", g.input("rate", (), "float32", WHOLE) * g.input("n", (), "uint8", WHOLE))
    exe = bx.compile(g).load(transport=transport)
    assert exe(rate=0.5, n=6)["y"].numpy() == 3
    assert exe(rate=2, n=True)["y"].numpy() == 2
    for n in 1.5, 256, -1:
        with pytest.raises(TypeError, match='input "n"'):
            exe(rate=1.0, n=n)


def test_inputs_may_lie_in_the_executables_own_memory(transport):
    g = bx.Graph()
    g.output("y", g.input("a", (2,), int, WHOLE) - g.input("b", (2,), int, WHOLE))
    exe = bx.compile(g).load(transport=transport)
    exe(a=np.array([5, 7]), b=np.array([1, 1]))
    assert exe(a=exe.inputs["b"], b=exe.inputs["a"])["y"].numpy().tolist() == [-4, -6]


def test_views_keep_their_address_and_contents_and_outlive_close(transport):
    exe = adder(transport)
    a, y = exe.inputs["a"], exe.outputs["y"]
    exe(a=X, b=X)
    exe.run()
    if bx.rank() not in MESH.ranks:
        assert a is None and y is None
        return
    assert address(exe.inputs["a"]) == address(a) and a.flags.writeable and not y.flags.writeable
    exe.inputs["b"] += 1
    with pytest.raises(bx.BoxingError, match="Write into the view"):
        exe.inputs["a"] = X
    with pytest.raises(KeyError, match='no output "z"'):
        exe.outputs["z"]
    exe.close()
    del exe
    gc.collect()
    np.testing.assert_array_equal(a, X[ROWS.slices(X.shape, bx.rank())])
    np.testing.assert_array_equal(y, 3 * X)


def test_a_closed_executable_says_so(transport):
    with counter(0).load(transport=transport) as exe:
        exe.run()
    exe.close()
    for use in exe.run, exe, exe.bind, lambda: exe.outputs["old"], lambda: exe.variables["v"]:
        with pytest.raises(bx.BoxingError, match="closed"):
            use()


def test_variables_start_from_a_scalar_an_array_or_a_lazy_tensor(transport):
    def lazy(g):
        return g.variable("w", X.shape, X.dtype, MESH.layout(S(1)), init=X) * 2

    for init, start in (3, np.full_like(X, 3)), (X, X), (lazy, 2 * X):
        for layout in ROWS, WHOLE, MESH.layout(P()):
            exe = counter(init, layout).load(transport=transport)
            exe.run()
            assert_holds(exe()["old"], start + 1)
            np.testing.assert_array_equal(exe.variables["v"].numpy(), start + 2)


def test_variables_are_set_and_read_by_copy(transport):
    exe, given = counter().load(transport=transport), X.copy()
    for use in exe.run, exe, lambda: exe.variables["v"]:
        with pytest.raises(bx.BoxingError, match='variable "v" has no value'):
            use()
    exe.variables["v"] = given
    given[...] = 0
    before = exe.variables["v"]
    exe.run()
    assert_holds(before, X)
    assert_holds(exe.variables["v"], X + 1)
    assert list(exe.variables) == ["v"]
    with pytest.raises(KeyError, match="is a variable"):
        exe(v=X)


def test_setting_copies_that_differ_is_refused_on_every_rank(transport):
    exe = counter(X, WHOLE).load(transport=transport)
    with pytest.raises(ValueError, match='variable "v" is B along x, but its value on rank 2 differs'):
        exe.variables["v"] = addends([X + 1, X + 1, X], WHOLE)
    assert_holds(exe.variables["v"], X)


def test_debug_finds_broadcast_inputs_that_differ(transport):
    exe = bx.compile(identity_graph(X.shape, X.dtype, WHOLE, ROWS)).load(transport=transport, debug=True)
    assert_holds(exe(x=X)["y"], X)
    with pytest.raises(ValueError, match='input "x" is B along x, but its value on ranks 1, 2 differs'):
        exe(x=addends([X, -X, -X], WHOLE))


def test_shared_variables_are_one_memory_and_are_not_initialised_again(transport):
    first = counter(X).load(transport=transport)
    first.run()
    for init in 0, lambda g: g.variable("w", X.shape, X.dtype, ROWS, init=X) * 2:
        second = counter(init, step=10).load(transport=transport, share=first)
        second.run()
    first.run()
    first.close()
    assert_holds(second()["old"], X + 22)
    with pytest.raises(bx.BoxingError, match=r'variable "v" is .* here, but .* share='):
        counter(0, WHOLE).load(transport=transport, share=second)


def test_a_variable_set_through_one_executable_lets_the_other_run(transport):
    first = counter().load(transport=transport)
    second = counter().load(transport=transport, share=first)
    first.variables["v"] = X
    assert_holds(second()["old"], X)


def test_a_check_raises_after_the_run_and_leaves_the_executable_usable(transport):
    def verdict(shard):
        if (shard < 0).any():
            raise IndexError("negative")

    g = bx.Graph()
    x = g.input("x", X.shape, X.dtype, WHOLE)
    g.tape.check(x, verdict)
    g.output("y", x, ROWS)
    exe = bx.compile(g).load(transport=transport)
    if bx.rank() in MESH.ranks:
        with pytest.raises(IndexError, match="negative"):
            exe(x=-X)
    assert list(exe(x=X)) == list(exe.outputs) == ["y"]


def test_a_run_that_fails_part_way_names_the_line_and_refuses_more_runs():
    g = bx.Graph()
    g.output("y", np.log(g.input("x", X.shape, X.dtype, ROWS)))
    exe = bx.compile(g).load(transport="simulate")
    with np.errstate(all="raise"), pytest.raises(FloatingPointError) as caught:
        exe(x=X)
    assert "test_executable.py" in caught.value.__notes__[0]
    with pytest.raises(bx.BoxingError, match="failed part-way"):
        exe(x=X + 1)


def test_simulate_takes_variables_by_name_in_place_of_their_init():
    assert_holds(counter(1).simulate()["old"], np.ones_like(X))
    assert_holds(counter(lambda g: g.variable("w", (), float, WHOLE, init=1) * 2).simulate(v=X)["old"], X)
    with pytest.raises(KeyError, match='no input or variable "u"'):
        counter(1).simulate(u=X)


def test_a_plan_of_one_rank_runs_without_a_launcher():
    g = bx.Graph()
    g.output("y", g.input("x", X.shape, X.dtype, bx.Mesh(x=1).layout(S(0))).sum())
    for transport in "auto", "shared", "mpi":
        assert float(bx.compile(g).load(transport=transport)(x=X)["y"]) == 45
    assert (bx.rank(), bx.world_size()) == (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs 3 ranks, but the communicator has 1. Launch with mpirun -n 3"),
        ({"transport": "nccl"}, "no transport 'nccl'"),
        ({"timeout": 0}, "timeout=0"),
        ({"timeout": "60"}, "timeout='60'"),
        ({"timeout": float("nan")}, "timeout=nan"),
        ({"share": counter(0)}, "share= is a Plan"),
    ],
)
def test_load_refuses_what_cannot_work(options, message):
    with pytest.raises(bx.BoxingError, match=message):
        counter(0).load(**options)


def test_a_plan_too_large_for_memory_is_refused_with_the_figures(transport):
    g = bx.Graph()
    g.output("y", g.variable("v", (2**22, 2**22), "float32", ROWS, init=0).sum())
    with pytest.raises(LimitError, match=r"needs at least \d\d\.\d TiB of memory, but .* is available"):
        bx.compile(g).load(transport=transport)


def test_a_simulation_of_too_many_ranks_is_refused():
    layout = bx.Mesh(x=5000).layout(S(0))
    with pytest.raises(LimitError, match="5,000 ranks"):
        bx.compile(identity_graph((8,), float, layout, layout)).simulate(x=np.ones(8))


LARGE = np.arange(300.0 * 400).reshape(300, 400)


def large_step(transport):
    g = bx.Graph()
    x = g.input("x", LARGE.shape, float, ROWS)
    g.output("y", np.sqrt(x * x) + 1)
    g.output("total", (x * 2).sum(0), WHOLE)
    return bx.compile(g).load(transport=transport)


def test_a_result_passed_to_another_plan_is_not_copied(transport):
    seen = []

    def noted(x):
        seen.append(address(x))
        return -x

    g, options = bx.Graph(), {"in_layouts": ROWS, "out": (LARGE.shape, float, ROWS)}
    g.output("y", y := bx.local_map(noted, g.input("x", LARGE.shape, float, ROWS), **options))
    g.output("z", bx.local_map(noted, y, **options))
    x = large_step(transport)(x=LARGE)["y"]
    y = bx.compile(g).load(transport=transport)(x=x)["y"]
    assert sorted(seen) == sorted(address(shard) for array in (x, y) for shard in array.shards.values())
    assert_holds(y, -LARGE - 1)


def test_the_views_show_the_last_call_whatever_became_of_its_arrays(transport):
    for spoil in "nothing", "input", "output", "run":
        exe = large_step(transport)
        x = exe(x=exe(x=LARGE)["y"])["y"]
        out = exe(x=x)
        assert_holds(out["total"], (2 * LARGE + 4).sum(0))
        for shard in {"input": x, "output": out["y"]}[spoil].shards.values() if "put" in spoil else ():
            shard[...] = -1
        if spoil == "run":
            exe.run()
        if (mine := exe.slices("x")) is not None:
            np.testing.assert_array_equal(exe.inputs["x"], LARGE[mine] + 2)
            np.testing.assert_array_equal(exe.outputs["y"], LARGE[mine] + 3)
        view = exe.outputs["y"]
        assert_holds(exe(x=0 * LARGE)["y"], np.ones_like(LARGE))
        assert view is None or (view == 1).all()
