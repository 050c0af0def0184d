"""Convolutions run on our own kernels, so cuDNN's flags can be set and change nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["is_available", "version", "flags", "enabled", "benchmark", "deterministic"]
__all__ += ["allow_tf32"]

enabled = benchmark = deterministic = allow_tf32 = False


def is_available() -> bool:
    return False


def version() -> None:
    return None


@contextmanager
def flags(*arguments: object, **keywords: object) -> Iterator[None]:
    yield
