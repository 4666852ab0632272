"""The page in real JupyterLab, which `make test-long` installs."""

import json
import os
import secrets
import subprocess
import sys
import time

import pytest

from tests.launch import ROOT

pytestmark = pytest.mark.long

CELL = """\
import numpy as np
import boxing as bx
mesh, g = bx.Mesh(dp=2, tp=2), bx.Graph()
x = g.input("x", (64, 128), "float32", mesh.layout(dp=bx.S(0)))
for at in range(8):
    x = np.tanh(x @ g.input(f"w{at}", (128, 128), "float32", mesh.layout(tp=bx.S(0))))
g.output("y", x)
bx.compile(g)"""
OFFLINE = ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """The address of a server of this test's own, and its token."""
    pytest.importorskip("jupyterlab", reason="JupyterLab is not installed")
    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    cell = {"cell_type": "code", "id": "a", "source": CELL, "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
    (folder / "plan.ipynb").write_text(json.dumps(notebook))
    env = os.environ | {f"JUPYTER_{kind}_DIR": str(folder / kind) for kind in ("CONFIG", "DATA", "RUNTIME")}
    env |= {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(folder / "ipython")}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options, *OFFLINE], cwd=folder, env=env) as server:
        try:
            record, deadline = folder / "RUNTIME" / f"jpserver-{server.pid}.json", time.monotonic() + 180
            while not (record.exists() and record.read_text().endswith("}")):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.2)
            yield json.loads(record.read_text())["url"], token
        finally:
            server.terminate()


@pytest.mark.parametrize("width", [1280, 1024])
def test_a_cell_that_ends_in_a_plan_shows_a_page_that_works(browser, lab, tmp_path, width):
    (address, token), page = lab, browser.new_page(viewport={"width": width, "height": 1100})
    page.set_default_timeout(180_000)
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.goto(f"{address}lab/workspaces/w{width}/tree/plan.ipynb?token={token}")
    page.get_by_text("| Idle").wait_for()
    page.click(".jp-Notebook .cm-content")
    page.keyboard.press("Control+Enter")
    frame = page.frame_locator('iframe[title="Plan"]')
    line = frame.locator("#lines tr.pick").first
    line.click()
    assert line.inner_text().split()[0].startswith("In[") and line.inner_text().split()[0].endswith("]:6")
    assert "x = np.tanh(x @" in frame.locator("#details").inner_text()
    # The notebook has shortcuts of its own, and D twice deletes a cell.
    for key in "d", "d", "Escape":
        page.keyboard.press(key)
    assert frame.locator("#lines tr:focus").count() == 1 and page.locator(".jp-Cell").count() == 1
    page.screenshot(path=tmp_path / "notebook.png")
    page.close()
