"""A Llama's shape, and where its files are."""

import json
from dataclasses import dataclass
from pathlib import Path

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Config:
    vocab: int
    embed: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    context: int = 4096
    rope_theta: float = 10000.0
    norm_eps: float = 1e-5
    tied: bool = False
    stop_ids: tuple[int, ...] = ()

    def weights(self):
        """Each weight's shape and dim names, under Hugging Face's name for it. Matrices are [out, in]."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        norm, table = ((self.embed,), (None,)), ((self.vocab, self.embed), ("vocab", "embed"))
        layer = {
            "input_layernorm": norm,
            "self_attn.q_proj": ((queries, self.embed), ("heads", "embed")),
            "self_attn.k_proj": ((keys, self.embed), ("heads", "embed")),
            "self_attn.v_proj": ((keys, self.embed), ("heads", "embed")),
            "self_attn.o_proj": ((self.embed, queries), ("embed", "heads")),
            "post_attention_layernorm": norm,
            "mlp.gate_proj": ((self.mlp, self.embed), ("mlp", "embed")),
            "mlp.up_proj": ((self.mlp, self.embed), ("mlp", "embed")),
            "mlp.down_proj": ((self.embed, self.mlp), ("embed", "mlp")),
        }
        return {
            "model.embed_tokens.weight": table,
            **{f"model.layers.{k}.{part}.weight": each for k in range(self.layers) for part, each in layer.items()},
            "model.norm.weight": norm,
            **({} if self.tied else {"lm_head.weight": table}),
        }


LLAMA_70B = Config(vocab=32000, embed=8192, mlp=28672, layers=80, heads=64, kv_heads=8, head_size=128)


def model_folder(name, progress=False):
    """`name` if it is a folder, or else a download of that model from the Hugging Face Hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    try:
        if not progress or try_to_load_from_cache(name, "config.json"):
            disable_progress_bars()
        return Path(snapshot_download(name, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors*"]))
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} is not a folder, and the Hugging Face Hub didn't give it: {error}") from None


def read_config(folder):
    path = Path(folder, "config.json")
    try:
        return _config_from(json.loads(path.read_bytes()))
    except KeyError as missing:
        raise ValueError(f"{path} has no {missing}. Give the folder of a Llama model.") from None
    except ValueError as error:
        raise ValueError(f"{path} can't be used: {error}") from None


def _config_from(given):
    rope = given.get("rope_parameters") or given.get("rope_scaling") or {}
    given = given | {"rope_type": rope.get("rope_type", rope.get("type", "default"))}
    plain = {"model_type": "llama", "hidden_act": "silu", "rope_type": "default"}
    for key, value in (plain | {"attention_bias": False, "mlp_bias": False}).items():
        if given.get(key, value) != value:
            raise ValueError(f"its {key} is {given[key]!r}, and this example has only {value!r}.")
    heads, stop = given["num_attention_heads"], given.get("eos_token_id")
    return Config(
        vocab=given["vocab_size"],
        embed=given["hidden_size"],
        mlp=given["intermediate_size"],
        layers=given["num_hidden_layers"],
        heads=heads,
        kv_heads=given.get("num_key_value_heads") or heads,
        head_size=given.get("head_dim") or given["hidden_size"] // heads,
        context=given["max_position_embeddings"],
        rope_theta=rope.get("rope_theta") or given.get("rope_theta", 10000.0),
        norm_eps=given["rms_norm_eps"],
        tied=given.get("tie_word_embeddings", False),
        stop_ids=(stop,) if isinstance(stop, int) else tuple(stop or ()),
    )
