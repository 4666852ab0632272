"""Logistic regression on an svmlight file, with its rows split across the ranks and never made dense.

mpirun -n 3 python examples/logistic_regression.py FILE.svm
"""

import argparse
import bz2
import gzip
import json
import math
import sys
from pathlib import Path

import numpy as np

import boxing as bx

try:
    from scipy.optimize import Bounds, minimize
    from scipy.sparse import csr_array
except ModuleNotFoundError:
    sys.exit('This example needs the [sparse] extra: run pip install ".[sparse]" in the boxing checkout.')

MAX_FEATURES = 2**24


def read_sample(line):
    """The label and the features of a line such as `+1 qid:7 3:0.5 12:2`."""
    label, *pairs = line.split()
    features = {}
    for pair in pairs:
        index, colon, value = pair.partition(":")
        if index == "qid":
            continue
        if not (colon and index.isdecimal() and int(index) < MAX_FEATURES):
            raise ValueError(f"{pair[:40]!r} is not INDEX:VALUE, with an index from 0 to {MAX_FEATURES - 1}")
        if int(index) in features:
            raise ValueError(f"feature {index} is given twice")
        features[int(index)] = read_number(value, f"feature {index}")
    return read_number(label, "the label"), features


def read_number(text, what):
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{what} is {text[:40]!r}, which is not a finite number such as -1.5")


def read_svmlight(path):
    """The matrix and the labels. Features count from 1, unless the file has a feature 0."""
    labels, offsets, columns, values = [], [0], [], []
    opener = {".gz": gzip.open, ".bz2": bz2.open}.get(Path(path).suffix, open)
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if line := line.partition("#")[0].strip():
                try:
                    label, features = read_sample(line)
                except ValueError as error:
                    remedy = "Write UTF-8 text with a sample on each line, as in: 1 3:0.5 12:2"
                    raise ValueError(f"{path}, line {number}: {error}. {remedy}") from None
                labels.append(label)
                columns += features
                values += features.values()
                offsets.append(len(values))
    if not columns:
        raise ValueError(f"{path} has no features. Give a file with a sample on each line, as in: 1 3:0.5 12:2")
    # A label with no features is a sample too, so a line that counts the samples would pass for one.
    if offsets[1] == 0 and labels.count(labels[0]) == 1 and len(set(labels)) > 2:
        raise ValueError(f"{path} starts with a bare {labels[0]:g}, which no other line has as its label. Remove it.")
    columns = np.array(columns) - (min(columns) > 0)
    return csr_array((values, columns, offsets), (len(labels), columns.max() + 1)), np.array(labels)


def declare(graph, matrix, rows):
    starts_and_stops = (rows.slices(matrix.shape, rank)[0] for rank in rows.mesh.ranks)
    capacity = max(matrix.indptr[part.stop] - matrix.indptr[part.start] for part in starts_and_stops)
    return graph.csr_input("x", matrix.shape, matrix.dtype, rows, capacity=capacity)


def statistics_plan(matrix, rows, ddof):
    graph = bx.Graph()
    mean, stddev = bx.mean_stddev(declare(graph, matrix, rows), ddof)
    graph.output("mean", mean, rows.mesh.layout())
    graph.output("stddev", stddev, rows.mesh.layout())
    return bx.compile(graph)


def loss_plan(matrix, rows, scores):
    """The summed loss and its gradient. Two classes have one score, and more have one each."""
    graph, everywhere = bx.Graph(), rows.mesh.layout()
    x = declare(graph, matrix, rows)
    y = graph.input("y", (x.shape[0], scores), "float64", rows)
    w = graph.input("w", (x.shape[1], scores), "float64", everywhere)
    b = graph.input("b", (scores,), "float64", everywhere)
    z = x @ w + b
    if scores == 1:
        normaliser = np.logaddexp(0, z)
    else:
        top = z.max(axis=1, keepdims=True)
        normaliser = top + np.log(np.exp(z - top).sum(axis=1, keepdims=True))
    residual = np.exp(z - normaliser) - y
    graph.output("loss", normaliser.sum() - (y * z).sum(), everywhere)
    graph.output("dw", x.T @ residual, everywhere)
    graph.output("db", residual.sum(axis=0), everywhere)
    return bx.compile(graph)


def fit(
    matrix, labels, mesh, *, c=1.0, l1_ratio=0.0, standardize=True, intercept=True, ddof=1, steps=1000, transport="auto"
):
    """Minimise c * loss + the penalty on the standardised weights. Every rank runs the same L-BFGS."""
    classes, width, rows = np.unique(labels), matrix.shape[1], mesh.layout(bx.S(0))
    if not 2 <= len(classes) <= max(len(labels) // 2, 2):
        raise ValueError(f"there are {len(classes)} different labels. Give two classes or more, with several samples.")
    y = (labels[:, None] == classes[len(classes) == 2 :]).astype("float64")
    scores, plans = y.shape[1], {}
    centre, scale = np.zeros(width), np.ones((width, 1))
    if standardize:
        plans["Standardising"] = statistics_plan(matrix, rows, ddof)
        with plans["Standardising"].load(transport=transport) as statistics:
            mean, stddev = (array.numpy().astype("float64") for array in statistics(x=matrix).values())
        centre = mean * intercept
        scale = np.divide(1, stddev, out=np.zeros(width), where=stddev > 0)[:, None]

    # Under an L1 penalty a weight is the difference of two that are not negative, which L-BFGS-B can keep so.
    signs = np.array([1, -1] if l1_ratio else [1])[:, None, None]

    def unpack(point):
        """Standardising the weights instead of the data keeps the data sparse."""
        standard = (signs * point[scores:].reshape(len(signs), width, scores)).sum(axis=0)
        return standard, standard * scale, point[:scores] - centre @ (standard * scale)

    def objective(point):
        standard, w, b = unpack(point)
        loss, dw, db = (array.numpy() for array in evaluate(w=w, b=b).values())
        penalty = (l1_ratio * point[scores:].sum() + (1 - l1_ratio) * (standard**2).sum() / 2) / c
        slope = (dw - np.outer(centre, db)) * scale + (1 - l1_ratio) * standard / c
        gradient = np.concatenate([db * intercept, (signs * slope + l1_ratio / c).ravel()])
        return (loss + penalty) / len(y), gradient / len(y)

    start = np.zeros(scores + len(signs) * width * scores)
    bounds = Bounds(np.where(np.arange(len(start)) < scores, -np.inf, 0)) if l1_ratio else None
    plans["Each evaluation"] = loss_plan(matrix, rows, scores)
    with plans["Each evaluation"].load(transport=transport) as evaluate:
        evaluate.bind(x=matrix, y=y)
        options = {"gtol": 1e-8, "ftol": 1e-14, "maxiter": steps}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    _, w, b = unpack(found.x)
    return {"classes": classes, "coef": w.T, "intercept": b}, found, plans


def predict(model, matrix):
    z = matrix @ model["coef"].T + model["intercept"]
    return model["classes"][z.argmax(axis=1) if z.shape[1] > 1 else (z[:, 0] > 0).astype(int)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a sample on each line: LABEL INDEX:VALUE INDEX:VALUE ...")
    parser.add_argument("-C", type=float, default=1.0, help="the inverse of the penalty's strength (default 1)")
    parser.add_argument("--l1-ratio", type=float, default=0.0, help="from 0 for L2 (the default) to 1 for L1")
    parser.add_argument("--ddof", type=int, default=1, choices=(0, 1), help="1 as cuML (default), 0 as StandardScaler")
    parser.add_argument("--steps", type=int, default=1000, help="the most L-BFGS iterations (default 1000)")
    parser.add_argument("--no-standardize", dest="standardize", action="store_false")
    parser.add_argument("--no-intercept", dest="intercept", action="store_false")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the classes, coef and intercept as JSON")
    arguments = parser.parse_args()
    if not (arguments.C > 0 and 0 <= arguments.l1_ratio <= 1 and arguments.steps > 0):
        parser.error("-C and --steps must be above 0, and --l1-ratio from 0 to 1")

    try:
        matrix, labels = read_svmlight(arguments.file)
        options = {name: getattr(arguments, name) for name in ("l1_ratio", "standardize", "intercept", "ddof", "steps")}
        model, found, plans = fit(matrix, labels, bx.Mesh(rows=bx.world_size()), c=arguments.C, **options)
        if bx.rank() == 0:
            report(matrix, labels, model, found, plans)
            if arguments.save:
                arguments.save.write_text(json.dumps({name: value.tolist() for name, value in model.items()}))
    except (OSError, EOFError, ValueError) as error:
        # Every rank finds the same fault; one of them says so.
        sys.exit(f"logistic_regression.py: {error}" if bx.rank() == 0 else 1)


def report(matrix, labels, model, found, plans):
    for title, plan in plans.items():
        print(f"{title}:\n{plan}\n")
    print(f"{len(labels)} samples, {matrix.shape[1]} features, {matrix.nnz} stored values")
    print(f"classes {model['classes']}")
    print(f"{'Converged' if found.success else 'NOT converged'} after {found.nfev} evaluations")
    print(f"accuracy {np.mean(predict(model, matrix) == labels):.4f}")
    with np.printoptions(precision=6, suppress=True, threshold=100, linewidth=120):
        print(f"intercept {model['intercept']}\ncoef {model['coef']}")


if __name__ == "__main__":
    main()
