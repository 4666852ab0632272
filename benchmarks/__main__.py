"""Time boxing beside its peers, and print each ratio next to its target.

    python -m benchmarks                  everything
    python -m benchmarks --list           the names of the cases and contestants
    python -m benchmarks mlp kernels      by the start of a name, or a pattern such as 'exchange/*-4MiB'
    python -m benchmarks exchange/all_reduce-4MiB --quick --only boxing/mpich mpi4py/openmpi

Method. Every contestant is a job of its own, on 2 ranks unless it is a one-process program, with a warm
allocator. All jobs sleep on a socket, and are woken one at a time, in shuffled order, for a short round.
Every iteration rewrites the inputs and reads the results. Results are checked against NumPy before and
after the rounds. A contestant has several forms (MPI library, thread level, in place or not); trial rounds
pick its fastest two, and the faster of those counts. A ratio is the peer's time over boxing's within one
round, so above 1 boxing is ahead; the table gives its median, and its 10th to 90th percentile.

The peers install into .venv-openmpi and .venv-peers on first use. Every round's time is saved as JSON.
A contestant that fails is reported and the rest go on; the exit status is then 1.

To add a benchmark, add a module here with a list called BENCHMARKS: see frame/spec.py, and
many_tensors.py for a short example. Every environment imports that module, so import boxing, mpi4py and
the peers inside its functions. A module without that list is run as a script.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.frame import report
from benchmarks.frame.environments import ALONE, ROOT
from benchmarks.frame.race import Race


def discover():
    """The benchmarks that the modules declare, and the names of the modules that are scripts."""
    benchmarks, scripts = [], []
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        if "\nBENCHMARKS = " in path.read_text():
            benchmarks += importlib.import_module(f"benchmarks.{path.stem}").BENCHMARKS
        else:
            scripts.append(path.stem)
    return benchmarks, scripts


def matches(name, patterns):
    return not patterns or any(fnmatchcase(name, f"{pattern}*") for pattern in patterns)


def argument_parser():
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="benchmark/case, its start, or a pattern")
    parser.add_argument("--only", nargs="+", metavar="FORM", help="contestant/launcher/variant, likewise")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds")
    parser.add_argument("--forms", action="store_true", help="print the time of every form")
    parser.add_argument("--list", action="store_true", help="list what would run")
    default = ROOT / "build" / "benchmarks" / time.strftime("%Y%m%d-%H%M%S.json")
    parser.add_argument("--json", type=Path, default=default, help="default: under build/benchmarks/")
    return parser


def main():
    parser = argument_parser()
    options = parser.parse_args()
    benchmarks, scripts = discover()
    known = scripts + [f"{benchmark.name}/{case}" for benchmark in benchmarks for case in benchmark.cases]
    for pattern in options.names:
        if not any(matches(name, [pattern]) for name in known):
            parser.error(f"no benchmark matches {pattern!r}; --list shows their names")
    scripts = [name for name in scripts if matches(name, options.names) and not options.only]
    entries = []
    for benchmark in benchmarks:
        cases = [case for case in benchmark.cases if matches(f"{benchmark.name}/{case}", options.names)]
        forms = [form for form in benchmark.forms() if matches(form.name, options.only)]
        if cases and forms:
            entries.append((benchmark, cases, forms))
    if not entries and not scripts:
        parser.error("--only matches no contestant of these benchmarks; --list shows their names")
    if options.list:
        for benchmark, cases, forms in entries:
            print(f"{benchmark.name}\n  cases: {' '.join(cases)}\n  forms: {' '.join(f.name for f in forms)}")
        print(*scripts, sep="\n")
        return 0

    results = {"machine": report.machine(), "quick": options.quick, "benchmarks": {}}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    failed = False
    for benchmark, cases, forms in entries:
        report.print_heading(benchmark)
        summaries = {}
        entry = results["benchmarks"][benchmark.name] = {"targets": benchmark.targets, "cases": summaries}
        with Race(forms, options.quick) as race:
            for case in cases:
                summaries[case] = report.summarise(race.run(benchmark.cases[case]))
                report.print_case(benchmark, case, summaries[case], options.forms)
                failed |= any(form["error"] for form in summaries[case]["forms"].values())
        entry["geometric_means"] = report.print_means(benchmark, summaries)
        options.json.write_text(json.dumps(results, indent=1))
    # Compile times must not come from an earlier run.
    variables = replace(ALONE, warm=False).process_variables() | {"BOXING_CACHE": "off"}
    for name in scripts:
        print(f"\n{name}", flush=True)
        failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, env=variables).returncode != 0
    if entries:
        print(f"\nSaved {options.json}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
