"""k-means on a .npy file of points, of which each rank reads only its own rows.

    mpirun -n 4 python examples/kmeans.py points.npy --clusters 8

An iteration makes one collective, in which the sums, the counts and the inertia travel together.
"""

import argparse
from pathlib import Path

import numpy as np

import boxing as bx
from boxing import S


def compile_iteration(points, clusters, ranks):
    """One step of Lloyd's algorithm, in float64."""
    mesh = bx.Mesh(rows=ranks)
    g = bx.Graph()
    x = g.input("points", points.shape, points.dtype, mesh.layout(S(0))).astype(float)
    centres = g.variable("centres", (clusters, points.shape[1]), float, mesh.layout())

    # Measuring from the middle keeps the distances accurate for points far from the origin.
    middle = centres.mean(axis=0)
    offsets, spokes = x - middle, centres - middle
    nearest = ((spokes**2).sum(axis=1) - offsets @ (2 * spokes).T).argmin(axis=1)
    members = (nearest[:, None] == np.arange(clusters)).astype(float)
    errors = x - centres[nearest]

    # Collectives fuse when they share a dtype, so the counts are floats too. A cluster with no points stays put.
    counts = members.sum(axis=0)
    g.assign(centres, centres + members.T @ errors / np.maximum(counts, 1)[:, None])
    g.output("inertia", (errors**2).sum(), mesh.layout())
    return bx.compile(g)


def kmeans(points, start, iterations=100, tolerance=1e-6):
    """The centres that `start` leads to, and the sum of squared distances before their last move."""
    with compile_iteration(points, len(start), bx.world_size()).load() as step:
        step.bind(points=points)
        step.variables["centres"] = np.asarray(start, float)
        inertia = np.inf
        for _ in range(iterations):
            previous, inertia = inertia, float(step()["inertia"])
            if not previous - inertia > tolerance * inertia:
                break
        return step.variables["centres"].numpy(), inertia


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("points", help="a .npy file with one point in each row")
    parser.add_argument("--clusters", type=int, default=8)
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="chooses the points that the centres start from")
    parser.add_argument("--save", type=Path, help="a .npy file for the centres")
    args = parser.parse_args()
    if args.iterations < 1 or args.seed < 0:
        parser.error("--iterations must be 1 or more, and --seed 0 or more")
    if args.save and not args.save.parent.is_dir():
        parser.error(f"can't save {args.save}: there is no folder {args.save.parent}")
    try:
        points = np.lib.format.open_memmap(args.points, mode="r")
    except (OSError, ValueError) as refusal:
        parser.error(f"can't read {args.points} as a .npy file: {refusal}. Give one that np.save wrote.")
    if points.ndim != 2 or points.dtype.kind not in "fiub" or not 1 <= args.clusters <= len(points):
        parser.error(f"{args.clusters} clusters need that many rows of real numbers, not {points.dtype}{points.shape}")

    chosen = np.random.default_rng(args.seed).choice(len(points), args.clusters, replace=False)
    centres, inertia = kmeans(points, points[chosen], args.iterations)
    if not np.isfinite(inertia):
        parser.error(f"{args.points} holds NaN or infinity. Drop or fill those rows.")
    if bx.rank() == 0:
        print(f"inertia {inertia:.6g}\n{centres}")
        if args.save:
            np.save(args.save, centres)


if __name__ == "__main__":
    main()
