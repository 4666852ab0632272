"""`boxing explain` on whole scripts, which it runs in one process."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import boxing as bx
from boxing.cli import main
from tests.launch import ROOT

PLATE, JITTED, GRAPH = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "README.md").read_text())[:3]
SUMS = """\
import sys
import numpy as np
import boxing as bx

def total(length):
    mesh, g = bx.Mesh(x=bx.world_size()), bx.Graph()
    g.output("y", g.input("x", (length,), "int8", mesh.layout(bx.S(0))), mesh.layout())
    return bx.compile(g, optimize=True)

def main():
    for length in map(int, sys.argv[1:]):
        exe = total(abs(length)).load(transport="mpi")
        for _ in range(3):
            exe(x=np.zeros(length, "int8"))

print("top level")
if __name__ == "__main__":
    sys.exit(main())
"""


@pytest.fixture
def explain(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def explain(source, options="", status=0):
        (tmp_path / "script.py").write_text(source)
        assert main(["explain", "script.py", *options.split()]) == status
        assert bx.world_size() == 1
        return capsys.readouterr()

    return explain


def test_a_lazy_script_gets_its_arguments_and_the_ranks_given(explain, tmp_path):
    text = explain(PLATE.replace("1e-3", "2e-2"), "-n 3 out.npy").out
    assert re.search(r"(?m)^script.py:9 .* exchange of halos", text) and "Plan for x=3" in text
    assert np.load(tmp_path / "out.npy").shape == (1000, 1000)


def test_a_jitted_function_is_explained_with_its_calls_counted(explain):
    # Each of 50 steps all-reduces 8 gradients and the loss: 2N(n-1) bytes.
    assert re.search(r"(?m)^script.py:7 .* 50 +35.2 KiB +all_reduce", explain(JITTED, "-n 6 --summary").out)
    assert json.loads(explain(JITTED, "--json -n 3").out)["totals"]["bytes_received"] == 2 * 72 * 2
    assert json.loads(explain(JITTED, "--json --no-optimize").out)["totals"]["collectives"] == 2


def test_a_jitted_function_needs_no_data(explain):
    source = "import boxing as bx\nbx.jit(lambda x: x.sum()).plan(bx.abstract((10**12,), 'int64', None))"
    assert explain(source, "-n 512").out.startswith("Plan for x=512: 1 collective")


def test_a_graph_that_is_loaded_and_run_needs_no_mpi(tmp_path):
    (tmp_path / "mlp.py").write_text(GRAPH + "import sys\nassert 'mpi4py.MPI' not in sys.modules\n")
    command = [sys.executable, "-m", "boxing", "explain", str(tmp_path / "mlp.py"), "-n", "2"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.startswith("Plan for dp=2 x tp=2: 1 collective") and "mlp.py:10" in done.stdout
    assert "\nTrue\n" in done.stderr and "mesh has 4 ranks, whatever -n is" in done.stderr


def test_the_main_block_runs_once_and_the_plan_that_sends_most_is_shown(explain):
    out, errors = explain(SUMS, "-n 3 30 300 60 --summary")
    assert errors == "top level\n" and "9 runs, 3 plans compiled" in out and "Plan 2 follows" in out
    assert "Plan for x=3: 1 collective (1 before optimising), 600 B received" in out
    assert "(not optimised), 120 B received" in explain(SUMS, "-n 3 30 300 60 --plan 3 --no-optimize").out
    assert "makes 1 plan" in explain(SUMS, "30 --plan 2", 1).err


def test_a_long_script_is_stopped_and_says_so(explain):
    out, errors = explain(SUMS, "30 300 --runs 2")
    assert "stopped after 2 runs" in errors and "2 runs, 1 plan compiled" in out
    endless = "import boxing.numpy as np\nx = np.ones(10**5)\nwhile x.sum():\n    x = x * 1\n"
    assert "stopped after 20 runs" in explain(endless, "--runs 20").err


def test_a_plan_too_large_to_simulate_is_still_explained(explain):
    out, errors = explain(SUMS, f"-n 3 {3 << 40}")
    assert "6.0 TiB received" in out and "can't be simulated further" in errors


def test_a_script_that_fails_late_has_its_plans_shown_and_then_its_error(explain):
    out, errors = explain(SUMS, "-n 3 -- -30", 1)
    assert "60 B received" in out and "script.py:14: ValueError: negative dimensions" in errors


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("x = 1", "", "makes no graph and runs no plan"),
        ("import boxing as bx\na, b = bx.Graph(), bx.Graph()", "", "has 2 graphs and compiles none"),
        (SUMS, "-n 0", "Give 1 rank or more"),
        (JITTED, "--implicit error", "nothing asked for"),
        (JITTED, "--memory-limit 1KiB", "memory"),
    ],
    ids=["nothing", "two graphs", "no ranks", "implicit", "memory"],
)
def test_what_cannot_be_explained_is_an_error(explain, source, options, cause):
    assert cause in explain(source, options, 1).err
