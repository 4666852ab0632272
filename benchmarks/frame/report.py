"""From rounds to ratios, and their table."""

import os
import platform
import subprocess
import textwrap
from statistics import geometric_mean, median

import numpy as np

from benchmarks.frame.environments import ALONE, RANKS

ROW = "{:26} {:14} {:>9} {:>7}  {:21} {:14} {}"


def machine():
    code = "import numpy, threadpoolctl as t; print(*[each.get('architecture') for each in t.threadpool_info()])"
    blas = subprocess.check_output([*ALONE.command(), "-c", code], env=ALONE.process_variables(), text=True).split()
    return {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "ranks": RANKS,
        "numpy": np.__version__,
        "blas": blas,
    }


def summarise(entries):
    """Plain data: every form's rounds, and for each contestant its best form, or None if all failed."""
    forms, contestants = {}, {}
    for entry in entries:
        forms[entry.form.name] = {"error": entry.error, "heats": entry.heats, "seconds": entry.seconds}
        contestants.setdefault(entry.form.contestant.name)
    finished = [entry for entry in entries if entry.seconds and not entry.error]
    finished.sort(key=lambda entry: median(entry.seconds), reverse=True)
    best = {entry.form.contestant.name: entry for entry in finished}
    for name, entry in best.items():
        contestants[name] = {
            "form": entry.form.name,
            "seconds": median(entry.seconds),
            "page_faults": median(entry.faults),
            "facts": entry.facts,
        }
        if name != "boxing" and "boxing" in best:
            ratios = np.percentile(np.divide(entry.seconds, best["boxing"].seconds), [50, 10, 90])
            contestants[name] |= dict(zip(("ratio", "low", "high"), ratios.tolist()))
    return {"contestants": contestants, "forms": forms}


def print_heading(benchmark):
    print(f"\n{benchmark.name}: {benchmark.title}")
    print_row("case", "contestant", "time", "faults", "over boxing (10-90%)", "target", "best form")


def print_case(benchmark, case, summary, every_form):
    for name, result in summary["contestants"].items():
        if result is None:
            print_row(case, name, "FAILED")
        else:
            ratio = "{ratio:.2f} ({low:.2f}-{high:.2f})".format(**result) if "ratio" in result else ""
            target = verdict(">=", benchmark.targets.get(name), result.get("ratio"))
            time, faults = duration(result["seconds"]), f"{result['page_faults']:.0f}"
            print_row(case, name, time, faults, ratio, target, result["form"].partition("/")[2])
            for fact, value in result["facts"].items():
                limit = benchmark.limits.get(fact) if name == "boxing" else None
                print_row("", f"  {fact}", f"{value:.2f}", "", "", verdict("<=", limit, value))
        case = ""
    errors = {}
    for name, form in summary["forms"].items():
        if form["error"]:
            errors.setdefault("\n".join(form["error"].strip().splitlines()[-4:]), []).append(name)
        elif every_form:
            print_row("", "", duration(median(form["seconds"] or form["heats"])), "", "", "", name)
    for error, names in errors.items():
        print(f"  failed: {', '.join(names)}\n{textwrap.indent(error, '    ')}", flush=True)


def print_means(benchmark, summaries):
    """Print and return the geometric means. One is held to its target only if it covers every case."""
    means = {}
    for peer, target in benchmark.mean_targets.items():
        results = [summary["contestants"].get(peer) or {} for summary in summaries.values()]
        ratios = [result["ratio"] for result in results if "ratio" in result]
        if len(ratios) > 1:
            mean = means[peer] = geometric_mean(ratios)
            judged = verdict(">=", target, mean if len(ratios) == len(benchmark.cases) else None)
            print_row(f"geometric mean of {len(ratios)}", peer, "", "", f"{mean:.2f}", judged)
    return means


def verdict(relation, target, value):
    if target is None:
        return ""
    if value is None:
        return f"{relation} {target:.3g}"
    met = value >= target if relation == ">=" else value <= target
    return f"{relation} {target:.3g} {'met' if met else 'MISSED'}"


def duration(seconds):
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def print_row(*cells):
    print(ROW.format(*cells, *[""] * 7).rstrip(), flush=True)
