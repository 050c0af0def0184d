"""Finds a model's configuration, tokenizer and weights, in a folder or on huggingface.co."""

import json
from pathlib import Path
from types import SimpleNamespace

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer


def path(model, file):
    """`model` is a folder or a name, here and below."""
    folder = Path(model).expanduser()
    return str(folder / file) if folder.is_dir() else hf_hub_download(model, file)


def settings(model, file="config.json"):
    return SimpleNamespace(**json.loads(Path(path(model, file)).read_text(encoding="utf-8")))


def config_and_tokenizer(model, model_type):
    config = settings(model)
    if (found := getattr(config, "model_type", "different")) != model_type:
        raise ValueError(f"{model} is a {found} model, not a {model_type} one")
    return config, Tokenizer.from_file(path(model, "tokenizer.json"))


def load(model, model_type, prefix):
    """Those two, and the weights as NumPy arrays, named without `prefix`."""
    config, tokenizer = config_and_tokenizer(model, model_type)
    weights = load_file(path(model, "model.safetensors"))
    return config, tokenizer, {name.removeprefix(prefix): x for name, x in weights.items()}
