"""`plan.predicted_run_seconds` against measured runs of the other benchmarks' programs, after `boxing calibrate`.

    python -m benchmarks run_predictions

The error of a case is |predicted - measured| / measured, and the target is a median of at most 30%.
"""

from functools import partial
from statistics import median

from benchmarks import exchange, kernels, mlp
from benchmarks._calibrated import calibrate_and_run, run_seconds, short_llama, with_pretrained
from benchmarks._llama import BATCH, LENGTH, tensor_parallel
from benchmarks.frame.report import duration, verdict

TARGET = 0.3
SECONDS_A_CASE = 0.5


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


def compare(path):
    import boxing as bx

    config, errors = short_llama(8), []
    show = print if bx.rank() == 0 else lambda line: None
    show(f"{'case':32} {'predicted':>10} {'measured':>10} {'error':>6}")
    for name, record in programs(config):
        plan = bx.compile(record(), topology=bx.Topology.load(path))
        with plan.load() as exe:
            if name.startswith("llama"):
                with_pretrained(exe, config)
            runs = min(max(int(SECONDS_A_CASE / run_seconds(exe, 3)), 5), 200)
            predicted, measured = plan.predicted_run_seconds, run_seconds(exe, runs)
        errors.append(abs(predicted / measured - 1))
        show(f"{name:32} {duration(predicted):>10} {duration(measured):>10} {predicted / measured - 1:+6.0%}")
    show(f"median error {median(errors):.0%}, worst {max(errors):.0%}   {verdict('<=', TARGET, median(errors))}")


if __name__ == "__main__":
    calibrate_and_run("benchmarks.run_predictions", compare)
