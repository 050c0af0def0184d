"""Device names, the default device, and the backend behind each."""

from __future__ import annotations

import os
import re
import threading
import warnings
from functools import cache
from typing import Any, ClassVar

from gpu_tensor.backends.cuda.runtime import discovery

_NAME = re.compile(r"(cpu|cuda|meta)(?::(0|[1-9][0-9]{0,2}))?")


class device:
    """A place: "cpu", "cuda", "cuda:N" or "meta". As a context, this thread's default device.

    Each is one object, so they compare by identity.
    """

    __slots__ = ("type", "index")
    _known: ClassVar[dict[str, device]] = {}
    type: str
    index: int | None

    def __new__(cls, type: DeviceLike, index: int | None = None) -> device:
        if not isinstance(type, device | str | int):
            raise TypeError(f"a device is a name such as 'cuda' or a GPU's number, not {type!r}")
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        name = name if index is None else f"{name}:{index}"
        if name in cls._known:
            return cls._known[name]
        match = _NAME.fullmatch(name)
        if match is None:
            known = "'cpu', 'cuda', 'cuda:N' and 'meta'"
            raise RuntimeError(f"unknown device {name!r}; there are {known}")
        self = super().__new__(cls)
        self.type, self.index = match[1], None if match[2] is None else int(match[2])
        return cls._known.setdefault(name, self)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type='{self.type}'{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> device:
        _entered.setdefault(threading.get_ident(), []).append(_usable(self))
        return self

    def __exit__(self, *error: object) -> None:
        contexts = _entered[threading.get_ident()]
        contexts.pop()
        if not contexts:
            del _entered[threading.get_ident()]


DeviceLike = device | str | int
CPU = device("cpu")
META = device("meta")

_chosen_default: device | None = None
_prefers_gpu = True
_entered: dict[int, list[device]] = {}  # the contexts of each thread that is in one


def resolve(name: DeviceLike | None) -> device:
    """The device that a tensor made with `device=name` lives on; raises if it is unusable."""
    if name is None:
        contexts = _entered.get(threading.get_ident()) if _entered else None
        name = contexts[-1] if contexts else _chosen_default or _automatic_default()
    if name is CPU:
        return CPU
    wanted = device(name)
    if wanted.type != "cuda":
        return CPU if wanted.type == "cpu" else META
    return device("cuda", discovery.usable_index(wanted.index))


@cache
def _automatic_default() -> device:
    if name := os.environ.get("GPU_TENSOR_DEVICE", "").strip():
        return device(name.lower())
    if not _prefers_gpu:
        return CPU
    found = discovery.survey()
    if found.needs_attention:
        warnings.warn(f"gpu_tensor is using the CPU: {found.obstacle}", stacklevel=2)
    return device("cuda") if found.gpus else CPU


def prefer_cpu() -> None:
    """Makes the automatic choice PyTorch's, for programs that were written for it."""
    global _prefers_gpu
    _prefers_gpu = False
    _automatic_default.cache_clear()


def get_default_device() -> device:
    """Where new tensors are made: the GPU if one is usable, unless another device was chosen."""
    return resolve(None)


def set_default_device(device: DeviceLike | None) -> None:
    """Chooses where new tensors are made; None goes back to the automatic choice."""
    global _chosen_default
    _chosen_default = None if device is None else _usable(device)


def _usable(name: DeviceLike) -> device:
    resolve(name)
    return device(name)  # unresolved, so that plain "cuda" keeps following the current GPU
