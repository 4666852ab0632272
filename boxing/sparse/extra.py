"""Late imports of what only an extra provides."""

import importlib
from types import ModuleType

from boxing.errors import MissingExtraError


def import_extra(module: str, needed_by: str, extra: str = "sparse") -> ModuleType:
    """Import a package of that extra, or a module of ours that needs one."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{needed_by} needs {error.name}, which is not installed. "
            f'Install the [{extra}] extra: run pip install ".[{extra}]" in the boxing checkout.'
        ) from error
