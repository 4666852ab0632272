"""A Llama's AdamW step on 2 ranks with every layout `auto`, beside the five named strategies.

    python -m benchmarks llama_auto

The model is SmolLM2's first layers. All six plans are loaded in one job, and take turns in shuffled order.
"""

import random
import sys
import tempfile
from statistics import median

import numpy as np

from benchmarks._calibrated import launch, run_seconds, short_llama, with_pretrained
from benchmarks.frame import RANKS
from benchmarks.frame.report import duration, verdict

LAYERS, BATCH, LENGTH = 4, 2, 64
ROUNDS = 9
TARGET = 1 / 1.05


def compare(path):
    import boxing as bx
    from examples.llm.finetuning import record_training
    from examples.llm.model import STRATEGIES, make_strategy

    config, plans, loaded = short_llama(LAYERS), {}, {}
    for name in STRATEGIES:
        model = RANKS if name in ("tensor", "2d") else 1
        strategy = make_strategy(name, bx.Mesh(data=RANKS // model, model=model), config)
        plans[name] = bx.compile(record_training(config, strategy, BATCH, LENGTH), topology=bx.Topology.load(path))
        loaded[name] = with_pretrained(plans[name].load(), config)
        run_seconds(loaded[name], 1)
    losses = [float(exe.outputs["loss"]) for exe in loaded.values()]
    np.testing.assert_allclose(losses, losses[0], rtol=1e-4)
    times, rng = {name: [] for name in STRATEGIES}, random.Random(0)
    for _ in range(ROUNDS):
        for name in rng.sample(STRATEGIES, len(STRATEGIES)):
            times[name].append(run_seconds(loaded[name], 1))
    if bx.rank() == 0:
        for name, each in times.items():
            print(f"  {name:7}{duration(median(each)):>10}, predicted {duration(plans[name].predicted_run_seconds)}")
        best = min((name for name in STRATEGIES if name != "auto"), key=lambda name: median(times[name]))
        low, ratio, high = np.percentile(np.divide(times[best], times["auto"]), [10, 50, 90])
        print(f"  {best}/auto {ratio:.2f} ({low:.2f}-{high:.2f})   {verdict('>=', TARGET, ratio)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        compare(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            launch("boxing", "calibrate", "--output", f"{folder}/topology.json")
            launch("benchmarks.llama_auto", f"{folder}/topology.json")
