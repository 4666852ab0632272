import json
import subprocess
import sys

import pytest

import boxing as bx
from boxing.cli import main
from boxing.cli.notation import parse_bytes, parse_layout, parse_mesh
from tests.launch import MPIRUN, ROOT, is_open_mpi, mpirun

MODEL = """\
from tests.reports.models import bx, mlp, sums
print("loading")
graph = sums("abc")
plan = bx.compile(graph)
def broken():
    return 1 / 0
def misfit():
    bx.Graph().input("w", (4,), "int8", bx.Mesh(x=2).layout(bx.S(2)))
if __name__ == "__main__":
    raise SystemExit("the main block ran")
"""
RESHARD = "reshard --mesh dp=2,tp=4 --shape 1024,1024"


@pytest.fixture
def boxing(capsys, tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "typo.py").write_text("x = (")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)

    def boxing(command, status=0):
        try:
            ended = main(command.split())
        except SystemExit as stop:
            ended = stop.code
        output, errors = capsys.readouterr()
        assert ended == status, errors
        return output or errors.removeprefix("loading\n")

    return boxing


def test_explain_finds_a_graph_a_function_or_a_plan(boxing, tmp_path):
    assert boxing("explain model.py").startswith("Plan for x=3: 1 collective (3 before")
    assert boxing("explain model.py:plan --collective 1").startswith("#1 all_reduce over x")
    assert boxing("explain model.py:mlp --summary --html p.html").startswith("Plan for dp=2 x tp=2")
    assert "Plan for" in (tmp_path / "p.html").read_text()
    assert boxing("explain model.py --dot").startswith("digraph")


@pytest.mark.parametrize(
    ("options", "count"), [("", 1), ("--no-optimize", 3), ("--disable share,fuse", 3), ("--bucket-bytes 2KiB", 2)]
)
def test_explain_passes_on_the_compile_options(boxing, options, count):
    assert json.loads(boxing(f"explain model.py --json {options}"))["totals"]["collectives"] == count


def test_explain_predicts_for_the_topology_given(boxing):
    bx.Topology(network_latency=1, network_bandwidth=32768).save("t.json")
    report = json.loads(boxing("--json explain model.py:mlp --topology t.json --ranks-per-host 1"))
    assert report["totals"]["predicted_seconds"] == 2


def test_reshard_gives_the_route_and_its_cost(boxing):
    # Two groups scatter 2 MiB among 4 ranks; then four groups gather 1 MiB between 2.
    route = json.loads(boxing(f"{RESHARD} S0,P B,S1 --json"))["collectives"]
    assert [(c["kind"], c["bytes_received"]) for c in route] == [("reduce_scatter", 12 << 20), ("all_gather", 4 << 20)]
    assert "16.0 MiB received" in boxing(f"{RESHARD} S0,P B,S1")
    assert "keep a part" in boxing(f"{RESHARD} B,B tp=s1")
    assert "2 meshes" in boxing(f"{RESHARD} B,S0 S1 --to-mesh x=3")


def test_layouts_and_sizes_may_be_spelled_in_many_ways():
    mesh = bx.Mesh(dp=2, tp=4)
    for text in "S0,P", "s0,p", "S(0), P()", "(S0, P)", "tp=P(sum),dp=split(0)", "[S(0),partial_sum]":
        assert parse_layout(text, mesh) == mesh.layout(bx.S(0), bx.P())
    uneven = mesh.layout(bx.S(1, [3, 5]), bx.P("max"))
    assert parse_layout(str(uneven), mesh) == uneven
    assert list(map(parse_bytes, ["4096", "64KiB", "1.5GB", "2m", "1e3"])) == [4096, 65536, 1.5e9, 2 << 20, 1000]


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("", 2, "required: COMMAND"),
        ("explain model.py --bucket-bytes lots", 2, "not a size"),
        ("explain absent.py", 1, "can't read absent.py"),
        ("explain typo.py", 1, "SyntaxError"),
        ("explain model.py:other", 1, "it has graph, plan, broken, misfit"),
        ("explain model.py:broken", 1, "model.py:6: ZeroDivisionError"),
        ("explain model.py:misfit", 1, 'model.py:8: input "w" is (4,)'),
        ("explain model.py:sums", 1, "missing 1 required"),
        ("explain model.py:bx", 1, "not a bx.Graph"),
        ("explain model.py:plan --no-optimize", 1, "compiled already"),
        ("explain model.py --disable fuze", 1, "Did you mean fuse?"),
        ("explain model.py --memory-limit 1KiB", 1, "memory"),
        ("explain model.py --topology model.py", 1, "not JSON"),
        (f"{RESHARD} S0 B,B", 1, "one placement for each axis"),
        (f"{RESHARD} S0,Q B,B", 1, "'Q' is not a placement"),
        (f"{RESHARD} S0,S2 B,B", 1, "splits dim 2"),
        ("reshard --mesh dp=2,dp=2 --shape 4 B B", 1, "is not a mesh"),
        ("reshard --mesh dp=2 --shape 4,a B B", 1, "is not a shape"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(boxing, command, status, cause):
    (line,) = boxing(command, status).splitlines()
    assert line.startswith("boxing") and cause in line


def test_the_module_runs_as_a_command():
    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "boxing", *arguments], cwd=ROOT, capture_output=True, text=True)

    assert run("--version").stdout == f"boxing {bx.__version__}\n"
    alone = run("calibrate")
    assert alone.returncode == 1 and alone.stderr.startswith("boxing: calibrating needs 2 ranks")


def test_doctor_tells_the_right_launcher_from_one_whose_processes_run_alone(boxing, tmp_path):
    def statuses(launcher, status):
        checks = json.loads(boxing(f"doctor --json --launcher {launcher}", status))["checks"]
        return {check["check"]: check["status"] for check in checks}

    assert statuses(MPIRUN, 0).keys() == {"MPI library", "launcher", "match", "shared memory", "BLAS"}
    stranger = tmp_path / "mpirun"
    stranger.write_text('#!/bin/sh\n[ "$1" = -n ] || exit 0\nshift 2\n"$@" && "$@"\n')
    stranger.chmod(0o755)
    assert statuses(stranger, 1)["match"] == "problem"
    assert statuses(tmp_path / "absent", 1)["launcher"] == "problem"


def test_calibrate_writes_a_topology_for_the_hosts_that_it_finds(tmp_path):
    # MPICH can treat 3 ranks as a host of 2 and a host of 1.
    cliques = {"MPIR_CVAR_NUM_CLIQUES": 2, "MPIR_CVAR_CLIQUES_BY_BLOCK": 1}
    done = mpirun(3, "-m", "boxing", "calibrate", "--largest", "64KiB", "--json", cwd=tmp_path, env=cliques)
    topology = bx.Topology.load(tmp_path / "topology.json")
    assert json.loads(done.stdout)["latency"] == topology.latency != bx.Topology().latency
    assert {kind for kind, *_ in topology.timings} == {"all_reduce", "reduce_scatter", "all_gather", "all_to_all"}
    if not is_open_mpi():
        assert topology.ranks_per_host == 2 and topology.network_bandwidth != bx.Topology().network_bandwidth


def test_a_nested_split_is_read_as_plans_print_it():
    mesh = parse_mesh("self=2,tp=3")
    for layout in mesh.spec(("tp", "self")), mesh.spec(("self", "tp")):
        assert parse_layout(str(layout), mesh) == layout
