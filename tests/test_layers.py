"""Imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["errors", "rehearsal", "gc_pause"],
    ["wording", "files", "disk_cache"],
    ["layouts"],
    ["ir"],
    ["recording"],
    ["ops"],
    ["sparse"],
    ["graph", "nn", "autodiff", "extend"],
    ["schedule"],
    ["cost"],
    ["backends"],
    ["passes", "runtime"],
    ["reports"],
    ["plan"],
    ["compiler"],
    ["frontend"],
    ["training", "numpy"],
    ["cli"],
    ["__main__", "__init__"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imports():
    """(file, the part of the package that it is in, a module that it imports)."""
    for folder in ("boxing", "passes", "runtime"):
        for path in (ROOT / folder).rglob("*.py"):
            relative = path.relative_to(ROOT).with_suffix("")
            part = relative.parts[1] if folder == "boxing" else folder
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from ((relative, part, alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    assert not node.level, f"{relative} has a relative import"
                    yield from ((relative, part, f"{node.module}.{alias.name}") for alias in node.names)


def test_each_part_imports_only_from_lower_layers():
    upward = []
    for path, part, module in imports():
        package, imported, *_ = [*module.split("."), "__init__"]
        if package == "boxing" and imported not in (part, "__version__"):
            upward += [f"{path} imports {module}"] * (LEVEL.get(imported, len(LAYERS)) >= LEVEL[part])
    # A plan's methods lead to the front end, which in turn compiles plans. They import it when they are called.
    assert [line for line in upward if not line.startswith("boxing/plan imports boxing.frontend.")] == []


def test_only_the_runtime_imports_mpi4py():
    assert {part for _, part, module in imports() if module.startswith("mpi4py")} == {"runtime"}


def test_compiling_and_simulating_load_no_mpi_and_no_extras():
    script = (
        "import sys, numpy as np, boxing as bx\n"
        "g = bx.Graph()\n"
        "g.output('y', g.input('x', (4,), 'float32', bx.Mesh(x=2).layout(bx.S(0))).sum())\n"
        "plan = bx.compile(g)\n"
        "assert float(plan.simulate(x=np.ones(4, 'float32'))['y']) == 4 and str(plan)\n"
        "print([name for name in ('mpi4py.MPI', 'numba', 'scipy', 'h5py', 'zarr') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True, timeout=60).strip() == "[]"
