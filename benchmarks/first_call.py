"""The first call of each program of the suite, in new processes. Starting them and importing are not timed.

python -m benchmarks.first_call [--rounds N] [PROGRAM ...]
"""

import argparse
import tempfile
from dataclasses import replace

from benchmarks import suite
from benchmarks.frame import MPICH, Benchmark, Contestant, report
from benchmarks.frame.job import Job
from benchmarks.frame.race import Entry
from benchmarks.frame.spec import Form
from benchmarks.programs import PROGRAMS


def entry_of(name, prepare, launcher):
    contestant = Contestant(name, suite.checked_later, (launcher,), {"": {"prepare": prepare}})
    return Entry(Form(contestant, launcher, ""))


def call_once(entry, program, cache, checks):
    launcher = entry.form.launcher
    entry.job = Job(replace(launcher, variables=launcher.variables | {"BOXING_CACHE": cache}))
    try:
        entry.count, entry.warm_up = 1, False
        entry.prepare({"name": program})
        entry.round(0, entry.seconds)
        if checks:
            entry.ask("check")
    finally:
        entry.job.close()


def race(program, rounds):
    """The summaries of boxing with an empty cache beside JAX, and of boxing in a second process beside NumPy."""
    empty, second = (entry_of("boxing", suite.with_boxing, MPICH) for _ in range(2))
    jax, numpy = entry_of("jax", suite.with_jax, suite.JAX), entry_of("numpy", suite.with_numpy, suite.NUMPY)
    for turn in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for entry in jax, empty, second, numpy:
                call_once(entry, program, cache, checks=entry is second and not turn)
    return report.summarise([empty, jax]), report.summarise([second, numpy])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS), metavar="PROGRAM")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    cases = suite.cases(PROGRAMS)
    benchmarks = (
        Benchmark("first_call", "with an empty cache", cases, [], mean_targets={"jax": 1}),
        Benchmark("first_call", "in a second process", cases, [], mean_targets={"numpy": 1.5}),
    )
    pairs = {program: race(program, options.rounds) for program in options.programs}
    for index, benchmark in enumerate(benchmarks):
        summaries = {program: pair[index] for program, pair in pairs.items()}
        report.print_heading(benchmark)
        for program, summary in summaries.items():
            report.print_case(benchmark, program, summary, every_form=False)
        report.print_means(benchmark, summaries)
    return any(form["error"] for pair in pairs.values() for each in pair for form in each["forms"].values())


if __name__ == "__main__":
    raise SystemExit(main())
