"""One Llama for every strategy. It names its dims, and never asks how they are split."""

import numpy as np

import boxing as bx

STRATEGIES = ("none", "batch", "fsdp", "tensor", "2d")


def make_strategy(name, mesh, config):
    # Cutting only between key-value heads keeps each query head beside the keys that it reads.
    return bx.Strategy(name, mesh, blocks={"heads": config.kv_heads})


class Llama:
    """Declares the weights in a new `graph`, and records the model there."""

    def __init__(self, config, strategy):
        self.config, self.strategy, self.graph = config, strategy, strategy.graph()
        self.whole = strategy.layout(())
        self.weights = {
            name: strategy.weight(self.graph, name, shape, "float32", dims)
            for name, (shape, dims) in config.weights().items()
        }

    def token_input(self, name, batch, length):
        shape = batch, length
        return self.graph.input(name, shape, "int64", self.strategy.layout(shape, "batch", "seq"))

    def loss(self, batch, length):
        """The mean cross-entropy of the input "targets", given the input "tokens"."""
        tokens, targets = (self.token_input(name, batch, length) for name in ("tokens", "targets"))
        return bx.nn.cross_entropy(self.logits(self.hidden(tokens)), targets)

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
            x = self.norm(h, f"{layer}.input_layernorm")
            h = h + residual(self.attention(x, f"{layer}.self_attn", positions, rotate, capacity))
            x = self.norm(h, f"{layer}.post_attention_layernorm")
            h = h + residual(self.mlp(x, f"{layer}.mlp"))
        return h

    def logits(self, h):
        head = "model.embed_tokens" if self.config.tied else "lm_head"
        return bx.annotate(self.linear(self.norm(h, "model.norm"), head), "batch", "seq", "vocab")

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
        layout = self.strategy.layout(shape, "batch", None, "heads", None)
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
