"""Every Python example in the README and the docs runs. The blocks of one page share their names."""

import re
import subprocess
import sys

import pytest

from tests.launch import ROOT, mpirun

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n)?^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    return [code for skipped, code in BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_on_the_page_run(page, tmp_path):
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page)))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_on_the_page_lead_to_files(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_program_prints_what_the_readme_shows(tmp_path):
    readme = PAGES[0].read_text()
    (tmp_path / "mlp.py").write_text(BLOCK.findall(readme)[2][1])
    assert f"```text\n{mpirun(4, tmp_path / 'mlp.py').stdout}```" in readme


def test_readme_opens_with_the_demo():
    assert (ROOT / "examples/plate.py").read_text().endswith(BLOCK.search(PAGES[0].read_text())[2])
