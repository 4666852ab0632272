"""A Llama's shape, and where its files are."""

import json
from dataclasses import dataclass, replace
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
        wanted = ["config.json", "generation_config.json", "tokenizer.json", "model*.safetensors*"]
        return Path(snapshot_download(name, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} is not a folder, and the Hugging Face Hub didn't give it: {error}") from None


def read_config(folder):
    config = _read_settings(Path(folder, "config.json"), _config_from)
    # A chat model often names the token that ends its turn only here.
    if (path := Path(folder, "generation_config.json")).exists():
        config = replace(config, stop_ids=_read_settings(path, _stop_ids) or config.stop_ids)
    return config


def _read_settings(path, interpret):
    try:
        given = json.loads(path.read_bytes())
        if not isinstance(given, dict):
            raise ValueError("it is not a JSON object.")
        return interpret(given)
    except KeyError as missing:
        raise ValueError(f"{path} has no {missing}. Give the folder of a Llama model.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} can't be used: {error}") from None


def read_tokenizer(folder):
    from tokenizers import Tokenizer

    path = Path(folder, "tokenizer.json")
    try:
        # A tokenizer may be saved with these set, and would then cut or pad the text without a word.
        settings = json.loads(path.read_bytes()) | {"truncation": None, "padding": None}
        tokenizer = Tokenizer.from_str(json.dumps(settings))
    except Exception as error:  # tokenizers raises nothing narrower
        raise ValueError(f"{path} can't be read: {error}") from None
    # tokenizers 1.0 encodes only once compiled, and transformers pins an older one.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _config_from(given):
    if given.get("quantization_config"):
        raise ValueError("it has a quantization_config. Give a model that is not quantised.")
    rope = _setting(given, "rope_parameters", dict, {}) or _setting(given, "rope_scaling", dict, {})
    given = given | rope | {"rope_type": rope.get("rope_type", rope.get("type", "default"))}
    plain = {"model_type": "llama", "hidden_act": "silu", "rope_type": "default"}
    for key, value in (plain | {"attention_bias": False, "mlp_bias": False}).items():
        if given.get(key, value) != value:
            raise ValueError(f"its {key} is {given[key]!r}, and this example has only {value!r}.")
    embed, heads = _setting(given, "hidden_size", int), _setting(given, "num_attention_heads", int)
    config = Config(
        vocab=_setting(given, "vocab_size", int),
        embed=embed,
        mlp=_setting(given, "intermediate_size", int),
        layers=_setting(given, "num_hidden_layers", int),
        heads=heads,
        kv_heads=_setting(given, "num_key_value_heads", int, heads),
        head_size=_setting(given, "head_dim", int, embed // heads),
        context=_setting(given, "max_position_embeddings", int),
        rope_theta=_setting(given, "rope_theta", float, 10000.0),
        norm_eps=_setting(given, "rms_norm_eps", float),
        tied=_setting(given, "tie_word_embeddings", bool, False),
        stop_ids=_stop_ids(given),
    )
    if heads % config.kv_heads or config.head_size % 2:
        raise ValueError("its num_key_value_heads must divide num_attention_heads, and head_dim must be even.")
    return config


def _stop_ids(given):
    stop = given.get("eos_token_id")
    ids = tuple(stop) if isinstance(stop, list) else () if stop is None else (stop,)
    if not all(type(each) is int for each in ids):
        raise ValueError(f"its eos_token_id is {stop!r}. Give a token id, or a list of them.")
    return ids


_WANTED = {int: "a whole number above 0", float: "a number above 0", bool: "true or false", dict: "an object"}


def _setting(given, key, kind, default=None):
    value = default if given.get(key) is None else given[key]
    if value is None:
        raise KeyError(key)
    suits = type(value) is kind or (kind, type(value)) == (float, int)
    if not suits or (kind in (int, float) and not value > 0):
        raise ValueError(f"its {key} is {json.dumps(value)}. Give {_WANTED[kind]}.")
    return value
