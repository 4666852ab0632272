"""What one rank spends on lowering and verifying a boxing at 4,096 ranks. It needs no MPI."""

import subprocess
import sys
import time

import numpy as np

import boxing as bx
from benchmarks.compile_scaling import status_kib
from boxing import B, P, S
from boxing.passes.lowering import lower

RANKS = 4096
CASES = {
    # name: source, target, the seconds allowed
    "halo": (S(0), S(0), 2),
    "gather rows": (S(0), B, 2),
    "gather columns": (S(1), B, 2),
    "gather uneven columns": (S(1, [1, 0, 3, 0, 2, 1, 0, 1] * (RANKS // 8)), B, 2),
    "all-reduce": (P(), B, 2),
    "all-reduce of maxima": (P("max"), B, 2),
    "reduce-scatter": (P(), S(0), 2),
    "all-to-all": (S(0), S(1), 10),
}


def lower_once(name, per_host):
    """The seconds that it takes, and the MB that it adds to the process's peak."""
    source, target, _ = CASES[name]
    mesh, graph = bx.Mesh(x=RANKS), bx.Graph()
    x = graph.input("x", (4 * RANKS, RANKS), "float32", mesh.layout(source))
    graph.output("y", np.roll(x, 1, 0) + x + np.roll(x, -1, 0) if name == "halo" else x, mesh.layout(target))
    compiled = bx.compile(graph).request.compiled
    hosts = [range(first, first + per_host) for first in range(0, RANKS, per_host)]
    before, start = status_kib("VmRSS"), time.process_time()
    lower(compiled, hosts, [RANKS // 2])
    return time.process_time() - start, (status_kib("VmHWM") - before) / 1000


def main():
    for name, (_, _, allowed) in CASES.items():
        figures = []
        for per_host in 1, 8:
            code = f"from benchmarks.load_scaling import lower_once; print(*lower_once({name!r}, {per_host}))"
            seconds, megabytes = map(float, subprocess.check_output([sys.executable, "-c", code]).split())
            figures.append(f"{per_host} a host {seconds:.2f} s, {megabytes:.0f} MB")
        print(f"  {name} (at most {allowed} s{', 200 MB' if allowed == 2 else ''}): {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
