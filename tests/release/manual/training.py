import numpy as np
import boxing as bx
from boxing import B, S

mesh = bx.Mesh(dp=3)


def record(optimizer, method="step"):
    g = bx.Graph()
    x = g.input("x", (12, 8), "float32", mesh.layout(dp=S(0)))
    labels = g.input("labels", (12,), "int64", mesh.layout(dp=S(0)))
    w = optimizer.weight(g, "w", (8, 4), "float32", mesh.layout(dp=B), init=0)
    loss = bx.nn.cross_entropy(x @ w, labels)
    getattr(optimizer, method)(g, [w], bx.grad(loss, [w]))
    g.output("loss", loss)
    return g


X = np.random.default_rng(0).normal(size=(12, 8)).astype("float32")
batch = {"x": X, "labels": X[:, :4].argmax(1)}

g = record(bx.optim.AdamW(lr=0.1, clip_norm=1.0, zero=2, axes="dp"))
exe = bx.compile(g).load(transport="simulate")  # under mpirun -n 3, just .load()
losses = [float(exe(**batch)["loss"]) for _ in range(20)]
assert losses[-1] < losses[0] / 2

optimizer = bx.optim.SGD(0.1, momentum=0.9, accumulating=True)
last = bx.compile(record(optimizer)).load(transport="simulate")
earlier = bx.compile(record(optimizer, "accumulate")).load(transport="simulate", share=last)
for _ in range(3):
    earlier(**batch)
last(**batch)
assert int(last.variables["optim.step"]) == 1

def mlp(strategy):
    g = strategy.graph()
    x = g.input("x", (8, 16), "float32", strategy.layout((8, 16), "batch", "embed"))
    up = strategy.weight(g, "up", (64, 16), "float32", ("mlp", "embed"))
    down = strategy.weight(g, "down", (16, 64), "float32", ("embed", "mlp"))
    h = bx.annotate(bx.nn.silu(x @ up.T), "batch", "mlp")
    g.output("y", bx.annotate(h @ down.T, "batch", "embed"))
    return g


for name in "none", "batch", "fsdp", "tensor", "2d":
    plan = bx.compile(mlp(bx.Strategy(name, bx.Mesh(data=2, model=2))))
    print(name, [step.kind for step in plan.collectives])

bx.save_checkpoint("run.safetensors", exe)

mesh = bx.Mesh(dp=2)
resumed = bx.compile(record(bx.optim.AdamW(clip_norm=1.0, zero=3, axes="dp"))).load(transport="simulate")
bx.load_checkpoint("run.safetensors", resumed)
assert np.isclose(float(resumed(**batch)["loss"]), float(exe(**batch)["loss"]))

g = bx.Graph()
x = g.input("x", (2, 64), "float32", bx.Mesh(dp=2).layout(S(0)))
g.output("y", (x.sum(0) * 1e10).sum())
report = bx.check_accuracy(g, {"x": np.float32([[1e30], [-1e30]]).repeat(64, 1)})
print(report)
assert not report and report.causes == ("infer_layouts",)
