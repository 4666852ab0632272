"""An SGD step of a transformer in two stages, on 8 micro-batches."""

import numpy as np

from benchmarks.frame import BOTH_MPIS, GLOO, MPICH, RANKS, Benchmark, Contestant, Trial, noise, place, require_close

MICRO_BATCHES, LAYERS, TOKENS, WIDTH, HEADS, RATE = 8, 4, 256, 256, 4, 1.0
SHAPES = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
BATCH = MICRO_BATCHES, 2, TOKENS, WIDTH
"""The inputs, whose mean square at the end is the loss."""


def first_weights(layer):
    return [noise(shape, 10 * layer + number) * shape[0] ** -0.5 for number, shape in enumerate(SHAPES)]


def layer(h, weights, norm, attend, relu):
    """For NumPy, boxing and torch alike."""
    *projections, out, up, down = weights
    x = norm(h)
    q, k, v = ((x @ w).reshape(len(h), TOKENS, HEADS, -1).swapaxes(1, 2) for w in projections)
    h = h + attend(q, k, v).swapaxes(1, 2).reshape(h.shape) @ out
    return h + relu(norm(h) @ up) @ down


def numpy_loss(x):
    def attend(q, k, v):
        weights = np.exp(np.where(np.tri(TOKENS, dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -np.inf))
        return weights / weights.sum(-1, keepdims=True) @ v

    h = x.reshape(-1, TOKENS, WIDTH)
    for number in range(LAYERS):
        h = layer(
            h,
            first_weights(number),
            lambda h: h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-6),
            attend,
            lambda h: h.clip(0),
        )
    return (h * h).mean()


def trial(step, reset, **rest):
    """`step` gives the loss on the last rank. It must be NumPy's, and fall."""

    def check():
        reset()
        before, after = step(0), step(0)
        if place()[0] == RANKS - 1:
            require_close(before, numpy_loss(noise(BATCH, 0)), 1e-4)
            assert after < before

    reset()
    return Trial(step, check, **rest)


def with_boxing(alone=False):
    """`alone`, each rank does the last stage's work, with its input at hand and no one to wait for."""
    from functools import partial

    from mpi4py import MPI

    import boxing as bx

    g, stages = bx.Graph(), [bx.Mesh(x=1, ranks=[0 if alone else rank]).layout() for rank in range(RANKS)]
    homes = {k: stages[k * RANKS // LAYERS] for k in range(LAYERS - LAYERS // RANKS if alone else 0, LAYERS)}
    weights = {k: [g.variable(f"w{k}.{n}", s, "float32", at) for n, s in enumerate(SHAPES)] for k, at in homes.items()}
    flat, losses, totals = [w for each in weights.values() for w in each], [], None
    for number in range(MICRO_BATCHES):
        h = x = g.input(f"x{number}", BATCH[1:], "float32", stages[0])
        for k, at in homes.items():
            h = layer(h.to(at), weights[k], bx.nn.rms_norm, partial(bx.nn.attention, causal=True), bx.nn.relu)
        losses.append((h * h).mean() / MICRO_BATCHES)
        to_input, *terms = bx.grad(losses[-1], [x, *flat])
        totals = terms if totals is None else [total + term for total, term in zip(totals, terms)]
        if alone:
            g.output(f"dx{number}", to_input)
    for w, total in zip(flat, totals):
        g.assign(w, w - RATE / WIDTH * total)
    g.output("loss", sum(losses), stages[-1])
    exe = bx.compile(g).load(comm=MPI.COMM_SELF if alone else None)

    def reset():
        for k in weights:
            for number, value in enumerate(first_weights(k)):
                exe.variables[f"w{k}.{number}"] = value

    def step(i):
        if alone or bx.rank() == 0:
            for number, x in enumerate(noise(BATCH, i % 2)):
                exe.inputs[f"x{number}"][...] = x
        exe.run()
        return float(exe.outputs["loss"]) if alone or bx.rank() == RANKS - 1 else None

    reset()
    return Trial(step, lambda: None, exe.close) if alone else trial(step, reset, close=exe.close)


def one_stage():
    return with_boxing(alone=True)


def with_torch(schedule, chunks):
    import torch
    from torch.distributed import pipelining
    from torch.nn import functional

    from benchmarks.frame.peers import dtensor_mesh

    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def norm(h):
        return functional.rms_norm(h, (WIDTH,), eps=1e-6)

    class Chunk(torch.nn.Module):
        def __init__(self, index):
            super().__init__()
            self.layers = range(index * LAYERS // count, (index + 1) * LAYERS // count)
            self.weights = torch.nn.ParameterList(torch.zeros(shape) for _ in self.layers for shape in SHAPES)

        def forward(self, h):
            for start in range(0, len(self.weights), len(SHAPES)):
                h = layer(h, list(self.weights)[start : start + len(SHAPES)], norm, attend, functional.relu)
            return h

    dtensor_mesh()
    rank, count = place()[0], RANKS * chunks
    modules = {index: Chunk(index) for index in range(rank, count, RANKS)}
    stages = [pipelining.PipelineStage(m, index, count, torch.device("cpu")) for index, m in modules.items()]
    runner = getattr(pipelining, f"Schedule{schedule}")(
        stages if chunks > 1 else stages[0], MICRO_BATCHES, loss_fn=lambda h, _: (h * h).mean()
    )
    optimizer = torch.optim.SGD([w for module in modules.values() for w in module.weights], RATE / WIDTH)
    x, no_target = torch.zeros(BATCH), torch.zeros(MICRO_BATCHES)

    def reset():
        for module in modules.values():
            for w, value in zip(module.weights, [each for k in module.layers for each in first_weights(k)]):
                w.detach().numpy()[...] = value

    def step(i):
        losses = []
        optimizer.zero_grad()
        if rank == 0:
            x.numpy()[...] = noise(BATCH, i % 2)
            runner.step(x.flatten(0, 1))
        else:
            runner.step(target=no_target, losses=losses, return_outputs=False)
        optimizer.step()
        return float(sum(losses).detach()) / MICRO_BATCHES if losses else None

    return trial(step, reset)


SCHEDULES = {"GPipe": 1, "1F1B": 1, "Interleaved1F1B": 2, "InterleavedZeroBubble": 2}

BENCHMARKS = [
    Benchmark(
        "pipeline",
        "a transformer step in two stages, against one stage's work alone and torch.distributed.pipelining",
        {f"{LAYERS}x{WIDTH}": {}},
        [
            Contestant("boxing", with_boxing, BOTH_MPIS),
            Contestant("one-stage", one_stage, (MPICH,)),
            Contestant("torch", with_torch, (GLOO,), {s: {"schedule": s, "chunks": n} for s, n in SCHEDULES.items()}),
        ],
        targets={"one-stage": 0.87, "torch": 1.0},
    )
]
