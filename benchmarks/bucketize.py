"""block_bucketize_sparse_features beside FBGEMM's CPU operator, on uniformly drawn int64 ids."""

import numpy as np

from benchmarks.frame import ALONE, PEER_ALONE, Benchmark, Contestant, Trial

ROWS = 2_560_000


class Batch:
    """The operator's arguments, and two sets of ids that take turns in `indices`."""

    def __init__(self, ids, features, batch, buckets, boundaries):
        rng = np.random.default_rng(0)
        self.buckets, self.uneven = buckets, boundaries != "even"
        self.lengths = rng.multinomial(ids, np.full(features * batch, 1 / (features * batch)))
        self.draws = rng.integers(0, ROWS, (2, ids))
        self.indices = self.draws[0].copy()
        self.block_sizes = np.full(features, ROWS // buckets)
        power = 3 if boundaries == "skewed" else 1
        self.edges = ROWS * np.arange(buckets + 1) ** power // buckets**power

    def arguments(self, convert):
        return {
            "lengths": convert(self.lengths),
            "indices": convert(self.indices),
            "bucketize_pos": False,
            "sequence": False,
            "block_sizes": convert(self.block_sizes),
            "my_size": self.buckets,
            # A list of arrays, as FBGEMM takes it, though boxing is quicker with one 2-D array.
            "block_bucketize_pos": [convert(self.edges.copy()) for _ in self.block_sizes] if self.uneven else None,
        }

    def trial(self, bucketize):
        def run(i):
            self.indices[...] = self.draws[i % 2]
            return [np.asarray(output) for output in bucketize()[:2]]

        def check():
            new_lengths, new_indices = run(1)
            bucket = np.searchsorted(self.edges, self.indices, "right") - 1
            keys = bucket * len(self.lengths) + np.repeat(np.arange(len(self.lengths)), self.lengths)
            order = np.argsort(keys, kind="stable")
            np.testing.assert_array_equal(new_lengths, np.bincount(keys, minlength=self.buckets * len(self.lengths)))
            np.testing.assert_array_equal(new_indices, (self.indices - self.edges[bucket])[order])

        return Trial(lambda i: [output.max() for output in run(i)], check)


def with_boxing(**case):
    from boxing.sparse import block_bucketize_sparse_features

    batch = Batch(**case)
    arguments = batch.arguments(np.asarray)
    return batch.trial(lambda: block_bucketize_sparse_features(**arguments))


def with_fbgemm(**case):
    import fbgemm_gpu  # noqa: F401 (registers the operator)
    import torch

    batch = Batch(**case)
    arguments = batch.arguments(torch.from_numpy)
    return batch.trial(lambda: torch.ops.fbgemm.block_bucketize_sparse_features.default(**arguments))


SHAPES = {
    "300k": {"ids": 300_000, "features": 2048, "batch": 1, "buckets": 16},
    "300k-short": {"ids": 300_000, "features": 2048, "batch": 32, "buckets": 16},
    "2.5M": {"ids": 2_500_000, "features": 26, "batch": 4096, "buckets": 4},
}

BENCHMARKS = [
    Benchmark(
        "bucketize",
        "300,000 ids of 2,048 features (long or short bags) to 16 buckets; 2.5 million of 26 to 4",
        {
            f"{name}-{boundaries}": shape | {"boundaries": boundaries}
            for name, shape in SHAPES.items()
            for boundaries in ("even", "equally-spaced", "skewed")
        },
        [Contestant("boxing", with_boxing, (ALONE,)), Contestant("fbgemm", with_fbgemm, (PEER_ALONE,))],
        targets={"fbgemm": 2},
    )
]
