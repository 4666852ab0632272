"""What stencil code costs for each op: to record on a known trace, and to compile and load."""

import time
from statistics import median

import numpy as np

import boxing as bx

ROUNDS, SWEEPS, OPS = 9, 100, 5
"""A sweep has three sums, a product and a write. Its five slices are not counted, but their time is."""


def sweeps(u):
    for _ in range(SWEEPS):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def record():
    u = bx.asarray(np.ones((200, 200)))
    start = time.perf_counter()
    sweeps(u)
    seconds = time.perf_counter() - start
    bx.compute(u)
    return seconds


def compile_and_load(rows):
    g = bx.Graph()
    g.output("u", sweeps(g.input("u", (rows, 700), "float64", bx.Mesh(x=2).layout(bx.S(0)))))
    start = time.perf_counter()
    with bx.compile(g).load(transport="simulate"):
        return time.perf_counter() - start


def main():
    with bx.use(bx.Mesh(x=2), transport="simulate"):
        recorded = sorted(1e6 * record() / SWEEPS / OPS for _ in range(ROUNDS + 1))[:-1]
    compiled = sorted(1e3 * compile_and_load(700 + rows) / SWEEPS / OPS for rows in range(3))
    for title, figures, limit in ("us to record an op", recorded, 6), ("ms to compile and load one", compiled, 0.3):
        print(f"  {title}: {median(figures):.2f} ({figures[0]:.2f} to {figures[-1]:.2f}), at most {limit}")


if __name__ == "__main__":
    main()
