"""Family U: the model examples, end to end, beside the same code on PyTorch."""

import builtins
from collections.abc import Callable
from functools import cached_property
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.case import Family
from benchmarks.contenders import EAGER, OURS
from benchmarks.results import ROOT
from benchmarks.workload import relative_error

EXAMPLES = ROOT / "examples"
SENTENCE = "The quick brown fox jumps over the lazy dog, and then it runs home through the woods."
SENTENCES = [" ".join(SENTENCE.split()[: 6 + number % 12]) for number in range(32)]
TONE = np.sin(np.arange(480_000) / 5).astype(np.float32)


class Task(NamedTuple):
    name: str
    description: str
    example: str
    model_class: str
    function: Callable

    # The rest of what the harness asks of a case. Weights are larger than any cache.
    dtype = "float32"
    operand_bytes = ()
    result_bytes = least_bytes = flops = 0


def example_on(name, library):
    """A copy of an example's module, for which importing gpu_tensor gives the library."""

    def import_(name, *arguments):
        return library if name == "gpu_tensor" else __import__(name, *arguments)

    spec = spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = module_from_spec(spec)
    module.__builtins__ = vars(builtins) | {"__import__": import_}
    spec.loader.exec_module(module)
    return module


class ModelWorkload:
    tolerance = 1e-4

    def __init__(self, case, seed=0):
        """Raises ImportError or FileNotFoundError if something is absent. Nothing is downloaded."""
        import huggingface_hub
        import torch

        self.case, self.torch = case, torch
        model = example_on(case.example, self.torch).MODEL
        found = huggingface_hub.try_to_load_from_cache(model, "model.safetensors")
        if not isinstance(found, str):
            raise FileNotFoundError(f"no weights; run the example {case.example} once to get them")
        self.folder = str(Path(found).parent)

    def _model(self, library, device):
        example = example_on(self.case.example, library)
        model = getattr(example, self.case.model_class)(self.folder, device)
        return model.requires_grad_(False) if isinstance(model, library.nn.Module) else model

    def operands(self, contender):
        return [self._model(contender.library, contender.device)]

    def function(self, contender):
        return self.case.function

    @cached_property
    def expected(self):
        """From PyTorch on the CPU, in float64."""
        torch, model = self.torch, self._model(self.torch, "cpu")
        if isinstance(model, torch.nn.Module):
            model.double()
        else:
            model.weights = {name: weight.double() for name, weight in model.weights.items()}
        torch.set_default_dtype(torch.float64)
        try:
            return np.array(self.case.function(model))
        finally:
            torch.set_default_dtype(torch.float32)

    def error(self, contender, result):
        if self.expected.dtype.kind == "i":
            return 0.0 if result == self.expected.tolist() else np.inf
        return relative_error(np.array(result), self.expected)


def embed(encoder):
    return encoder.embed(SENTENCES).tolist()


def score(model):
    return model.log_probabilities(model.tokenizer.encode(" ".join([SENTENCE] * 7)).ids[:128])


def generate(model):
    return model.generate(model.tokenizer.encode(SENTENCE).ids, 12)


def classify(count):
    """The network alone: decoding and resizing photos is Pillow's work."""
    pixels = np.random.default_rng(0).standard_normal((count, 3, 224, 224), np.float32)

    def logits(classifier):
        return classifier.network(classifier.mean.new_tensor(pixels)).tolist()

    return logits


def transcribe(whisper):
    whisper.penalties[:, whisper.rules.eos_token_id] = -np.inf  # or it stops: a tone has no words
    return whisper(TONE, "en", most_tokens=12)[0]


TASKS = [
    Task("minilm-embed", "32 sentences", "semantic_search", "Encoder", embed),
    Task("gpt2-score", "128 tokens", "score_text", "LanguageModel", score),
    Task("gpt2-generate", "12 new tokens", "score_text", "LanguageModel", generate),
    Task("resnet18-1", "1 image", "classify_photo", "Classifier", classify(1)),
    Task("resnet18-8", "8 images", "classify_photo", "Classifier", classify(8)),
    Task("whisper-transcribe", "30 seconds, 12 tokens", "transcribe", "Whisper", transcribe),
]
FAMILIES = [
    Family(
        "U",
        "Models, end to end",
        TASKS,
        cpu_target=0.8,
        holds_each_case=True,
        is_drawn=False,
        has_fixed_size=True,
        contenders=(OURS, EAGER),
        workload=ModelWorkload,
    )
]
