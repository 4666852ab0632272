"""One rank of `boxing run`."""

from __future__ import annotations

import os
import runpy
import sys
from contextlib import nullcontext

from boxing.frontend.traces.monitor import Monitor
from boxing.runtime.job import world
from boxing.runtime.job.team import team_of


def main(explain: str, html: str, script: str, *arguments: str) -> None:
    # From here on, a rank that fails or leaves ends the job.
    team_of(None)
    if world.rank():
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.argv, sys.path[0] = [script, *arguments], os.path.dirname(os.path.abspath(script))
    monitor, html = Monitor(), html and os.path.abspath(html)
    with monitor if explain or html else nullcontext():
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as leaving:
            if leaving.code:
                raise
    if explain and not world.rank():
        print(monitor)
    if html and not world.rank():
        if (plan := monitor.costliest()) is None:
            sys.exit("boxing: the script ran no plan, so there is no page. Use boxing.numpy or bx.jit on large arrays.")
        plan.to_html(html)


if __name__ == "__main__":
    main(*sys.argv[1:])
