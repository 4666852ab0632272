import os
import subprocess
import sys

import numpy as np
import pytest

from tests.launch import ROOT, finish, turn

SCRIPT = """
import sys, boxing as bx, boxing.numpy as np
x = np.ones((200, 200))
print(sys.argv[1:], bx.world_size(), x.sum())
assert "fail" not in sys.argv or bx.rank() != 2, "only here"
x.max().item()
"""


def boxing_run(folder, *arguments):
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "boxing", "run"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}
    pipes["env"] = {**os.environ, "PYTHONPATH": str(ROOT)}
    with turn(3):
        return finish(
            subprocess.Popen([*command, *arguments], cwd=folder, start_new_session=True, **pipes), check=False
        )


@pytest.mark.core
def test_it_shows_rank_zero_and_explains(tmp_path):
    done = boxing_run(tmp_path, "-n", "3", "--explain", "--html", "plan.html", "script.py", "-n", "a b")
    assert done.returncode == 0, done.stderr
    first, *report = done.stdout.splitlines()
    assert first == f"['-n', 'a b'] 3 {np.ones((200, 200)).sum()}" and done.stdout.count("a b") == 1
    assert any("script.py:4" in line and "all_reduce" in line for line in report)
    assert "script.py" in (tmp_path / "plan.html").read_text()


def test_a_failure_on_one_rank_ends_the_job(tmp_path):
    done = boxing_run(tmp_path, "-n", "3", "script.py", "fail")
    assert done.returncode and "only here" in done.stderr


def test_a_missing_script_is_named(tmp_path):
    done = boxing_run(tmp_path, "other.py")
    assert done.returncode == 1 and "there is no file other.py" in done.stderr
