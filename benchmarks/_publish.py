"""Print saved results as the tables of docs/performance.md, and draw its plot.

python -m benchmarks._publish build/benchmarks/RUN.json [LATER.json ...]
"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.frame.environments import ROOT
from benchmarks.frame.report import duration

PLOT = ROOT / "docs" / "performance.png"
AHEAD, BEHIND = "#1f6fb4", "#c2451e"


def races(paths):
    """The benchmarks that have peers. A case in a later file replaces the same one in an earlier."""
    merged = {}
    for path in paths:
        run = json.loads(Path(path).read_text())
        for name, benchmark in run["benchmarks"].items():
            forms = [form for summary in benchmark["cases"].values() for form in summary["forms"].values()]
            if run["quick"] or any(form["error"] for form in forms):
                sys.exit(f"{name} in {path} was a quick run, or a contestant failed. Run it again in full.")
            earlier = merged.get(name, {}).get("cases", {})
            merged[name] = benchmark | {"cases": earlier | benchmark["cases"]}
    return {name: each for name, each in merged.items() if each["targets"] or each["geometric_means"]}


def peers_in(summary):
    return {peer: result for peer, result in summary["contestants"].items() if result and "ratio" in result}


def table(benchmark):
    peers = list(dict.fromkeys(peer for summary in benchmark["cases"].values() for peer in peers_in(summary)))
    targets = benchmark["targets"]
    titles = [f"{peer} (target {targets[peer]:.3g})" if peer in targets else peer for peer in peers]
    rows = [["case", "boxing", *titles], ["---"] * (2 + len(peers))]
    for case, summary in benchmark["cases"].items():
        cells = dict.fromkeys(peers, "")
        for peer, result in peers_in(summary).items():
            stress = "**" if result["ratio"] < targets.get(peer, 0) else ""
            cells[peer] = "{0}{ratio:.2f}{0} ({low:.2f}-{high:.2f})".format(stress, **result)
        rows.append([case, duration(summary["contestants"]["boxing"]["seconds"]), *cells.values()])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def draw(benchmarks):
    rows = [
        (f"{name} {case}, {peer}", result, benchmark["targets"].get(peer))
        for name, benchmark in benchmarks.items()
        for case, summary in benchmark["cases"].items()
        for peer, result in peers_in(summary).items()
    ]
    figure = Figure((8, 0.9 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for at, (_, result, target) in enumerate(rows):
        colour = AHEAD if result["ratio"] >= 1 else BEHIND
        axes.plot([result["low"], result["high"]], [at, at], color=colour, alpha=0.45, linewidth=3)
        axes.plot(result["ratio"], at, "o", color=colour, markersize=4)
        if target:
            axes.plot(target, at, "k|")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(rows), -1), xlabel="the peer's time over boxing's")
    axes.set_title("Median, 10th to 90th percentile, and target ( | )", fontsize=10)
    ticks = [0.5, 1, 2, 4, 8, 16, 32]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows], fontsize=7.5)
    axes.minorticks_off()
    axes.grid(alpha=0.2)
    figure.savefig(PLOT, dpi=100)


if __name__ == "__main__":
    results = races(sys.argv[1:])
    for name, benchmark in results.items():
        print(f"{name}\n\n{table(benchmark)}\n")
        for peer in benchmark["geometric_means"]:
            ratios = [peers_in(summary)[peer]["ratio"] for summary in benchmark["cases"].values()]
            print(f"geometric mean against {peer}: {geometric_mean(ratios):.2f}\n")
    draw(results)
