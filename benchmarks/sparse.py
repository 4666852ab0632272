"""A sharded look-up of Zipf-distributed ids, and how time and memory grow with the stored values."""

import tracemalloc

import numpy as np

from benchmarks.frame import MPICH, RANKS, Benchmark, Contestant, Trial, noise, place, require_close

ROWS, WIDTH, BAG = 200_000, 64, 50
COLUMNS, STORED_IN_A_ROW = 1000, 20


def zipf_ids(count, exponent, seed):
    """Id i has a weight of (i + 1) ** -exponent, as in a vocabulary that is sorted by frequency."""
    cumulative = np.cumsum(np.arange(1.0, ROWS + 1) ** -exponent)
    return cumulative.searchsorted(np.random.default_rng(seed).random(count) * cumulative[-1])


def as_matrix(values, columns, per_row, width):
    from scipy.sparse import csr_array

    return csr_array((values, columns, np.arange(0, len(values) + 1, per_row)), (len(values) // per_row, width))


def look_up(stored, exponent=1.0, balanced=True, train=False):
    """The plan and its trial. Two batches take turns."""
    import boxing as bx

    mesh, batch = bx.Mesh(x=RANKS), stored // BAG
    sample = np.bincount(zipf_ids(stored, exponent, seed=2), minlength=ROWS)
    sizes = bx.sparse.balanced_sizes(sample if balanced else np.ones(ROWS), RANKS)
    g = bx.Graph()
    ids = g.jagged_input("ids", batch, "int64", mesh.layout(bx.S(0)), capacity=stored // RANKS)
    table = g.variable("table", (ROWS, WIDTH), "float32", mesh.layout(bx.S(0, sizes=sizes)), noise((ROWS, WIDTH), 0))
    g.output("y", pooled := bx.embedding_bag(table, ids))
    if train:
        bx.optim.AdamW().step(g, [table], bx.grad((pooled * pooled).mean(), [table]))
    plan = bx.compile(g)
    exe = plan.load()
    batches = [bx.sparse.Bags(np.full(batch, BAG), zipf_ids(stored, exponent, seed)) for seed in (0, 1)]

    def check():
        expected = as_matrix(np.ones(stored, "float32"), batches[0].values, BAG, ROWS) @ exe.variables["table"].numpy()
        require_close(exe(ids=batches[0])["y"].numpy(), expected)

    served = np.mean(np.cumsum(sizes).searchsorted(batches[0].values, "right") == place()[0])
    facts = {} if train else {"most ids, %": 100 * served}
    return plan, Trial(lambda i: exe(ids=batches[i % 2])["y"].local.max(), check, exe.close, facts)


def statistics(stored):
    """`mean_stddev` and both products, of a matrix with unsorted and duplicate entries that each call is given anew."""
    import boxing as bx

    columns = np.random.default_rng(0).integers(0, COLUMNS, stored, "int32")
    matrices = [as_matrix(noise(stored, seed).astype("float64"), columns, STORED_IN_A_ROW, COLUMNS) for seed in (0, 1)]
    g, mesh = bx.Graph(), bx.Mesh(x=RANKS)
    x = g.csr_input("x", matrices[0].shape, "float64", mesh.layout(bx.S(0)), capacity=stored // RANKS)
    mean, stddev = bx.mean_stddev(x)
    g.output("y", np.stack([mean, stddev, x.T @ (x @ np.ones(COLUMNS)) / x.shape[0]]), mesh.layout())
    plan = bx.compile(g)
    exe = plan.load()

    def check():
        x = matrices[0]
        mean, squares = x.mean(0), x.multiply(x).mean(0)
        expected = [mean, np.sqrt(squares - mean**2), x.T @ x.sum(1) / x.shape[0]]
        require_close(exe(x=x)["y"].numpy(), expected, 1e-9)

    return plan, Trial(lambda i: exe(x=matrices[i % 2])["y"].local.max(), check, exe.close)


def with_split(**case):
    return look_up(400_000, **case)[1]


def working_bytes(plan, trial):
    """The plan's buffers, any table among them, and the most that a call allocates beside them."""
    trial.step(0)
    tracemalloc.start()
    trial.step(1)
    _, allocated = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return plan.peak_bytes + allocated


def at_full_size(build, stored, **options):
    (small, tenth), (plan, trial) = (build(count, **options) for count in (stored // 10, stored))
    before, after = working_bytes(small, tenth), working_bytes(plan, trial)
    tenth.close()
    trial.facts = {"MiB, tenth": before / 2**20, "MiB": after / 2**20, "memory ratio": after / before}
    return trial


def in_ten_tenths(build, stored, **options):
    _, tenth = build(stored // 10, **options)
    return Trial(lambda i: [tenth.step(i + turn) for turn in range(10)], tenth.check, tenth.close)


BENCHMARKS = [
    Benchmark(
        "sparse_look_up",
        "embedding_bag of 400,000 Zipf ids in 200,000 rows of 64, split by balanced_sizes (boxing) or evenly",
        {"zipf-0.8": {"exponent": 0.8}, "zipf-1.2": {"exponent": 1.2}},
        [
            Contestant("boxing", with_split, (MPICH,)),
            Contestant("even", with_split, (MPICH,), {"": {"balanced": False}}),
        ],
    ),
    Benchmark(
        "sparse_growth",
        "one call on all the stored values (boxing), and ten calls on a tenth of them: linear time is a ratio of 1",
        {
            "look_up-1M": {"build": look_up, "stored": 1_000_000},
            "adamw_step-1M": {"build": look_up, "stored": 1_000_000, "train": True},
            "statistics-4M": {"build": statistics, "stored": 4_000_000},
        },
        [Contestant("boxing", at_full_size, (MPICH,)), Contestant("ten-tenths", in_ten_tenths, (MPICH,))],
        targets={"ten-tenths": 1 / 1.3},
        limits={"memory ratio": 10.5},
    ),
]
