"""Model files ask for oneDNN while they choose a path for the CPU."""

__all__ = ["is_available"]


def is_available() -> bool:
    return False
