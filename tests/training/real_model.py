"""Compare SmolLM2 with what transformers computes. As a module, it runs on every rank of a job.

mpirun -n 4 python -m tests.training.real_model CASES/llama.json STRATEGY DATA MODEL
"""

import json
import sys
from pathlib import Path

import numpy as np

import boxing as bx
from examples.llm.config import model_folder, read_config
from examples.llm.generation import Generator
from examples.llm.model import Llama, make_strategy


def compare(case, name, mesh, transport="auto"):
    folder, prompt = model_folder(case["model"]), case["prompt_ids"]
    config = read_config(folder)
    strategy = make_strategy(name, mesh, config)

    generator = Generator(config, strategy, folder, len(prompt), len(case["greedy_ids"]), transport)
    assert generator.continuation(prompt) == case["greedy_ids"]
    (logits,) = generator.prefill(tokens=[prompt], start=0)["logits"].numpy()
    top = np.argsort(-logits)[: len(case["last_position_top_ids"])]
    assert top.tolist() == case["last_position_top_ids"]

    model = Llama(config, strategy)
    loss, wanted = model.loss(1, len(prompt) - 1), case["gradient_l2_norms"]
    model.graph.output("loss", loss, model.whole)
    for key, gradient in zip(wanted, bx.grad(loss, [model.weights[key] for key in wanted])):
        model.graph.output(key, np.sqrt((gradient * gradient).sum()), model.whole)
    exe = bx.compile(model.graph).load(transport=transport, share=generator.prefill)
    found = exe(tokens=[prompt[:-1]], targets=[prompt[1:]])

    errors = {
        "logits": float(np.abs(logits[top] / case["last_position_top_logits"] - 1).max()),
        "loss": abs(float(found["loss"]) / case["next_token_loss"] - 1),
        "gradient norms": max(abs(float(found[key]) / norm - 1) for key, norm in wanted.items()),
    }
    assert all(error < 1e-3 for error in errors.values()), errors
    return errors


if __name__ == "__main__":
    path, name, data, model = sys.argv[1:]
    errors = compare(json.loads(Path(path).read_text()), name, bx.Mesh(data=int(data), model=int(model)))
    if bx.rank() == 0:
        print("same tokens;", ", ".join(f"{what} within {error:.1e}" for what, error in errors.items()))
