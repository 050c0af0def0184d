"""Gives each token of a text its log-probability under GPT-2, then continues the text greedily.

python -m examples.score_text "The capital of France is" [--tokens N] [--model NAME_OR_FOLDER]

Generation captures one step as a graph and replays it. With --eager it runs each op from Python.
"""

import argparse

import gpu_tensor as torch
from examples.pretrained import load

MODEL = "distilbert/distilgpt2"


class LanguageModel:
    def __init__(self, model=MODEL, device=None):
        self.config, self.tokenizer, arrays = load(model, "gpt2", "transformer.")
        self.weights = {
            name: torch.as_tensor(x, device=device).float() for name, x in arrays.items()
        }
        self.device = device

    def parameters(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def linear(self, x, name):
        weight, bias = self.parameters(name)
        return torch.addmm(bias, x, weight)

    def norm(self, x, name):
        eps = self.config.layer_norm_epsilon
        return torch.nn.functional.layer_norm(x, x.shape[-1:], *self.parameters(name), eps)

    def empty_cache(self, length):
        """Room for the keys and values of `length` tokens, in every layer."""
        config = self.config
        if length > config.n_positions:
            raise ValueError(f"{length} tokens are too many: the model takes {config.n_positions}")
        shape = config.n_layer, 2, 1, config.n_head, length, config.n_embd // config.n_head
        return torch.empty(shape, device=self.device)

    def attend(self, query, new, cache, start):
        """Adds the new keys and values to the cache, and attends to all that it has so far."""
        attention = torch.nn.functional.scaled_dot_product_attention
        if torch.is_tensor(start):  # no shape depends on its value, so a graph can capture this
            cache.index_copy_(3, start, new)
            visible = torch.arange(cache.shape[3], device=self.device) <= start[:, None]
            return attention(query, cache[0], cache[1], attn_mask=visible)
        end = start + new.shape[3]
        cache[..., start:end, :] = new
        return attention(query, cache[0, :, :, :end], cache[1, :, :, :end], is_causal=start == 0)

    def block(self, x, cache, start, name):
        parts = self.linear(self.norm(x, f"{name}.ln_1"), f"{name}.attn.c_attn")
        parts = parts.view(1, len(x), 3, self.config.n_head, -1).permute(2, 0, 3, 1, 4)
        attended = self.attend(parts[0], parts[1:], cache, start)
        x = x + self.linear(attended.transpose(1, 2).reshape(x.shape), f"{name}.attn.c_proj")
        hidden = self.linear(self.norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")
        hidden = torch.nn.functional.gelu(hidden, approximate="tanh")
        return x + self.linear(hidden, f"{name}.mlp.c_proj")

    def states(self, ids, cache, start=0):
        """For the text's first tokens, or for one more at `start`: a number or a tensor of one."""
        positions = start if torch.is_tensor(start) else slice(start, start + len(ids))
        x = self.weights["wte.weight"][ids] + self.weights["wpe.weight"][positions]
        for number in range(self.config.n_layer):
            x = self.block(x, cache[number], start, f"h.{number}")
        return self.norm(x, "ln_f")

    def logits(self, states):
        return states @ self.weights["wte.weight"].T

    def log_probabilities(self, tokens):
        """Of each token but the first, given those before it."""
        ids = torch.tensor(tokens, device=self.device)
        logits = self.logits(self.states(ids, self.empty_cache(len(tokens)))[:-1])
        return logits.log_softmax(-1).gather(-1, ids[1:, None])[:, 0].tolist()

    def next_token(self, ids, cache, start=0):
        return self.logits(self.states(ids, cache, start)[-1:]).argmax(-1)

    def generate(self, tokens, count):
        """The likeliest next token, `count` times over. Ids stay on the device until the end."""
        cache, start = self.empty_cache(len(tokens) + count), 0
        text = torch.tensor(tokens + [0] * count, device=self.device)
        for end in range(len(tokens), len(text)):
            text[end : end + 1] = self.next_token(text[start:end], cache, start)
            start = end
        return text[len(tokens) :].tolist()

    def generate_by_replay(self, tokens, count):
        """The same, with a static cache. The step finds its position and its token in tensors."""
        if count < 2:
            return self.generate(tokens, count)
        cache = self.empty_cache(len(tokens) + count).zero_()  # hidden values must not be NaN
        text = torch.tensor(tokens + [0] * count, device=self.device)
        position = torch.tensor([len(tokens)], device=self.device)
        step = torch.cuda.CUDAGraph()
        with torch.cuda.graph(step):
            chosen = self.next_token(text[position], cache, position)
            position += 1
            text.index_copy_(0, position, chosen)

        text.index_copy_(0, position, self.next_token(text[: len(tokens)], cache))
        for _ in range(count - 1):
            step.replay()
        return text[len(tokens) :].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", nargs="?", default="The quick brown fox jumps over the lazy")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    parser.add_argument("--eager", action="store_true", help="generate without a graph")
    options = parser.parse_args()
    if not options.text or options.tokens < 0:
        parser.error("the text must not be empty, nor --tokens negative")

    model = LanguageModel(options.model)
    tokens = model.tokenizer.encode(options.text).ids
    for token, score in zip(tokens[1:], model.log_probabilities(tokens), strict=True):
        print(f"{score:8.3f}  {model.tokenizer.decode([token])!r}")
    generate = model.generate if options.eager else model.generate_by_replay
    print(model.tokenizer.decode(tokens + generate(tokens, options.tokens)))


if __name__ == "__main__":
    main()
