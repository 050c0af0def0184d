"""Lets `pickle` find the functions that factories made."""

import sys
from types import FunctionType


def _is_found_by_name(function: FunctionType) -> bool:
    found: object = sys.modules.get(function.__module__)
    for part in function.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is function


def adopt_functions(module: str, of_class: type | None = None) -> None:
    """Records a module, or its class, as the home of its public functions that have no other."""
    owner, prefix = (of_class, f"{of_class.__name__}.") if of_class else (sys.modules[module], "")
    functions = [each for each in vars(owner).items() if type(each[1]) is FunctionType]
    aliases_last = sorted(functions, key=lambda each: each[0] != each[1].__name__)
    for name, function in aliases_last:
        if not name.startswith("_") and not _is_found_by_name(function):
            function.__module__, function.__qualname__ = module, prefix + name
