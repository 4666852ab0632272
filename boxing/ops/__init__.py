"""Op definitions, each beside the NumPy functions that record it. Importing a module registers them."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
