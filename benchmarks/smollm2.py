"""SmolLM2-135M in float32, tensor parallel: a prompt of 128 tokens, the token after it, and an AdamW step on it.

The peers run transformers' model. DTensor can't cut its 3 key-value heads in two, so it has two forms: attention
left whole, and a fourth head of zeros, which gives its busier rank the same work as boxing's.
"""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks._llama import BATCH, DECAY, LENGTH, RATE, logits_of, loss_of, smollm2, tensor_parallel, token_rows
from benchmarks.frame import GLOO, MPICH, PEER_ALONE, RANKS, Benchmark, Contestant, Trial, require_close
from benchmarks.frame.peers import dtensor_mesh


@cache
def pretrained():
    import ml_dtypes  # noqa: F401 (it gives NumPy its bfloat16)
    from safetensors import safe_open

    with safe_open(smollm2()[0] / "model.safetensors", "numpy") as file:
        return {name: file.get_tensor(name).astype("float32") for name in smollm2()[1].weights()}


def generating(phase, prefill, decode, last_logits, **rest):
    """`prefill(tokens)` and `decode(token)` return the next token. Each decode is at position LENGTH."""
    prompts = [token_rows(seed) for seed in range(4)]
    cached = prompts[0][:, :-1]
    prefill(cached)

    def step(i):
        rows = prompts[i % len(prompts)]
        return prefill(rows[:, :-1]) if phase == "prefill" else decode(rows[:, -1:])

    def check():
        tokens = prompts[1][:, :-1] if phase == "prefill" else np.hstack([cached, prompts[1][:, -1:]])
        expected = logits_of(np, smollm2()[1], pretrained(), tokens)[:, -1]
        require_close(step(1), expected.argmax(), 0)
        require_close(last_logits(), expected, 1e-3)

    return Trial(step, check, **rest)


def training(train, whole_weights, **rest):
    """`train(rows)` returns the loss before its update."""
    batches, losses = [token_rows(seed) for seed in range(2)], []

    def check():
        expected = loss_of(np, smollm2()[1], whole_weights(), batches[0])
        losses.append(train(batches[0]))
        require_close(losses[-1], expected, 1e-3)
        if len(losses) > 1 and not losses[-1] < losses[0]:
            raise AssertionError(f"wrong result: training took the loss from {losses[0]} to {losses[-1]}")

    return Trial(lambda i: train(batches[i % 2]), check, **rest)


def with_boxing(phase):
    from examples.llm.finetuning import Trainer
    from examples.llm.generation import Generator

    folder, config = smollm2()
    if phase == "train":
        trainer = Trainer(config, tensor_parallel(), token_rows(0)[0], BATCH, LENGTH)
        trainer.start_from(folder)
        return training(
            lambda rows: float(trainer.exe(tokens=rows[:, :-1], targets=rows[:, 1:], lr=RATE)["loss"]),
            lambda: {name: trainer.exe.variables[name].numpy() for name in config.weights()},
            close=trainer.exe.close,
        )
    generator, last = Generator(config, tensor_parallel(), folder, LENGTH, 2), {}

    def run(exe, tokens, start):
        last.update(exe(tokens=tokens, start=start))
        return last["next"].item()

    return generating(
        phase,
        lambda tokens: run(generator.prefill, tokens, 0),
        lambda token: run(generator.decode, token, LENGTH),
        lambda: last["logits"].numpy(),
        close=generator.close,
    )


def torch_model(pad_heads):
    import torch
    from transformers import AutoConfig, LlamaForCausalLM
    from transformers.initialization import no_init_weights

    folder, config = smollm2()
    kv_heads = config.kv_heads + -config.kv_heads % RANKS * pad_heads
    heads = config.heads // config.kv_heads * kv_heads
    settings = AutoConfig.from_pretrained(folder)
    settings.num_attention_heads, settings.num_key_value_heads, settings.head_dim = heads, kv_heads, config.head_size
    with no_init_weights():
        model = LlamaForCausalLM(settings).float()
    model.lm_head.weight = model.model.embed_tokens.weight
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            stored = torch.from_numpy(pretrained()[name])
            parameter.zero_()[tuple(map(slice, stored.shape))] = stored
    return model


def parallelize(model, attention_too):
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    columns = ["mlp.gate_proj", "mlp.up_proj", *(f"self_attn.{part}_proj" for part in "qkv" * attention_too)]
    rows = ["mlp.down_proj", *["self_attn.o_proj"] * attention_too]
    plan = {f"model.layers.*.{name}": ColwiseParallel() for name in columns}
    plan |= {f"model.layers.*.{name}": RowwiseParallel() for name in rows}
    plan["model.embed_tokens"] = RowwiseParallel(input_layouts=Replicate())
    plan["lm_head"] = ColwiseParallel(use_local_output=False)
    parallelize_module(model, dtensor_mesh(), plan)
    model.lm_head.weight = model.model.embed_tokens.weight


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def with_torch(phase, parallel=False, pad_heads=False):
    import torch

    model = torch_model(pad_heads)
    if parallel:
        parallelize(model, pad_heads)
    if phase == "train":
        return torch_training(model, parallel)
    last = {}
    model.eval()

    @torch.no_grad()
    def run(tokens, cache):
        result = model(torch.from_numpy(tokens), past_key_values=cache, use_cache=True, logits_to_keep=1)
        last.update(cache=result.past_key_values, logits=whole(result.logits)[:, -1])
        return last["logits"].argmax().item()

    def decode(token):
        chosen = run(token, last["cache"])
        last["cache"].crop(-1)
        return chosen

    return generating(phase, lambda tokens: run(tokens, None), decode, lambda: last["logits"].numpy())


def torch_training(model, parallel):
    import torch
    from torch.distributed.tensor.parallel import loss_parallel

    groups = {}
    for name, parameter in model.named_parameters():
        groups.setdefault((type(parameter), 0.0 if "norm" in name else DECAY), []).append(parameter)
    optimizer = torch.optim.AdamW(
        [{"params": members, "weight_decay": decay} for (_, decay), members in groups.items()], RATE, fused=True
    )

    def train(rows):
        rows = torch.from_numpy(rows)
        with loss_parallel() if parallel else nullcontext():
            logits = model(rows[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
            loss.backward()
        norms = [whole(torch.nn.utils.get_total_norm([p.grad for p in members])) for members in groups.values()]
        # The fused update divides by this as it goes, so clipping costs no pass of its own.
        optimizer.grad_scale = (torch.stack(norms).norm() + 1e-6).clamp(min=1)
        optimizer.step()
        optimizer.zero_grad()
        return whole(loss).item()

    def whole_weights():
        named = dict(model.named_parameters())
        return {name: whole(named[name].detach()).numpy()[*map(slice, w.shape)] for name, w in pretrained().items()}

    return training(train, whole_weights)


TWO_THREADS = replace(PEER_ALONE, variables={"OMP_NUM_THREADS": str(RANKS), "MKL_NUM_THREADS": str(RANKS)})
SPLITS = {"whole-attention": {"parallel": True}, "padded-heads": {"parallel": True, "pad_heads": True}}

BENCHMARKS = [
    Benchmark(
        "smollm2",
        "SmolLM2-135M in float32, tensor parallel, on 128 tokens",
        {phase: {"phase": phase} for phase in ("prefill", "decode", "train")},
        [
            Contestant("boxing", with_boxing, (MPICH,)),
            Contestant("dtensor", with_torch, (GLOO,), SPLITS),
            Contestant("torch", with_torch, (TWO_THREADS,)),
        ],
        targets={"dtensor": 1.2},
    )
]
