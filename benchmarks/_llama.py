"""What the SmolLM2 benchmarks share: the model's files, and its arithmetic for NumPy and JAX alike."""

from functools import cache

import numpy as np

from benchmarks.frame import RANKS
from examples.llm.config import DEFAULT_MODEL, model_folder, read_config

BATCH, LENGTH = 1, 128
RATE, DECAY = 1e-6, 0.01


@cache
def smollm2():
    """Its folder and its config."""
    folder = model_folder(DEFAULT_MODEL)
    return folder, read_config(folder)


def tensor_parallel():
    import boxing as bx
    from examples.llm.model import make_strategy

    return make_strategy("tensor", bx.Mesh(model=RANKS), smollm2()[1])


def token_rows(seed):
    """One more token than the model reads, for the last target."""
    return np.random.default_rng(seed).integers(0, smollm2()[1].vocab, (BATCH, LENGTH + 1))


def log_softmax(xp, x):
    x = x - x.max(-1, keepdims=True)
    return x - xp.log(xp.exp(x).sum(-1, keepdims=True))


def logits_of(xp, config, weights, tokens):
    (batch, length), half = tokens.shape, config.head_size // 2
    angles = np.outer(np.arange(length), config.rope_theta ** -(np.arange(half) / half)).astype("float32")
    cos, sin = np.cos(angles), np.sin(angles)
    mask = np.where(np.tri(length), 0, -np.inf).astype("float32")

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def norm(x, name):
        return x / xp.sqrt((x * x).mean(-1, keepdims=True) + config.norm_eps) * weights[f"{name}.weight"]

    def heads(x, name):
        return linear(x, name).reshape(batch, length, config.kv_heads, -1, 2 * half).transpose(0, 2, 3, 1, 4)

    def rotate(x):
        a, b = x[..., :half], x[..., half:]
        return xp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    h = weights["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{k}" for k in range(config.layers)):
        x = norm(h, f"{layer}.input_layernorm")
        q, k, v = (heads(x, f"{layer}.self_attn.{part}_proj") for part in "qkv")
        scores = rotate(q) @ rotate(k).mT * config.head_size**-0.5 + mask
        shares = xp.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        h = h + linear(mixed.transpose(0, 3, 1, 2, 4).reshape(batch, length, -1), f"{layer}.self_attn.o_proj")
        x = norm(h, f"{layer}.post_attention_layernorm")
        gate = linear(x, f"{layer}.mlp.gate_proj")
        h = h + linear(gate / (1 + xp.exp(-gate)) * linear(x, f"{layer}.mlp.up_proj"), f"{layer}.mlp.down_proj")
    return linear(norm(h, "model.norm"), "model.embed_tokens" if config.tied else "lm_head")


def loss_of(xp, config, weights, rows):
    scores = log_softmax(xp, logits_of(xp, config, weights, rows[:, :-1]))
    return -xp.take_along_axis(scores, rows[:, 1:, None], -1).mean()
