"""Late imports of what only the [sparse] extra provides."""

import importlib
from types import ModuleType

from boxing.errors import MissingExtraError


def import_extra(module: str, needed_by: str) -> ModuleType:
    """Import numba, scipy, or a module of ours that needs them."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{needed_by} needs {error.name}, which is not installed. "
            'Install the [sparse] extra: run pip install ".[sparse]" in the boxing checkout.'
        ) from error
