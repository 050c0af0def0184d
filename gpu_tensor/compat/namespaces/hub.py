"""Opens the weights in PyTorch's download folder. Every other name raises when it is called."""

import os
from typing import Any
from urllib.parse import urlparse

from gpu_tensor.compat.absent import explainer
from gpu_tensor.files import load

__all__ = ["get_dir", "load_state_dict_from_url"]
__getattr__ = explainer(__name__)


def _get_torch_home() -> str:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    return os.path.expanduser(os.environ.get("TORCH_HOME", usual))


def get_dir() -> str:
    return os.path.join(_get_torch_home(), "hub")


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """As in PyTorch, the hash of a file that is already there is not checked."""
    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    path = os.path.join(folder, file_name or os.path.basename(urlparse(url).path))
    if not os.path.exists(path):
        raise FileNotFoundError(f"gpu_tensor downloads nothing; save {url} as {path}")
    return load(path, map_location=map_location)
