"""A model's folder, and the index that says which of its files holds each tensor."""

import errno
import json
import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpu_tensor.files.stored import LONGEST_JSON, Source, Unreadable, damaged

# The first pattern that some file has decides. Folders often hold the same weights in both formats,
# beside variants of them and an optimiser's state.
_PREFERRED = (
    r"(diffusion_pytorch_)?model\.safetensors(\.index\.json)?",
    r"(diffusion_)?pytorch_model\.bin(\.index\.json)?",
    r".*\.safetensors\.index(\..*)?\.json",
    r".*\.index(\..*)?\.json",
    r".*\.safetensors",
    r"(?!training_args|optimizer|scheduler|rng_state).*\.(bin|pt|pth|ckpt|npz|npy)",
)
_SHARD = re.compile(r"-\d+-of-(?!0*1\b)\d+\b")  # one of several


@dataclass
class Index:
    shard_of: dict[str, str]  # by each tensor's name

    def shards_in(self, folder: str) -> dict[str, list[str]]:
        """Each shard's path, with its tensors' names. All are found before any is read."""
        names: dict[str, list[str]] = {}
        for name, shard in self.shard_of.items():
            names.setdefault(shard, []).append(name)
        paths = {os.path.join(folder, shard): each for shard, each in names.items()}
        if missing := [path for path in paths if not os.path.isfile(path)]:
            cause = f"load: {len(missing)} of {len(paths)} shards cannot be found; the first"
            raise FileNotFoundError(errno.ENOENT, cause, missing[0])
        return paths


def _inside_folder(shard: object) -> str:
    """Goes by the name alone: in the Hugging Face cache, each file is a link to another folder."""
    if not isinstance(shard, str):
        raise damaged("a shard's name is not a string")
    path = PurePosixPath(shard)
    if path.is_absolute() or ".." in path.parts or re.search(r"[\\:\0]", shard):
        raise Unreadable(f"names a shard outside its folder: {shard[:200]!r}")
    return str(path)


def read_index(source: Source) -> Index:
    if source.size > LONGEST_JSON:
        raise Unreadable("is JSON, but too large to be a shard index")
    try:
        content = json.loads(source.read(source.size))
    except ValueError as error:
        raise Unreadable(f"starts as JSON, but is truncated or damaged: {error}") from None
    if not isinstance(content.get("weight_map"), dict):
        raise Unreadable(
            'is JSON with no "weight_map", such as a model\'s config.json, and holds no tensors; '
            "load the model's folder"
        )
    return Index({name: _inside_folder(shard) for name, shard in content["weight_map"].items()})


def weights_in(folder: str) -> str:
    """The path of the folder's one file of weights, or of its index."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    if not any(map(_SHARD.search, names)):  # some programs write an index of their only file
        needless = {f"{name}.index.json" for name in names}
        names = [name for name in names if name not in needless]
    matches = ([name for name in names if re.fullmatch(each, name)] for each in _PREFERRED)
    found = next(filter(None, matches), [])
    if not found:
        listed = ", ".join(names[:10]) or "nothing"
        raise Unreadable(f"is a folder with no file of weights; it has {listed}")
    if all(map(_SHARD.search, found)):
        raise Unreadable(f"has shards, such as {found[0]}, but not their .index.json file")
    if len(found) > 1:
        raise Unreadable(f"has several files of weights; name one of {', '.join(found[:10])}")
    return os.path.join(folder, found[0])
