"""Fine-tuning with AdamW. A step's batch depends only on the step's number, so a resumed run repeats nothing."""

import numpy as np

import boxing as bx

from .model import Llama


def record_training(config, strategy, batch, length, micro_batches=1):
    model = Llama(config, strategy)
    g, weights = model.graph, list(model.weights.values())
    losses, gradients = [], None
    for loss in model.losses(batch, length, micro_batches):
        losses.append(loss)
        terms = bx.grad(loss, weights)
        gradients = terms if gradients is None else [total + term for total, term in zip(gradients, terms)]
    optimizer = bx.optim.AdamW(
        g.input("lr", (), "float64", model.whole),
        weight_decay=lambda name: 0.0 if "norm" in name else 0.01,
        clip_norm=1.0,
    )
    g.output("gradient_norm", optimizer.step(g, weights, gradients), model.whole)
    g.output("loss", sum(losses[1:], losses[0]), model.whole)
    return g


class Trainer:
    """Trains on windows of `ids`, from the weights in a file or folder, or from where a checkpoint stopped."""

    def __init__(self, config, strategy, ids, batch, length, transport="auto", micro_batches=1):
        if not length < len(ids) or length > config.context:
            raise ValueError(
                f"windows of {length} tokens need a text of more than that, and this one has {len(ids)}; the model "
                f"takes at most {config.context}. Give a longer text, or a smaller --length."
            )
        self.config, self.batch = config, batch
        self.windows = np.lib.stride_tricks.sliding_window_view(np.asarray(ids, "int64"), length + 1)
        graph = record_training(config, strategy, batch, length, micro_batches)
        self.exe = bx.compile(graph).load(transport=transport)

    def start_from(self, weights):
        bx.load_checkpoint(weights, self.exe, names=self.config.weights())

    def resume_from(self, checkpoint):
        try:
            bx.load_checkpoint(checkpoint, self.exe)
        except LookupError:
            raise ValueError(
                f"{checkpoint} is not a training run of this model, so it was left alone. Name another --checkpoint."
            ) from None

    @property
    def steps_done(self):
        return int(self.exe.variables["optim.step"].numpy())

    def step(self, lr):
        """Train on the next batch, and return its loss."""
        rows = self.windows[np.random.default_rng(self.steps_done).integers(len(self.windows), size=self.batch)]
        results = self.exe(tokens=rows[:, :-1], targets=rows[:, 1:], lr=lr)
        loss, norm = float(results["loss"]), float(results["gradient_norm"])
        if not np.isfinite([loss, norm]).all():
            raise ValueError(
                f"step {self.steps_done} has a loss of {loss:.4g} and a gradient norm of {norm:.4g}, so it was not "
                "saved. Try a smaller --lr."
            )
        return loss
