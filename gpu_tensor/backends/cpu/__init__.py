"""The NumPy backend."""


def get_cpu_capability() -> str:
    """Libraries ask which of PyTorch's vectorised kernels there are: none."""
    return "DEFAULT"
