"""Scripts ask for Apple's GPUs while they choose a device."""

__all__ = ["is_available", "is_built"]


def is_available() -> bool:
    return False


is_built = is_available
