"""Principal components of the rows of a .npy file, each rank reading only its own rows.

mpirun -n 3 python examples/pca.py FILE.npy
"""

import argparse
import sys

import numpy as np

import boxing as bx


def statistics_graph(data, mesh):
    graph = bx.Graph()
    rows = len(data)
    x = graph.input("x", data.shape, data.dtype, mesh.layout(rows=bx.S(0))).astype("float64")
    # Sums about one of the rows are accurate however large the mean is, and need not wait for it.
    origin = data[0].astype("float64")
    shifted = x - origin
    offset = shifted.mean(axis=0)
    scatter = shifted.T @ shifted - rows * np.outer(offset, offset)
    graph.output("mean", origin + offset, mesh.layout())
    graph.output("range", x.max(axis=0) - x.min(axis=0), mesh.layout())
    graph.output("covariance", scatter / (rows - 1), mesh.layout())
    return graph


def stop(message):
    """Every rank finds the same fault; one of them says so."""
    sys.exit(f"pca.py: {message}" if bx.rank() == 0 else 1)


def open_table(path):
    try:
        data = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        stop(f"can't map {path} ({error}). Give a file of numbers written by np.save.")
    if data.ndim != 2 or len(data) < 2 or not data.shape[1] or data.dtype.kind not in "biuf":
        stop(f"{path} holds {data.dtype} of shape {data.shape}. Give a 2-D array of real numbers, of 2 rows or more.")
    return data


def report(found, count):
    variances, vectors = np.linalg.eigh(found["covariance"])
    with np.printoptions(precision=3, suppress=True, threshold=8, linewidth=120):
        print(f"mean   {found['mean']}\nrange  {found['range']}")
        for number, index in enumerate(np.argsort(-variances)[:count], 1):
            vector = vectors[:, index]
            vector = vector * np.sign(vector[np.abs(vector).argmax()])
            share = variances[index] / variances.sum() if variances.any() else 0
            print(f"component {number}: variance {variances[index]:.6g} ({share:.1%})  {vector}")


def check(found, data):
    data = data.astype("float64")
    expected = {"mean": data.mean(0), "range": np.ptp(data, 0), "covariance": np.atleast_2d(np.cov(data.T))}
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-9, atol=1e-9 * np.abs(value).max(), err_msg=name)
    print("The means, ranges and covariance match NumPy's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a 2-D array saved by np.save, one sample a row")
    parser.add_argument("--components", type=int, default=3, help="how many to print (default 3)")
    parser.add_argument("--check", action="store_true", help="compare with NumPy on the whole file")
    arguments = parser.parse_args()

    data = open_table(arguments.file)
    graph = statistics_graph(data, bx.Mesh(rows=bx.world_size()))
    plan = bx.compile(graph)
    with plan.load() as run:
        found = {name: array.numpy() for name, array in run(x=data).items()}
    if not np.isfinite(found["covariance"]).all():
        columns = np.flatnonzero(~np.isfinite(found["covariance"].diagonal())).tolist()
        stop(f"columns {columns} of {arguments.file} hold NaN or infinity. Drop or fill those values.")
    if bx.rank() == 0:
        print(f"As written:\n{bx.compile(graph, optimize=False)}\n\nOptimised:\n{plan}\n")
        report(found, arguments.components)
        if arguments.check:
            check(found, data)


if __name__ == "__main__":
    main()
