"""Op definitions, each beside the NumPy functions that record it. Importing a module registers them."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
