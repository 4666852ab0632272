"""Predicted against measured communication time, after `boxing calibrate`.

    python -m benchmarks predictions

Calibration runs first, as a job of its own. A second job then profiles plans that take a freshly written tensor
through one collective, and read the result. Calibration used 2 of the 6 sizes, and other shapes but for the
smallest. The error of a case is |predicted - measured| / measured, and the target is a median of at most 30%.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.frame import MPICH, RANKS
from benchmarks.frame.report import duration, verdict

KIB = (256, 640, 2048, 6144, 24576, 65536)
ROW = 256
ROUNDS = 3
TARGET = 0.3


def time_one(kind, kib, topology, transport):
    import boxing as bx

    mesh = bx.Mesh(x=RANKS)
    before, after = {
        "all_reduce": (bx.P(), bx.B),
        "reduce_scatter": (bx.P(), bx.S(0)),
        "all_gather": (bx.S(0), bx.B),
        "all_to_all": (bx.S(0), bx.S(1)),
    }[kind]
    g, shape = bx.Graph(), (kib * 256 // ROW, ROW)
    g.output("y", g.input("x", shape, "float32", mesh.layout(before)), mesh.layout(after))
    with bx.compile(g, topology=topology).load(transport=transport) as exe:
        x = bx.from_local(np.ones_like(exe.inputs["x"]), mesh.layout(before), shape)
        exe(x=x)
        profile = exe.profile(runs=min(max(32768 // kib, 3), 40), x=x)
    # Nothing but the collective runs, so the whole run is communication.
    return sum(step.predicted for step in profile.steps if step.collective), profile.seconds


def compare(path, transport):
    import boxing as bx

    cases = [(kind, kib) for kind in ("all_reduce", "reduce_scatter", "all_gather", "all_to_all") for kib in KIB]
    rounds = [[time_one(*case, bx.Topology.load(path), transport) for case in cases] for _ in range(ROUNDS)]
    if bx.rank() != 0:
        return
    print(f"transport={transport}\n{'case':28} {'predicted':>10} {'measured':>10} {'error':>6}")
    errors = []
    for (kind, kib), (predicted, measured) in zip(cases, np.median(rounds, axis=0)):
        errors.append(abs(predicted / measured - 1))
        name = f"{kind}-{kib}KiB"
        print(f"{name:28} {duration(predicted):>10} {duration(measured):>10} {predicted / measured - 1:+6.0%}")
    print(f"median error {median(errors):.0%}, worst {max(errors):.0%}   {verdict('<=', TARGET, median(errors))}")


def launch(*arguments):
    subprocess.run([*MPICH.command(), "-m", *arguments], env=MPICH.process_variables(), check=True, timeout=300)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compare(*sys.argv[1:])
    else:
        for transport in "auto", "mpi":
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "topology.json"
                launch("boxing", "calibrate", "--output", path, "--transport", transport)
                launch("benchmarks.predictions", path, transport)
