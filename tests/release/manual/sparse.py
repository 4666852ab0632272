import numpy as np
import boxing as bx
from boxing import S

mesh = bx.Mesh(x=3)
rows, everywhere = mesh.layout(S(0)), mesh.layout()
TABLE = np.arange(20.0).reshape(10, 2)

g = bx.Graph()
bags = g.jagged_input("bags", 4, "int64", rows, capacity=8)  # 4 bags, and at most 8 ids on a rank
table = g.variable("table", (10, 2), "float64", mesh.layout(S(0, sizes=[1, 2, 7])), init=TABLE)
pooled = bx.embedding_bag(table, bags, mode="mean")
bx.optim.AdamW(lr=0.1).step(g, [table], bx.grad((pooled**2).sum(), [table]))
g.output("pooled", pooled)

plan = bx.compile(g)
assert [c.kind for c in plan.collectives] == ["all_to_all", "reduce_scatter", "all_gather"]
exe = plan.load(transport="simulate")  # under mpirun -n 3, just .load()
out = exe(bags=[[9, 0, 0], [], [2], [0, 1]])
assert out["pooled"].numpy().tolist() == [[6, 7], [0, 0], [4, 5], [1, 2]]
assert (exe.variables["table"].numpy()[3:9] == TABLE[3:9]).all()  # not looked up, so not touched

ids = np.random.default_rng(0).zipf(1.2, 10_000) % 1000
by_load = mesh.layout(S(0, sizes=bx.sparse.balanced_sizes(np.bincount(ids, minlength=1000), mesh.size)))

from scipy.sparse import csr_array

X = csr_array([[10.0, 20.0], [0, 0], [0, 0], [0, 0]])

g = bx.Graph()
x = g.csr_input("x", X.shape, "float64", rows, capacity=2)
mean, stddev = bx.mean_stddev(x, ddof=1)
g.output("stddev", stddev)
g.output("product", x.T @ (x @ g.input("w", (2,), "float64", everywhere)), everywhere)

out = bx.compile(g).simulate(x=X, w=np.ones(2))
assert out["stddev"].numpy().tolist() == [5, 10]
assert out["product"].numpy().tolist() == [300, 600]

try:
    exe(bags=[[1] * 9, [], [], []])
except bx.BoxingError as error:
    assert "capacity=9 or more" in str(error)

found = bx.sparse.block_bucketize_sparse_features(
    lengths=[2, 1], indices=[7, 1, 5], bucketize_pos=False, sequence=True, block_sizes=[5], my_size=2
)
assert found.new_lengths.tolist() == [1, 0, 1, 1]
assert found.new_indices.tolist() == [1, 2, 0]
