"""What `compile` makes of a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpu_tensor.fusion import compile
from gpu_tensor.nn.modules.module import Module


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


class OptimizedModule(Module):
    """Calls a module with its ops fused, and otherwise stands for it.

    The names are PyTorch's, as checkpoints and the code that reads them know "_orig_mod.".
    """

    _orig_mod: Module
    _compiled_forward: Callable[..., Any]

    def __init__(self, module: Module, **options: Any) -> None:
        super().__init__()
        vars(self).update(_compile_options=options, _compiled_forward=compile(_call, **options))
        del vars(self)["training"]  # which is the original's
        self._modules["_orig_mod"] = module

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled_forward(self._orig_mod, *args, **kwargs)

    def _holder_of(self, name: str) -> Any:
        return super() if name in vars(self) or hasattr(type(self), name) else self._orig_mod

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name == "_orig_mod" else getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._holder_of(name).__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._holder_of(name).__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in super().__getstate__().items()
            if key != "_compiled_forward"
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            {**state, "_compiled_forward": compile(_call, **state["_compile_options"])}
        )

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *dir(self._orig_mod)}]

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)
