from contextlib import ExitStack, contextmanager
from unittest import mock

from boxing.frontend.traces import loops
from boxing.runtime.tiling import limits
from boxing.runtime.tiling.tiler import Tiler
from tests.backends.support import fuse_everything


@contextmanager
def tiled(**changes):
    """Tile small arrays from the first run. It gives a list: for each tiled run, how many earlier ones had to wait."""
    low = {"LEAST_BYTES": 1, "STEP_BYTES": 0, "SWEEP_BYTES": 8192, "STRIP_BYTES": 16384, "GAP_BYTES": 0}
    depths, calls_on = [], Tiler.calls_on

    def noted(tiler, *args):
        depth = tiler._state.runs
        if (calls := calls_on(tiler, *args)) is not None:
            depths.append(depth)
        return calls

    with ExitStack() as patches:
        fuse_everything(lambda *args: patches.enter_context(mock.patch.object(*args)))
        patches.enter_context(mock.patch.multiple(limits, **(low | changes)))
        patches.enter_context(mock.patch.multiple(loops, SHORT=16, LARGE=0))
        patches.enter_context(mock.patch.object(Tiler, "calls_on", noted))
        yield depths
