"""The heat equation on a plate, as a stencil in plain slices on a 2-D mesh of ranks.

    mpirun -n 4 python examples/heat.py --size 512 --steps 200

Nothing here mentions halos: the compiler finds that a step needs only the rows and columns along each shard's edge.
"""

import argparse
import math

import numpy as np

import boxing as bx
from boxing import S


def interior_after_step(u):
    """Works on NumPy arrays and on lazy tensors alike."""
    centre = u[1:-1, 1:-1]
    return centre + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def plate(x):
    """Cold but for a hot spot off the middle, at coordinates from 0 to 1."""
    return np.exp(-40 * ((x[:, None] - 0.45) ** 2 + (x - 0.55) ** 2))


def squarest_mesh(ranks):
    rows = max(count for count in range(1, math.isqrt(ranks) + 1) if ranks % count == 0)
    return bx.Mesh(rows=rows, columns=ranks // rows)


def compile_step(size, mesh):
    g = bx.Graph()
    u = g.variable("u", (size, size), "float64", mesh.layout(S(0), S(1)), init=plate(g.arange(size) / size))
    g.assign(u, u.at[1:-1, 1:-1].set(interior_after_step(u)))
    return bx.compile(g)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=256, help="points along each edge")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    if args.size < 3:
        parser.error("--size must be 3 or more, so that the plate has an interior")

    plan = compile_step(args.size, squarest_mesh(bx.world_size()))
    with plan.load() as step:
        for _ in range(args.steps):
            step.run()
        result = step.variables["u"].numpy()

    if bx.rank() == 0:
        expected = plate(np.arange(args.size) / args.size)
        for _ in range(args.steps):
            expected[1:-1, 1:-1] = interior_after_step(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-10)
        print(plan)
        print(f"After {args.steps} steps the peak is {result.max():.6f}, and the plate matches NumPy's.")


if __name__ == "__main__":
    main()
