"""`plan.predicted_run_seconds` against measured runs of the other benchmarks' programs, after `boxing calibrate`.

    python -m benchmarks run_predictions

The machine's speed drifts, so calibrations and runs take turns, and each case has the medians of its rounds.
The error of a case is |predicted - measured| / measured, and the target is a median of at most 30%.
"""

import sys
from functools import partial
from statistics import median

import numpy as np

from benchmarks import exchange, kernels, mlp
from benchmarks._calibrated import launch, run_seconds, short_llama, with_pretrained
from benchmarks._llama import BATCH, LENGTH, tensor_parallel
from benchmarks.frame.report import duration, verdict

TARGET = 0.3
ROUNDS = 3
SECONDS_A_CASE = 0.2


def programs(config):
    from examples.llm.finetuning import record_training
    from examples.llm.generation import record_decoding

    for module in mlp, kernels:
        for benchmark in module.BENCHMARKS:
            for case, arguments in benchmark.cases.items():
                yield f"{benchmark.name}/{case}", partial(module.record, **arguments)
    for kind in "all_reduce", "reduce_scatter", "all_gather", "all_to_all":
        yield f"exchange/{kind}-4MiB", partial(exchange.record, kind, 4 << 20)
    yield "llama/prefill", partial(record_decoding, config, tensor_parallel(), LENGTH, LENGTH + 2)
    yield "llama/decode", partial(record_decoding, config, tensor_parallel(), 1, LENGTH + 2)
    yield "llama/train", partial(record_training, config, tensor_parallel(), BATCH, LENGTH)


def compare():
    import boxing as bx
    from boxing.cli.calibrate import calibrated
    from boxing.cost import timeline
    from boxing.runtime.job.team import team_of

    config, cases = short_llama(8), {}
    for name, record in programs(config):
        plan = bx.compile(record())
        exe = with_pretrained(plan.load(), config) if name.startswith("llama") else plan.load()
        cases[name] = plan, exe, min(max(int(SECONDS_A_CASE / run_seconds(exe, 3)), 3), 100)
    rounds = []
    for _ in range(ROUNDS):
        topology = calibrated(team_of(None), 64 << 20, "auto")
        rounds.append(
            [(timeline.run_seconds(plan.facts.program, topology), run_seconds(*rest)) for plan, *rest in cases.values()]
        )
    if bx.rank() != 0:
        return
    print(f"{'case':32} {'predicted':>10} {'measured':>10} {'error':>6}")
    errors = []
    for name, (predicted, measured) in zip(cases, np.median(rounds, axis=0)):
        errors.append(abs(predicted / measured - 1))
        print(f"{name:32} {duration(predicted):>10} {duration(measured):>10} {predicted / measured - 1:+6.0%}")
    print(f"median error {median(errors):.0%}, worst {max(errors):.0%}   {verdict('<=', TARGET, median(errors))}")


if __name__ == "__main__":
    compare() if sys.argv[1:] else launch("benchmarks.run_predictions", "compare")
