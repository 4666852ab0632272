"""Greedy decoding with two plans, which share the weights and a key-value cache."""

import numpy as np

import boxing as bx

from .model import Llama


def record_decoding(config, strategy, length, capacity, layouts=None):
    """Reads `length` tokens from position `start`, and picks the next one."""
    model = Llama(config, strategy, layouts)
    g = model.graph
    h = model.hidden(model.token_input("tokens", 1, length), g.input("start", (), "int64", model.whole), capacity)
    logits = model.logits(h[:, -1:])[:, 0]
    g.output("logits", logits, model.stages[-1].layout(logits.shape, "batch", "vocab"))
    g.output("next", logits.argmax(-1), model.whole)
    return g


class Generator:
    """Continues prompts of one length."""

    def __init__(self, config, strategy, weights, prompt_length, count, transport="auto"):
        if not 0 < prompt_length <= config.context - count:
            raise ValueError(
                f"the prompt has {prompt_length} tokens and {count} more are wanted. The prompt needs at least one, "
                f"and the model takes {config.context} in all."
            )
        self.config, self.count = config, count
        first = bx.compile(record_decoding(config, strategy, prompt_length, prompt_length + count))
        stage = strategy[0] if isinstance(strategy, list) else strategy
        is_chosen = stage.layout((1,), None) == stage.mesh.auto()
        later = record_decoding(config, strategy, 1, prompt_length + count, first.layouts if is_chosen else None)
        self.prefill = first.load(transport=transport)
        self.decode = bx.compile(later).load(transport=transport, share=self.prefill)
        bx.load_checkpoint(weights, self.prefill, names=config.weights())

    def continuation(self, prompt_ids):
        """`count` token ids, or fewer if the model ends its text."""
        ids = []
        token = self.prefill(tokens=np.array([prompt_ids]), start=0)["next"].item()
        while token not in self.config.stop_ids:
            ids.append(token)
            if len(ids) == self.count:
                break
            token = self.decode(tokens=[[token]], start=len(prompt_ids) + len(ids) - 1)["next"].item()
        return ids

    def close(self):
        self.decode.close()
        self.prefill.close()
