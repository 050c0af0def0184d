"""PyTorch's rules, applied once for every device: shapes, dtypes, errors and aliasing."""

custom_ops: dict[str, object] = {}  # by namespace; programs look for these in `torch.ops`


def __getattr__(name: str) -> object:
    if name not in custom_ops:
        raise AttributeError(f"ops has no {name!r}: it holds only what library.custom_op registers")
    return custom_ops[name]


def load_library(path: str) -> None:
    """Libraries such as torchvision catch this error, and go on without their compiled ops."""
    raise OSError(f"gpu_tensor cannot load {path}, an extension of PyTorch")
