"""Makes `import torch` give gpu_tensor, for `python -m gpu_tensor run` and `%load_ext`."""

from __future__ import annotations

import multiprocessing.spawn
import operator
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution, DistributionFinder
from types import ModuleType
from typing import Any, NoReturn

from gpu_tensor import devices, dtypes
from gpu_tensor.compat import absent

PYTORCH_VERSION = "2.13.0"  # the one whose behaviour we follow


def _release(version: str | tuple[Any, ...]) -> list[int]:
    text = version if isinstance(version, str) else ".".join(map(str, version))
    numbers = [int(each) for each in re.findall(r"\d+", re.split(r"[^\d.]", text)[0])]
    return numbers + [0] * (3 - len(numbers))


def _by_release(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    return lambda self, other: compare(
        _release(self), _release(other if isinstance(other, tuple) else str(other))
    )


class _Version(str):
    """Ordered by its numbers, as `torch.__version__` is: as text, "2.13" is less than "2.8"."""

    __lt__, __le__ = _by_release(operator.lt), _by_release(operator.le)
    __gt__, __ge__ = _by_release(operator.gt), _by_release(operator.ge)


class _Metadata(Distribution):
    """Libraries ask `importlib.metadata` whether torch is there, and for its version."""

    def read_text(self, filename: str) -> str | None:
        version = sys.modules["gpu_tensor"].__version__
        return f"Name: torch\nVersion: {version}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> NoReturn:
        raise FileNotFoundError(f"torch is gpu_tensor here, and so has no file {path}")


class _Importer(DistributionFinder, Loader):
    """Gives our module for each `torch.*`, and placeholders for the modules of training."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, within = name.partition(".")
        if package not in ("torch", "gpu_tensor"):
            return None
        ours = f"gpu_tensor.{within}"
        if reason := absent.reason_for(ours):
            # `from torch.nn import LSTM` ends here too, and would hide a ModuleNotFoundError.
            error = ModuleNotFoundError if package == "torch" else ImportError
            raise error(f"torch.{within} is not in gpu_tensor: {reason}", name=name)
        if package != "torch":
            return None
        if ours in sys.modules or PathFinder.find_spec(ours, path):
            return ModuleSpec(name, self, loader_state=lambda: import_module(ours))
        if absent.placeholder_reason(ours):
            return ModuleSpec(name, self, loader_state=lambda: absent.placeholder_module(ours))
        return None

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> list[Distribution]:
        return [_Metadata()] if context and context.name == "torch" else []

    def exec_module(self, module: ModuleType) -> None:
        """The import gives whatever is in `sys.modules` afterwards, and drops the blank module."""
        assert module.__spec__ is not None
        ours = sys.modules[module.__name__] = module.__spec__.loader_state()
        # The first import of `nn.utils.weight_norm` would put that module in its function's place.
        for name, value in list(vars(ours).items()):
            if (submodule := sys.modules.get(f"{ours.__name__}.{name}", value)) is not value:
                sys.modules[f"{module.__name__}.{name}"] = submodule


class _InstallWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _pass_on_to_workers() -> None:
    """A worker that is not forked unpickles its preparation data before it imports the script.

    An environment variable would reach every other program that the script starts, too.
    """
    usual = multiprocessing.spawn.get_preparation_data

    def with_alias(name: str) -> dict[str, Any]:
        return {**usual(name), "gpu_tensor": _InstallWhenUnpickled()}

    multiprocessing.spawn.get_preparation_data = with_alias
    multiprocessing.set_forkserver_preload([])  # else the server would import the script first


def install() -> None:
    package = sys.modules["gpu_tensor"]
    found = sys.modules.get("torch")
    if found is package:
        return
    if found is not None:
        raise ImportError(
            "PyTorch is already imported, so `import torch` cannot give gpu_tensor; restart "
            "Python or the notebook's kernel, and load gpu_tensor before anything imports torch"
        )
    version = _Version(f"{PYTORCH_VERSION}+gpu.tensor.{package.__version__}")
    vars(package)["__version__"] = version
    sys.meta_path.insert(0, _Importer())
    sys.modules["torch"] = package
    devices.prefer_cpu()
    dtypes.shown_package = "torch"
    _pass_on_to_workers()
