import os
import pickle
from unittest import mock

import numpy as np
import pytest

import boxing as bx
from boxing import disk_cache
from boxing.passes import cached
from tests.launch import mpirun

X = np.random.default_rng(0).normal(size=(300, 301))
ROWS = bx.Mesh(x=3).layout(bx.S(0))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BOXING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cached, "WORTH_SECONDS", 0)
    return tmp_path / "cache"


def compiles(function=np.abs, scale=0.5, **options):
    """Whether the passes ran. The result is checked either way."""
    g = bx.Graph()
    x = g.input("x", X.shape, X.dtype, ROWS)
    g.output("y", function(x[1:] - x[:-1]) * scale)
    with mock.patch.object(cached, "run_passes", wraps=cached.run_passes) as passes:
        plan = bx.compile(g, **options)
    np.testing.assert_array_equal(plan.simulate(x=X)["y"].numpy(), np.abs(X[1:] - X[:-1]) * scale)
    assert "test_disk_cache.py" in plan.explain()
    return passes.called


def test_a_plan_is_found_again_only_for_the_same_program_and_options(folder):
    assert [compiles(), compiles(), compiles(scale=0.25), compiles(optimize=False)] == [True, False, True, True]
    with mock.patch.object(disk_cache, "_versions", return_value="other"):
        assert compiles()


def test_a_plan_that_is_read_back_has_numpys_own_dtypes(folder):
    def plan():
        g = bx.Graph()
        g.output("y", g.input("x", X.shape, X.dtype, ROWS) * 2)
        return bx.compile(g)

    assert all(plan().simulate(x=X)["y"].dtype is X.dtype for _ in range(2))


@pytest.mark.parametrize("layout", [ROWS, ROWS.mesh.auto()], ids=str)
def test_a_plan_that_is_read_back_runs_lazy_inits_and_explains_itself_alike(folder, layout):
    def plan():
        g = bx.Graph()
        w = g.variable("w", X.shape, X.dtype, layout, init=g.constant(X) * 2)
        g.output("y", w[1:] - w[:-1])
        return bx.compile(g)

    first = plan()
    with mock.patch.object(cached, "run_passes", side_effect=AssertionError):
        second, third = plan(), plan()
    np.testing.assert_array_equal(second.simulate()["y"].numpy(), 2 * X[1:] - 2 * X[:-1])
    assert first.explain() == second.explain() == pickle.loads(pickle.dumps(third)).explain()


def test_a_users_callable_never_goes_to_disk(folder):
    def mapped(x):
        return bx.local_map(abs_of, x, in_layouts=ROWS, out=(x.shape, x.dtype, ROWS))

    assert compiles(mapped) and compiles(mapped)


def abs_of(shard):
    return np.abs(shard)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_damage_costs_only_time(folder, damage):
    compiles()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_folder_that_is_off_unusable_or_open_to_others_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    monkeypatch.chdir(tmp_path)
    for name in "off", tmp_path / "file" / "cache", tmp_path / "open":
        monkeypatch.setenv("BOXING_CACHE", str(name))
        assert compiles() and compiles()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "open"]


def test_the_least_recently_used_entries_go(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        disk_cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.boxing", (age, age))
    disk_cache.read("a")
    disk_cache.write("d", bytes(1000))
    assert [key for key in "abcd" if disk_cache.read(key)] == ["a", "c", "d"]


SCRIPT = """
import os, sys, numpy as np, boxing as bx
from benchmarks.programs import load
os.environ["BOXING_CACHE"] = sys.argv[1 + bx.rank()]
assert (load("fdtd", "boxing.numpy").run(600, 20).numpy() == load("fdtd").run(600, 20)).all()
"""


def test_ranks_write_one_cache_at_once_and_agree_with_different_ones(tmp_path):
    mpirun(3, "-c", SCRIPT, *[tmp_path / "shared"] * 3)
    assert list((tmp_path / "shared").iterdir())
    mpirun(3, "-c", SCRIPT, tmp_path / "shared", "off", tmp_path / "new")
