"""How compile time and memory grow with ops and ranks, and how tightly the arena is packed."""

import gc
import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np

import boxing as bx
from boxing import S
from boxing.passes.scheduling.topological import resident_bytes


def layered(ops, mesh):
    """Tensor-parallel residual layers of six nodes, with one all-reduce each."""
    graph = bx.Graph()
    h = graph.input("x", (4096, 4096), "float32", mesh.layout(dp=S(0)))
    for layer in range(ops // 6):
        up = graph.input(f"up{layer}", (4096, 8192), "float32", mesh.layout(tp=S(1)))
        down = graph.input(f"down{layer}", (8192, 4096), "float32", mesh.layout(tp=S(0)))
        h = h + np.tanh(h @ up) @ down
    graph.output("y", h, mesh.layout(dp=S(0)))
    return graph


def chain(ops, mesh):
    graph = bx.Graph()
    h = graph.input("x", (4096, 64), "float32", mesh.layout(dp=S(0)))
    for _ in range(ops):
        h = np.tanh(h)
    graph.output("y", h, mesh.layout())
    return graph


def inputs(count, mesh):
    graph = bx.Graph()
    for k in range(count):
        graph.output(f"y{k}", graph.input(f"x{k}", (64, 64), "float32", mesh.layout(dp=bx.P())), mesh.layout())
    return graph


def micro_batches(count, mesh):
    """A call of `bx.grad` for each, through 32 layers."""
    graph = bx.Graph()
    weights = [graph.input(f"w{layer}", (512, 512), "float32", mesh.layout()) for layer in range(32)]
    totals = [0] * len(weights)
    for k in range(count):
        h = graph.input(f"x{k}", (256, 512), "float32", mesh.layout(dp=S(0)))
        for w in weights:
            h = np.tanh(h @ w)
        totals = [total + gradient for total, gradient in zip(totals, bx.grad((h * h).mean(), weights))]
    for layer, total in enumerate(totals):
        graph.output(f"g{layer}", total, mesh.layout())
    return graph


def status_kib(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


def compile_once(build, ops, dp, tp):
    """Prints seconds and added peak memory. Each measurement has a process of its own, so caches are cold."""
    record = partial(globals()[build], int(ops), bx.Mesh(dp=int(dp), tp=int(tp)))
    graph = None if build == "micro_batches" else record()
    gc.collect()
    before, start = status_kib("VmRSS"), time.perf_counter()
    if graph is None:
        record()
    else:
        bx.compile(graph)
    print(time.perf_counter() - start, status_kib("VmHWM") - before)


def ratios(small, large, rounds=7):
    def measure(case):
        code = f"from benchmarks.compile_scaling import compile_once; compile_once(*{case})"
        return np.array(subprocess.check_output([sys.executable, "-c", code]).split(), float)

    pairs = [(measure(small), measure(large)) for _ in range(rounds)]
    times, memory = zip(*(after / before for before, after in pairs))
    seconds = [statistics.median(pair[side][0] for pair in pairs) for side in (0, 1)]
    spread = f"{statistics.median(times):.2f} ({min(times):.2f}-{max(times):.2f})"
    return f"time {spread}, {seconds[0]:.2f} s to {seconds[1]:.2f} s; memory {statistics.median(memory):.2f}"


def arena_over_live(graph):
    """Without the inputs and variables, which have nothing to pack."""
    compilation = bx.compile(graph)._compilation
    resident = resident_bytes(compilation.compiled.program)
    return (compilation.memory.peak_bytes - resident) / (max(compilation.memory.live_bytes) - resident)


def mlp_step():
    mesh, graph = bx.Mesh(dp=2), bx.Graph()
    h = graph.input("x", (512, 1024), "float32", mesh.layout(S(0)))
    weights = [graph.variable(f"w{layer}", (1024, 1024), "float32", mesh.layout()) for layer in range(4)]
    for w in weights:
        h = np.tanh(h @ w)
    for w, gradient in zip(weights, bx.grad((h * h).mean(), weights)):
        graph.assign(w, w - 0.01 * gradient)
    return graph


def transformer_block(batch=8, length=256, width=512, heads=8):
    mesh, graph = bx.Mesh(tp=2), bx.Graph()

    def weight(name, rows, columns, dim):
        return graph.input(name, (rows, columns), "float32", mesh.layout(S(dim)))

    x = graph.input("x", (batch, length, width), "float32", mesh.layout())
    h = bx.nn.layer_norm(x)
    q, k, v = ((h @ weight(n, width, width, 1)).reshape(batch, length, heads, -1).swapaxes(1, 2) for n in "qkv")
    x = x + (bx.nn.softmax(q @ k.mT) @ v).swapaxes(1, 2).reshape(x.shape) @ weight("o", width, width, 0)
    hidden = bx.nn.gelu(bx.nn.layer_norm(x) @ weight("up", width, 4 * width, 1))
    graph.output("y", x + hidden @ weight("down", 4 * width, width, 0), mesh.layout())
    return graph


def main():
    for build in ("layered", "chain"):
        print(f"{build}, 50,000 ops over 5,000 (at most 13):", ratios((build, 5000, 2, 4), (build, 50000, 2, 4)))
    print("5,000 inputs over 500 (at most 13):", ratios(("inputs", 500, 2, 4), ("inputs", 5000, 2, 4)))
    few, many = (("micro_batches", count, 2, 4) for count in (8, 128))
    print("recording 128 bx.grad calls over 8 (at most 21):", ratios(few, many))
    print("1,000 ops, 4,096 ranks over 8 (at most 2):", ratios(("layered", 1000, 2, 4), ("layered", 1000, 64, 64)))
    for name, graph in [("MLP step", mlp_step()), ("transformer block", transformer_block())]:
        print(f"{name}, arena over the peak of live bytes (at most 1.1): {arena_over_live(graph):.3f}")


if __name__ == "__main__":
    main()
