"""One SGD step of a tanh MLP with a squared loss: write a batch, train, and read the loss.

Data parallel splits the batch. Tensor parallel splits the weights by columns and by rows in turn.
"""

import numpy as np

from benchmarks.frame import (
    BOTH_MPIS,
    EVERY_MPI,
    GLOO,
    JAX,
    RANKS,
    Benchmark,
    Contestant,
    Trial,
    noise,
    place,
    require_close,
)
from benchmarks.frame.peers import dtensor_mesh, jax_sharding

RATE = 0.1
BATCHES = 8


def initial_weights(width, layers):
    return list(noise((layers, width, width), 0) * (3 / width) ** 0.5)


def split_dims(layers, parallel):
    """The dim along which the batch is split, and each weight; None where it is whole."""
    return (0, [None] * layers) if parallel == "data" else (None, [1 - k % 2 for k in range(layers)])


def shard(array, dim):
    rank, ranks = place()
    return array if dim is None else np.split(array, ranks, dim)[rank]


def loss_of(weights, x, y, tanh):
    for w in weights:
        x = tanh(x @ w)
    error = x - y
    return (error * error).mean()


def numpy_step(weights, x, y):
    """The loss, and each weight's change."""
    activations = [x]
    for w in weights:
        activations.append(np.tanh(activations[-1] @ w))
    gradient, changes = 2 * (activations[-1] - y) / y.size, []
    for w in reversed(weights):
        gradient = gradient * (1 - activations.pop() ** 2)
        changes.insert(0, -RATE * activations[-1].T @ gradient)
        gradient = gradient @ w.T
    return loss_of(weights, x, y, np.tanh), changes


def training(batch, width, batch_dim, train, whole_weights, **rest):
    """`train(x, y)` takes this rank's part of a batch, and returns the loss."""
    batches = noise((BATCHES, 2, batch, width), 1)
    mine = [(shard(x, batch_dim).copy(), shard(y, batch_dim).copy()) for x, y in batches]

    def check():
        for k in range(2):
            before = whole_weights()
            loss, changes = numpy_step(before, *batches[k])
            require_close(train(*mine[k]), loss, 1e-4)
            for old, new, change in zip(before, whole_weights(), changes, strict=True):
                require_close(new - old, change, 1e-2)  # a small difference of rounded weights

    return Trial(lambda i: train(*mine[i % BATCHES]), check, **rest)


def record(batch, width, layers, parallel):
    import boxing as bx

    mesh, g = bx.Mesh(x=RANKS), bx.Graph()
    batch_dim, weight_dims = split_dims(layers, parallel)

    def layout(dim):
        return mesh.layout(bx.B if dim is None else bx.S(dim))

    x, y = (g.input(name, (batch, width), "float32", layout(batch_dim)) for name in "xy")
    weights = [
        g.variable(f"w{k}", w.shape, "float32", layout(weight_dims[k]), init=w)
        for k, w in enumerate(initial_weights(width, layers))
    ]
    loss = loss_of(weights, x, y, np.tanh)
    for w, gradient in zip(weights, bx.grad(loss, weights)):
        g.assign(w, w - RATE * gradient)
    g.output("loss", loss, layout(None))
    return g


def with_boxing(batch, width, layers, parallel):
    import boxing as bx

    exe = bx.compile(record(batch, width, layers, parallel)).load()
    x_view, y_view = exe.inputs["x"], exe.inputs["y"]

    def train(x, y):
        x_view[...], y_view[...] = x, y
        exe.run()
        return float(exe.outputs["loss"])

    def whole_weights():
        return [exe.variables[f"w{k}"].numpy() for k in range(layers)]

    return training(batch, width, split_dims(layers, parallel)[0], train, whole_weights, close=exe.close)


def with_mpi4py(batch, width, layers, parallel, per_layer=False):
    """No temporaries. Gradients and the loss share one buffer, all-reduced whole or layer by layer."""
    from mpi4py import MPI

    comm, data_parallel = MPI.COMM_WORLD, parallel == "data"
    batch_dim, dims = split_dims(layers, parallel)
    shards = [shard(w, dim) for w, dim in zip(initial_weights(width, layers), dims)]
    flat_weights = np.concatenate([w.ravel() for w in shards])
    packed = np.zeros(flat_weights.size + 1, np.float32)
    flat_gradients, loss = packed[:-1], packed[-1:]
    weights, gradients = (
        [part.reshape(w.shape) for part, w in zip(np.split(flat, layers), shards)]
        for flat in (flat_weights, flat_gradients)
    )
    rows = batch // RANKS if data_parallel else batch
    activations = [np.zeros((rows, n), np.float32) for n in (width, *(w.shape[1] for w in weights))]
    deltas = [np.zeros_like(h) for h in activations]
    target = np.zeros_like(activations[-1])

    def all_reduce(array):
        comm.Allreduce(MPI.IN_PLACE, array)

    def train(x, y):
        activations[0][...], target[...] = x, y
        for k, w in enumerate(weights):
            h = np.matmul(activations[k], w, out=activations[k + 1])
            if dims[k] == 0:
                all_reduce(h)
            np.tanh(h, out=h)
        delta = np.subtract(h, target, out=deltas[-1])
        loss[0] = np.vdot(delta, delta) / (batch * width)
        delta *= 2 * RATE / (batch * width)  # scaling here saves a pass over the gradients
        for k in reversed(range(layers)):
            slope = np.square(activations[k + 1], out=activations[k + 1])
            delta *= np.subtract(1, slope, out=slope)
            np.matmul(activations[k].T, delta, out=gradients[k])
            if k:
                delta = np.matmul(delta, weights[k].T, out=deltas[k])
                if dims[k] == 1:
                    all_reduce(delta)
            if per_layer:
                if data_parallel:
                    all_reduce(gradients[k])
                weights[k] -= gradients[k]
        if data_parallel:
            all_reduce(loss if per_layer else packed)
        if not per_layer:
            np.subtract(flat_weights, flat_gradients, out=flat_weights)
        return float(loss[0])

    def whole_weights():
        return [w.copy() if d is None else np.concatenate(comm.allgather(w), d) for w, d in zip(weights, dims)]

    return training(batch, width, batch_dim, train, whole_weights)


def with_jax(batch, width, layers, parallel):
    import jax

    def sharding(dim):
        return jax_sharding(*("x" if d == dim else None for d in range(2)))

    def update(weights, x, y):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x, y, jax.numpy.tanh)
        return [w - RATE * gradient for w, gradient in zip(weights, gradients)], loss

    batch_dim, dims = split_dims(layers, parallel)
    data, state = sharding(batch_dim), [sharding(dim) for dim in dims]
    update = jax.jit(update, in_shardings=(state, data, data), out_shardings=(state, jax_sharding()), donate_argnums=0)
    weights = jax.device_put(initial_weights(width, layers), state)

    def train(x, y):
        weights[:], loss = update(weights, x, y)
        return float(loss.block_until_ready())

    return training(batch, width, batch_dim, train, lambda: [np.array(w.copy()) for w in weights])


def with_dtensor(batch, width, layers, parallel):
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard

    mesh, whole = dtensor_mesh(), [Replicate()]
    batch_dim, dims = split_dims(layers, parallel)

    def from_local(array, dim):
        return DTensor.from_local(torch.tensor(array), mesh, whole if dim is None else [Shard(dim)])

    weights = [from_local(shard(w, d), d).requires_grad_() for w, d in zip(initial_weights(width, layers), dims)]
    inputs = [from_local(shard(np.zeros((batch, width), np.float32), batch_dim), batch_dim) for _ in "xy"]
    x_view, y_view = (tensor.to_local().numpy() for tensor in inputs)

    def tanh(h):
        return torch.tanh(h.redistribute(placements=whole) if h.placements[0].is_partial() else h)

    def train(x, y):
        x_view[...], y_view[...] = x, y
        loss = loss_of(weights, *inputs, tanh)
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            summed = [g.redistribute(placements=w.placements, async_op=True) for g, w in zip(gradients, weights)]
            torch._foreach_add_(weights, summed, alpha=-RATE)
            return loss.full_tensor().item()

    def whole_weights():
        return [w.detach().full_tensor().numpy().copy() for w in weights]

    return training(batch, width, batch_dim, train, whole_weights)


def with_ddp(batch, width, layers, parallel, compiled=False):
    """It is data parallel in every case, on the same whole batch."""
    import torch

    dtensor_mesh()

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList(map(torch.tensor, initial_weights(width, layers)))

        def forward(self, x, y):
            return loss_of(self.weights, x, y, torch.tanh)

    weights = list((model := Model()).weights)
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    model = torch.compile(model) if compiled else model

    def train(x, y):
        model.zero_grad()
        loss = model(torch.from_numpy(x), torch.from_numpy(y))
        loss.backward()
        with torch.no_grad():
            torch._foreach_add_(weights, [w.grad for w in weights], alpha=-RATE)
            torch.distributed.all_reduce(total := loss.detach().clone())
            return total.item() / RANKS

    return training(batch, width, 0, train, lambda: [w.detach().numpy().copy() for w in weights])


CONTESTANTS = [
    Contestant("boxing", with_boxing, BOTH_MPIS),
    Contestant("mpi4py", with_mpi4py, EVERY_MPI, {"packed": {}, "per-layer": {"per_layer": True}}),
    Contestant("jax", with_jax, (JAX,)),
    Contestant("dtensor", with_dtensor, (GLOO,)),
    Contestant("ddp", with_ddp, (GLOO,), {"eager": {}, "compiled": {"compiled": True}}),
]
SMALL = {"batch": 64, "width": 128, "layers": 16}
LARGE = {"batch": 512, "width": 1024, "layers": 4}

BENCHMARKS = [
    Benchmark(
        "mlp_small",
        "an SGD step at batch 64, width 128, 16 layers",
        {"data-parallel": SMALL | {"parallel": "data"}},
        CONTESTANTS,
        targets={"mpi4py": 2.2, "jax": 2.5, "dtensor": 30},
    ),
    Benchmark(
        "mlp_large",
        "an SGD step at batch 512, width 1,024, 4 layers",
        {f"{parallel}-parallel": LARGE | {"parallel": parallel} for parallel in ("data", "tensor")},
        CONTESTANTS,
        targets={"mpi4py": 1.05, "jax": 1.2, "dtensor": 1.7},
    ),
]
