"""One Llama for every strategy. It names its dims, and never asks how they are split."""

import numpy as np

import boxing as bx

STRATEGIES = ("none", "batch", "fsdp", "tensor", "2d", "auto")


def make_strategy(name, mesh, config):
    """A strategy, or a list of one for each stage if the mesh's first axis is "stage"."""
    if mesh.names[0] == "stage":
        sizes = dict(zip(mesh.names[1:], mesh.shape[1:]))
        rows = np.reshape(mesh.ranks, (mesh.shape[0], -1)).tolist()
        return [make_strategy(name, bx.Mesh(**sizes, ranks=ranks), config) for ranks in rows]
    # Cutting only between key-value heads keeps each query head beside the keys that it reads.
    return bx.Strategy(name, mesh, blocks={"heads": config.kv_heads})


class Llama:
    """Declares the weights in a new `graph`, and records the model there.

    `layouts` are those of another plan, whose variables this one is to share.
    """

    def __init__(self, config, strategy, layouts=None):
        self.layouts = layouts or {}
        self.config, self.stages = config, strategy if isinstance(strategy, list) else [strategy]
        if len(self.stages) > config.layers:
            raise ValueError(f"{config.layers} layers can't fill {len(self.stages)} stages. Give --mesh fewer.")
        first, last = self.stages[0], self.stages[-1]
        self.graph = first.graph()
        everyone = [rank for stage in self.stages for rank in stage.mesh.ranks]
        self.whole = (first.mesh if first is last else bx.Mesh(everyone=len(everyone), ranks=everyone)).layout()
        self.weights = {
            name: self.graph.variable(name, shape, "float32", layouts[name])
            if layouts
            else self.stage_of(name).weight(self.graph, name, shape, "float32", dims)
            for name, (shape, dims) in config.weights().items()
        }
        self.head = self.weights["model.embed_tokens.weight" if config.tied else "lm_head.weight"]
        if config.tied and first is not last:
            self.head = self.head.to(last.layout(self.head.shape, "vocab", "embed"))

    def stage_of(self, name):
        """The strategy of the stage that has this part of the model."""
        if name.startswith("model.layers."):
            return self.stages[int(name.split(".")[2]) * len(self.stages) // self.config.layers]
        return self.stages[0 if "embed_tokens" in name else -1]

    def token_input(self, name, batch, length):
        shape, stage = (batch, length), self.stages[-1 if name == "targets" else 0]
        return self.graph.input(name, shape, "int64", stage.layout(shape, "batch", "seq"))

    def losses(self, batch, length, micro_batches):
        """Yields each micro-batch's share of `loss`."""
        if micro_batches > batch:
            raise ValueError(f"a batch of {batch} can't make {micro_batches} micro-batches. Raise --batch.")
        whole = [self.token_input(name, batch, length) for name in ("tokens", "targets")]
        for first in range(micro_batches):
            # Every data-parallel rank has some of these rows already.
            tokens, targets = (bx.annotate(each[first::micro_batches], "batch", "seq") for each in whole)
            yield bx.nn.cross_entropy(self.logits(self.hidden(tokens)), targets) * (len(tokens) / batch)

    def loss(self, batch, length):
        """The mean cross-entropy of the input "targets", given the input "tokens"."""
        return next(self.losses(batch, length, 1))

    def hidden(self, tokens, start=0, capacity=None):
        """The last layer's output for tokens from position `start`.

        With a `capacity`, keys and values go into caches of that many positions, and attention reads those.
        """
        config, g, length = self.config, self.graph, tokens.shape[1]
        positions = start + g.arange(length)
        rotate = rotary(positions, config)
        h = residual(self.weights["model.embed_tokens.weight"][tokens])
        for k in range(config.layers):
            layer = f"model.layers.{k}"
            if k and (stage := self.stage_of(layer)) is not self.stage_of(f"model.layers.{k - 1}"):
                h = h.to(stage.layout(h.shape, "batch", "seq", "embed"))
            x = self.norm(h, f"{layer}.input_layernorm")
            h = h + residual(self.attention(x, f"{layer}.self_attn", positions, rotate, capacity))
            x = self.norm(h, f"{layer}.post_attention_layernorm")
            h = h + residual(self.mlp(x, f"{layer}.mlp"))
        return h

    def logits(self, h):
        return bx.annotate(np.einsum("bsi,oi->bso", self.norm(h, "model.norm"), self.head), "batch", "seq", "vocab")

    def linear(self, x, name):
        return np.einsum("bsi,oi->bso", x, self.weights[f"{name}.weight"])

    def norm(self, h, name):
        return residual(bx.nn.rms_norm(h, self.weights[f"{name}.weight"], self.config.norm_eps))

    def mlp(self, x, name):
        gated = bx.nn.silu(self.linear(x, f"{name}.gate_proj")) * self.linear(x, f"{name}.up_proj")
        return self.linear(bx.annotate(gated, "batch", "seq", "mlp"), f"{name}.down_proj")

    def attention(self, x, name, positions, rotate, capacity):
        config, (batch, length, _) = self.config, x.shape

        def heads(part):
            flat = bx.annotate(self.linear(x, f"{name}.{part}_proj"), "batch", "seq", "heads")
            return flat.reshape(batch, length, -1, config.head_size)

        queries, keys, values, mask = rotate(heads("q")), rotate(heads("k")), heads("v"), None
        if capacity:
            keys = self.cached(f"{name}.keys", keys, positions, capacity)
            values = self.cached(f"{name}.values", values, positions, capacity)
            mask = self.graph.arange(capacity) <= positions[:, None]
        mixed = bx.nn.attention(*(each.swapaxes(1, 2) for each in (queries, keys, values)), not capacity, mask)
        mixed = mixed.swapaxes(1, 2).reshape(batch, length, -1)
        return self.linear(bx.annotate(mixed, "batch", "seq", "heads"), f"{name}.o_proj")

    def cached(self, name, new, positions, capacity):
        shape = len(new), capacity, *new.shape[2:]
        layout = self.layouts.get(name) or self.stage_of(name).layout(shape, "batch", None, "heads", None)
        cache = self.graph.variable(name, shape, new.dtype, layout, init=0)
        return self.graph.assign(cache, cache.at[:, positions].set(new))


def residual(h):
    return bx.annotate(h, "batch", "seq", "embed")


def rotary(positions, config):
    """A function that turns each pair of a head's features by its position's angle."""
    half = config.head_size // 2
    frequencies = (config.rope_theta ** -(np.arange(half) / half)).astype("float32")
    angles = positions.astype("float32")[:, None, None, None] * frequencies
    cos, sin = np.cos(angles), np.sin(angles) * np.float32([[-1], [1]])

    def rotate(x):
        halves = x.reshape(*x.shape[:2], -1, 2, half)
        return (halves * cos + np.flip(halves, -2) * sin).reshape(x.shape)

    return rotate
