"""What commit 35d3ec1 promised: its manual's examples, and files that it wrote. Never edit this folder."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import boxing as bx
from tests.launch import mpirun
from tests.release import model

HERE = Path(__file__).parent
PAGES = [page for page in sorted((HERE / "manual").glob("*.py")) if page.name != "mlp.py"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_released_manuals_examples_run(page, tmp_path):
    done = subprocess.run([sys.executable, page], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_the_released_readmes_program_is_right_on_four_ranks():
    lines = mpirun(4, HERE / "manual/mlp.py").stdout.splitlines()
    assert "1 collective" in lines[0]
    assert lines[-1] == "True"


def test_the_released_page_on_running_works_on_three_ranks():
    assert float(mpirun(3, HERE / "manual/running.py").stdout.split()[0]) == np.arange(40).sum()


@pytest.mark.parametrize(("ranks", "zero"), [(1, 0), (2, 3), (3, 1)])
def test_training_resumes_from_a_released_checkpoint(ranks, zero):
    exe = model.load(ranks, zero)
    bx.load_checkpoint(HERE / "stored/adamw.safetensors", exe)
    np.testing.assert_allclose(exe.variables["w"].numpy(), model.trained(model.STORED_STEPS), rtol=1e-7)
    exe(x=model.X)
    np.testing.assert_allclose(exe.variables["w"].numpy(), model.trained(model.STORED_STEPS + 1), rtol=1e-7)


def test_a_released_topology_file_opens_whole():
    assert bx.Topology.load(HERE / "stored/topology.json") == bx.Topology(
        ranks_per_host=3,
        latency=3e-6,
        bandwidth=7e9,
        network_latency=4e-5,
        network_bandwidth=2e9,
        copy_bandwidth=11e9,
        flops=5e10,
        timings=[("all_reduce", 4096, 5e-6), ("all_gather", 1048576, 2e-4)],
    )


def fields(value, path=""):
    if isinstance(value, dict):
        return {field for key, each in value.items() for field in fields(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for each in value for field in fields(each, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


def test_plan_json_keeps_its_version_and_every_released_field():
    released, now = json.loads((HERE / "stored/plan.json").read_text()), json.loads(model.megatron().to_json())
    assert now["version"] == released["version"] == 1
    assert fields(released) <= fields(now)
