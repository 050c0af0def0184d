"""The model examples against transformers: real weights on the CPU and on a real GPU.

The simulator is too slow for them, and gets small models of the same design with random weights.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from examples import score_text, semantic_search
from tests import simulator

pytestmark = pytest.mark.filterwarnings("default")  # the reference libraries' own deprecations

ROOT = Path(__file__).parents[2]
TEXT = "The quick brown fox jumps over the lazy dog, and then"
SMALL = {
    semantic_search.MODEL: {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2},
    score_text.MODEL: {"n_embd": 24, "n_layer": 2},
}


def reference(kind, name, device, folder):
    """A transformers model, its tokenizer, and where the example finds the same weights."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if device == "cpu" or not simulator.installed():
        return kind.from_pretrained(name).eval(), tokenizer, name
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(name, initializer_range=0.3, **SMALL[name])
    model = kind.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer, str(folder)


@torch.no_grad()
def test_embeddings(device, tmp_path):
    name, sentences = semantic_search.MODEL, [*semantic_search.CORPUS[:3], "Naïve café ☕", ""]
    model, tokenizer, source = reference(transformers.AutoModel, name, device, tmp_path)
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    means = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    got = semantic_search.Encoder(source, device).embed(sentences)
    np.testing.assert_allclose(got, torch.nn.functional.normalize(means).numpy(), rtol=0, atol=1e-4)


@torch.no_grad()
def test_log_probabilities_and_greedy_tokens(device, tmp_path):
    kind = transformers.AutoModelForCausalLM
    model, tokenizer, source = reference(kind, score_text.MODEL, device, tmp_path)
    ours, ids = (
        score_text.LanguageModel(source, device),
        tokenizer(TEXT, return_tensors="pt").input_ids,
    )
    tokens = ours.tokenizer.encode(TEXT).ids
    assert tokens == ids[0].tolist()

    scores = model(ids).logits[0, :-1].log_softmax(-1).gather(-1, ids[0, 1:, None])[:, 0]
    np.testing.assert_allclose(ours.log_probabilities(tokens), scores.numpy(), rtol=0, atol=1e-3)
    count = 20 if source == score_text.MODEL else 4
    continued = model.generate(ids, max_new_tokens=count, do_sample=False)[0, len(tokens) :]
    assert ours.generate(tokens, count) == continued.tolist()
    assert ours.generate_by_replay(tokens, count) == continued.tolist()


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("semantic_search", "Knead the dough"),
        ("score_text", "' fox'"),
        ("digits", "accuracy: 98.9%"),
    ],
)
def test_runs_without_pytorch(script, expected):
    command = [sys.executable, "-X", "importtime", "-m", f"examples.{script}"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert expected in finished.stdout
    assert "| torch\n" not in finished.stderr.replace("  ", "")


def test_every_example_says_how_to_start_it():
    programs = [each for each in (ROOT / "examples").glob("*.py") if each.stem != "pretrained"]
    texts = {each.stem: each.read_text("utf-8") for each in programs}
    assert len(texts) >= 7
    assert [name for name, text in texts.items() if f"python -m examples.{name}" not in text] == []
