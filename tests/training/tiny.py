"""A tiny random Llama in Hugging Face's files, and the same model in plain float64 NumPy."""

import json

import numpy as np
import safetensors.numpy

from examples.llm.config import read_config

SETTINGS = {
    "model_type": "llama",
    "vocab_size": 37,
    "hidden_size": 22,
    "intermediate_size": 29,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 4,
    "max_position_embeddings": 32,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100.0,
}
TEXT_IDS = np.random.default_rng(5).integers(0, 9, 200)


def write_model(folder, **changes):
    """The folder's config, and its weights."""
    (folder / "config.json").write_text(json.dumps(SETTINGS | changes))
    config, rng = read_config(folder), np.random.default_rng(0)
    weights = {
        name: rng.normal(len(shape) == 1, 0.3, shape).astype("float32") for name, (shape, _) in config.weights().items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return config, weights


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def logits_of(weights, ids):
    """For one sequence, a head at a time, with the rotation as a complex product."""
    w = {name.removeprefix("model.").removesuffix(".weight"): each.astype(float) for name, each in weights.items()}
    n, size = len(ids), SETTINGS["head_dim"]
    turns = np.exp(1j * np.outer(np.arange(n), SETTINGS["rope_theta"] ** (-np.arange(0, size, 2) / size)))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + SETTINGS["rms_norm_eps"]) * w[name]

    def turned(x):
        return (x[:, : size // 2] + 1j * x[:, size // 2 :]) * turns

    h = w["embed_tokens"][ids]
    for layer in (f"layers.{k}" for k in range(SETTINGS["num_hidden_layers"])):
        x = norm(h, f"{layer}.input_layernorm")
        q, k, v = ((x @ w[f"{layer}.self_attn.{p}_proj"].T).reshape(n, -1, size).swapaxes(0, 1) for p in "qkv")
        heads = []
        for head, query in enumerate(q):
            shared = head * len(k) // len(q)
            scores = (turned(query) @ turned(k[shared]).conj().T).real / size**0.5
            heads.append(softmax(np.where(np.tri(n), scores, -np.inf)) @ v[shared])
        h = h + np.hstack(heads) @ w[f"{layer}.self_attn.o_proj"].T
        x = norm(h, f"{layer}.post_attention_layernorm")
        gate, up = (x @ w[f"{layer}.mlp.{p}_proj"].T for p in ("gate", "up"))
        h = h + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.mlp.down_proj"].T
    return norm(h, "norm") @ w.get("lm_head", w["embed_tokens"]).T


def loss_of(weights, rows):
    return -np.mean([np.log(softmax(logits_of(weights, r[:-1]))[np.arange(len(r) - 1), r[1:]]) for r in rows])


def greedy(weights, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(logits_of(weights, ids)[-1].argmax()))
    return ids[len(prompt) :]
