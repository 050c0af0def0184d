"""Ranks sentences by their meaning's closeness to a query, with a BERT sentence encoder.

python -m examples.semantic_search "How do I bake bread?" [--corpus FILE] [--model NAME_OR_FOLDER]
"""

import argparse
from pathlib import Path

import gpu_tensor as torch
from examples.pretrained import load

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CORPUS = [
    "Knead the dough, let it rise, and put it in a hot oven.",
    "A GPU runs thousands of threads at once.",
    "The train to the coast leaves at a quarter past nine.",
    "Cats sleep for most of the day.",
    "Sourdough needs a starter of flour and water.",
    "Matrix products are limited by arithmetic, and sums by memory.",
]


class Encoder:
    def __init__(self, model=MODEL, device=None):
        self.config, self.tokenizer, arrays = load(model, "bert", "bert.")
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(min(256, self.config.max_position_embeddings))
        self.weights = {
            name: torch.as_tensor(x, device=device).float() for name, x in arrays.items()
        }
        self.device = device

    def parameters(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, x, name):
        return torch.nn.functional.linear(x, *self.parameters(name))

    def norm(self, x, name):
        parameters = self.parameters(f"{name}.LayerNorm")
        return torch.nn.functional.layer_norm(
            x, x.shape[-1:], *parameters, self.config.layer_norm_eps
        )

    def layer(self, x, is_token, name):
        query, key, value = (
            self.linear(x, f"{name}.attention.self.{part}")
            .unflatten(-1, (self.config.num_attention_heads, -1))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        visible = is_token[:, None, None, :]
        attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, visible)
        x = x + self.linear(attended.transpose(1, 2).flatten(2), f"{name}.attention.output.dense")
        x = self.norm(x, f"{name}.attention.output")
        hidden = torch.nn.functional.gelu(self.linear(x, f"{name}.intermediate.dense"))
        return self.norm(x + self.linear(hidden, f"{name}.output.dense"), f"{name}.output")

    def embed(self, sentences):
        """One unit vector for each sentence: the mean of its tokens' vectors."""
        encodings = self.tokenizer.encode_batch(sentences)
        ids = torch.tensor([each.ids for each in encodings], device=self.device)
        is_token = torch.tensor([each.attention_mask for each in encodings], device=self.device) > 0
        x = self.weights["embeddings.word_embeddings.weight"][ids]
        x += self.weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        x += self.weights["embeddings.token_type_embeddings.weight"][0]
        x = self.norm(x, "embeddings")
        for number in range(self.config.num_hidden_layers):
            x = self.layer(x, is_token, f"encoder.layer.{number}")
        return torch.nn.functional.normalize((x * is_token[..., None]).sum(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("--corpus", type=Path, help="a text file with a sentence on each line")
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    options = parser.parse_args()
    lines = options.corpus.read_text("utf-8-sig").splitlines() if options.corpus else CORPUS
    corpus = [line.strip() for line in lines if line.strip()]
    if not corpus:
        parser.error(f"{options.corpus} has no sentences")

    encoder = Encoder(options.model)
    table = torch.cat([encoder.embed(corpus[at : at + 64]) for at in range(0, len(corpus), 64)])
    scores, indices = (table @ encoder.embed([options.query])[0]).topk(min(3, len(corpus)))
    for score, index in zip(scores.tolist(), indices.tolist(), strict=True):
        print(f"{score:6.3f}  {corpus[index]}")


if __name__ == "__main__":
    main()
