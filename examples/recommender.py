"""Train a click model whose two embedding tables are split by rows, on made-up users with Zipf-distributed tastes.

mpirun -n 3 python examples/recommender.py
"""

import argparse

import numpy as np

import boxing as bx
from boxing.sparse import Bags

FEATURES = {"watched": (20_000, 12, "mean"), "tags": (500, 3, "sum")}
"""For each table: its rows, the mean length of a bag, and how a bag is pooled."""
WIDTH, HIDDEN, RATE = 16, 32, 2.0


class Clicks:
    """Batches in which a click follows from a hidden liking for each id. Every rank draws the same ones."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.liking = {name: self.rng.normal(size=rows) for name, (rows, _, _) in FEATURES.items()}

    def batch(self, size):
        batch, appeal = {}, np.zeros(size)
        for name, (rows, length, _) in FEATURES.items():
            lengths = self.rng.poisson(length, size)
            ids = (self.rng.zipf(1.2, lengths.sum()) - 1) % rows
            batch[name] = Bags(lengths, ids)
            appeal += np.bincount(np.repeat(np.arange(size), lengths), self.liking[name][ids], size) / length**0.5
        return batch | {"clicked": (appeal + self.rng.logistic(0, 0.2, size) > 0).astype("float32")}


def training_graph(mesh, size, sizes):
    graph, by_batch, rng = bx.Graph(), mesh.layout(bx.S(0)), np.random.default_rng(1)

    def weight(name, shape, spread, layout):
        return graph.variable(name, shape, "float32", layout, init=rng.normal(0, spread, shape))

    weights, pooled = [], []
    for name, (rows, length, mode) in FEATURES.items():
        bags = graph.jagged_input(name, size, "int64", by_batch, capacity=2 * length * (size // mesh.size + 16))
        weights.append(weight(f"{name}.table", (rows, WIDTH), 0.05, mesh.layout(bx.S(0, sizes=sizes[name]))))
        pooled.append(bx.embedding_bag(weights[-1], bags, mode))
    hidden = weight("hidden", (WIDTH * len(FEATURES), HIDDEN), 0.2, mesh.layout())
    last = weight("last", (HIDDEN,), 0.2, mesh.layout())
    weights += [hidden, last]

    clicked = graph.input("clicked", (size,), "float32", by_batch)
    score = np.tanh(np.concatenate(pooled, axis=1) @ hidden) @ last
    loss = (np.logaddexp(0, score) - clicked * score).mean()
    for variable, gradient, rate in zip(weights, bx.grad(loss, weights), [RATE] * len(FEATURES) + [RATE / 10] * 2):
        graph.assign(variable, variable - rate * gradient)
    graph.output("loss", loss, mesh.layout())
    graph.output("accuracy", ((score > 0) == (clicked > 0)).astype("float32").mean(), mesh.layout())
    return graph


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--even", action="store_true", help="split the tables evenly, not by how often ids occur")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.batch) < 1:
        parser.error("--steps and --batch must be 1 or more")

    mesh, clicks = bx.Mesh(world=bx.world_size()), Clicks()
    say = print if bx.rank() == 0 else lambda *_: None
    sample, sizes = clicks.batch(10_000), {}
    for name, (rows, _, _) in FEATURES.items():
        histogram = np.bincount(sample[name].values, minlength=rows)
        sizes[name] = bx.sparse.balanced_sizes(np.ones(rows) if arguments.even else histogram, mesh.size)
        shares = [f"{part.sum() / histogram.sum():.0%}" for part in np.split(histogram, np.cumsum(sizes[name])[:-1])]
        say(f"{name}: the ranks hold {sizes[name]} rows, and serve {', '.join(shares)} of the look-ups")

    plan = bx.compile(training_graph(mesh, arguments.batch, sizes))
    say(plan)
    with plan.load() as train:
        for step in range(1, arguments.steps + 1):
            out = train(**clicks.batch(arguments.batch))
            if step in (1, arguments.steps) or step % 50 == 0:
                say(f"step {step:4}  loss {float(out['loss']):.4f}  accuracy {float(out['accuracy']):.3f}")


if __name__ == "__main__":
    main()
