"""Writes down the speech in a WAV file, with Whisper.

python -m examples.transcribe FILE.wav [--language CODE] [--model NAME_OR_FOLDER]
"""

import argparse
import math
import struct
import warnings

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly

import gpu_tensor as torch
from examples import pretrained
from gpu_tensor import nn

MODEL = "openai/whisper-tiny"
RATE, WINDOW, HOP = 16_000, 400, 160  # samples in a second, in a frame, and between frames


def read_wav(path):
    """One channel at RATE, from -1 to 1."""
    with warnings.catch_warnings():  # recorders add chunks of their own
        warnings.filterwarnings("ignore", "Chunk .* not understood", wavfile.WavFileWarning)
        try:
            rate, stored = wavfile.read(path)
        except (struct.error, UnboundLocalError):  # as SciPy fails on these
            raise ValueError("its header is incomplete, or gives it no length") from None
    samples = stored.mean(1, np.float32) if stored.ndim == 2 else stored.astype(np.float32)
    if stored.dtype.kind != "f":  # 24 bits come at the top of 32, and 8 bits have no sign
        samples /= 2 ** (8 * stored.itemsize - 1)
        samples -= stored.dtype.kind == "u"
    if not np.isfinite(samples).all():
        raise ValueError("some samples are not finite")
    return resample_poly(samples, RATE, rate) if len(samples) else samples


def pieces(samples, longest):
    """Cuts at the quietest tenth of a second in each piece's last sixth, to keep words whole."""
    tenth = RATE // 10
    searched = max(longest // 6 // tenth, 1) * tenth
    while len(samples) > longest:
        loudness = samples[longest - searched : longest].reshape(-1, tenth).std(1)
        cut = longest - searched + loudness.argmin() * tenth + tenth // 2
        yield samples[:cut]
        samples = samples[cut:]
    if len(samples):
        yield samples


def mel_filters(count):
    """Triangles of equal area, evenly spaced on Slaney's scale: linear to 1 kHz, then by ratios."""
    knee, step = 15, math.log(6.4) / 27  # 1 kHz in mels, and the log of the ratio for each above
    mels = np.linspace(0, knee + math.log(RATE / 2 / 1000) / step, count + 2)
    corners = 1000 * np.where(mels < knee, mels / knee, np.exp(step * (mels - knee)))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(hertz, at, [0, 2 / (at[2] - at[0]), 0]) for at in triangles])


class LogMel(nn.Module):
    def __init__(self, bands, length):
        super().__init__()
        self.length = length
        self.register_buffer("window", torch.hann_window(WINDOW))
        self.register_buffer("filters", torch.tensor(mel_filters(bands), dtype=torch.float32))

    def forward(self, samples):
        """(bands, frames), with silence after the samples, and a range of 80 dB."""
        samples = torch.as_tensor(samples).to(self.window)
        samples = nn.functional.pad(samples, (0, self.length - len(samples)))
        spectrum = torch.stft(samples, WINDOW, HOP, window=self.window, return_complex=True)
        levels = (self.filters @ spectrum[:, :-1].abs().square()).clamp(min=1e-10).log10()
        return torch.maximum(levels, levels.max() - 8) / 4 + 1


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.q_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(3))
        self.k_proj = nn.Linear(width, width, bias=False)

    def by_head(self, x):
        return x.view(1, len(x), self.heads, -1).transpose(1, 2)

    def keys_and_values(self, x):
        return self.by_head(self.k_proj(x)), self.by_head(self.v_proj(x))

    def forward(self, x, keys, values, is_causal=False):
        attended = nn.functional.scaled_dot_product_attention(
            self.by_head(self.q_proj(x)), keys, values, is_causal=is_causal
        )
        return self.out_proj(attended.transpose(1, 2).reshape(x.shape))


class Layer(nn.Module):
    """What the encoder's and the decoder's layers share. Names are those of the weights."""

    def __init__(self, width, heads, hidden):
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = Attention(width, heads), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.final_layer_norm = nn.LayerNorm(width)

    def feed_forward(self, x):
        return x + self.fc2(nn.functional.gelu(self.fc1(self.final_layer_norm(x))))


class EncoderLayer(Layer):
    def forward(self, x):
        normed = self.self_attn_layer_norm(x)
        attended = self.self_attn(normed, *self.self_attn.keys_and_values(normed))
        return self.feed_forward(x + attended)


class DecoderLayer(Layer):
    def __init__(self, width, heads, hidden):
        super().__init__(width, heads, hidden)
        self.encoder_attn = Attention(width, heads)
        self.encoder_attn_layer_norm = nn.LayerNorm(width)

    def new_cache(self, audio, length):
        """Room for the keys and values of `length` tokens, and those of the audio."""
        heard = [each.contiguous() for each in self.encoder_attn.keys_and_values(audio)]
        _, heads, _, head_width = heard[0].shape
        return *audio.new_empty(2, 1, heads, length, head_width), heard

    def forward(self, x, cache, start):
        (keys, values, heard), end = cache, start + len(x)
        normed = self.self_attn_layer_norm(x)
        keys[:, :, start:end], values[:, :, start:end] = self.self_attn.keys_and_values(normed)
        x = x + self.self_attn(normed, keys[:, :, :end], values[:, :, :end], is_causal=start == 0)
        return self.feed_forward(x + self.encoder_attn(self.encoder_attn_layer_norm(x), *heard))


class Encoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.d_model
        self.conv1 = nn.Conv1d(config.num_mel_bins, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(config.max_source_positions, width)
        sizes = width, config.encoder_attention_heads, config.encoder_ffn_dim
        self.layers = nn.Sequential(*[EncoderLayer(*sizes) for _ in range(config.encoder_layers)])
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, features):
        x = nn.functional.gelu(self.conv2(nn.functional.gelu(self.conv1(features))))
        return self.layer_norm(self.layers(self.embed_positions.weight + x.T))


class Decoder(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.d_model
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        self.embed_positions = nn.Embedding(config.max_target_positions, width)
        sizes = width, config.decoder_attention_heads, config.decoder_ffn_dim
        self.layers = nn.ModuleList(DecoderLayer(*sizes) for _ in range(config.decoder_layers))
        self.layer_norm = nn.LayerNorm(width)

    def new_caches(self, audio):
        return [each.new_cache(audio, self.embed_positions.num_embeddings) for each in self.layers]

    def forward(self, tokens, caches, start=0):
        """The logits that follow each of a text's first tokens, or one more token at `start`."""
        table = self.embed_tokens.weight
        x = self.embed_tokens(torch.tensor(tokens, device=table.device))
        x = x + self.embed_positions.weight[start : start + len(tokens)]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache, start)
        return self.layer_norm(x) @ table.T


class Whisper(nn.Module):
    def __init__(self, model=MODEL, device=None):
        super().__init__()
        config, self.tokenizer = pretrained.config_and_tokenizer(model, "whisper")
        self.rules = rules = pretrained.settings(model, "generation_config.json")
        self.languages = {code[2:-2]: n for code, n in getattr(rules, "lang_to_id", {}).items()}
        self.model = nn.ModuleDict({"encoder": Encoder(config), "decoder": Decoder(config)})
        weights = torch.load(pretrained.path(model, "model.safetensors"), map_location="cpu")
        self.load_state_dict(weights)

        self.log_mel = LogMel(config.num_mel_bins, 2 * config.max_source_positions * HOP)
        penalties = np.zeros((2, config.vocab_size), np.float32)  # for the first token, and later
        penalties[:, rules.suppress_tokens] = penalties[0, rules.begin_suppress_tokens] = -np.inf
        self.register_buffer("penalties", torch.tensor(penalties))
        self.to(device).eval()

    def prompt(self, first_logits, language):
        """The tokens that ask for a plain transcript, by default in the likeliest language."""
        rules, task = self.rules, []
        if self.languages:
            choices = [self.languages[language]] if language else list(self.languages.values())
            task = [choices[first_logits[choices].argmax().item()], rules.task_to_id["transcribe"]]
        return [rules.decoder_start_token_id, *task, rules.no_timestamps_token_id]

    def forward(self, samples, language=None, most_tokens=None):
        """The likeliest token, over and over, for up to 30 seconds. Also: whether it is speech."""
        rules, decoder = self.rules, self.model.decoder
        caches = decoder.new_caches(self.model.encoder(self.log_mel(samples)))
        first_logits = decoder([rules.decoder_start_token_id], caches)[0]
        no_speech = first_logits.softmax(-1)[rules.no_timestamps_token_id - 1].item()
        text, start, scores = self.prompt(first_logits, language), 0, []
        prompted, room = len(text), decoder.embed_positions.num_embeddings - len(text)
        for step in range(min(room, most_tokens or room)):
            logits = decoder(text[start:], caches, start)[-1] + self.penalties[min(step, 1)]
            score, token = logits.log_softmax(-1).max(-1)
            scores.append(score)
            if (token := token.item()) == rules.eos_token_id:
                break
            start = len(text)
            text.append(token)
        # The model makes up words for silence too, but it has said how likely that was.
        is_unsure = torch.stack(scores).mean().item() < -1
        return text[prompted:], no_speech < (0.6 if is_unsure else 0.9)

    def transcribe(self, samples, language=None):
        """The text of each piece that has speech."""
        for piece in pieces(samples, self.log_mel.length):
            tokens, is_speech = self(piece, language)
            if is_speech:
                words = [token for token in tokens if token < self.rules.eos_token_id]
                yield self.tokenizer.decode(words).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a WAV file")
    parser.add_argument("--language", help="such as en or de; by default it is detected")
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    options = parser.parse_args()
    try:
        samples = read_wav(options.file)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.file} as a WAV file: {error}")

    whisper = Whisper(options.model)
    if options.language not in [None, *(known := whisper.languages or ["en"])]:
        parser.error(f"the model's languages are {' '.join(known)}")
    for text in whisper.transcribe(samples, options.language):
        print(text, flush=True)


if __name__ == "__main__":
    main()
