"""The Whisper example against transformers: real weights on the CPU, random in the simulator."""

import shutil
import sys
import wave

import numpy as np
import pytest
import torch
import transformers
from scipy.io import wavfile

import gpu_tensor as gt
from examples import pretrained, transcribe
from examples.transcribe import MODEL, RATE
from tests import simulator

pytestmark = pytest.mark.filterwarnings("default")  # the reference libraries' own deprecations


def vowels(count):
    """Harmonics of a voice's pitch, louder near two resonances, which the model takes for words."""
    rng, time, sounds = np.random.default_rng(1), np.arange(2400) / RATE, []
    for _ in range(count):
        harmonics = np.arange(1, 30)[:, None] * rng.uniform(100, 140)
        resonances = rng.uniform([300, 900], [800, 2300])
        levels = (1 / (1 + ((harmonics - resonances) / 80) ** 2)).sum(1, keepdims=True)
        sounds.append((levels * np.sin(2 * np.pi * harmonics * time)).sum(0) * np.hanning(2400))
    return (np.concatenate(sounds) / 10).astype(np.float32)


def small_model(folder):
    """For a fifth of a second of sound, with 64 tokens, of which the last 8 are special."""
    ends = {"eos_token_id": 56, "pad_token_id": 56, "bos_token_id": 56}
    tokens = ends | {"decoder_start_token_id": 57, "begin_suppress_tokens": [*range(20, 40), 56]}
    tokens["suppress_tokens"] = [*range(20), *range(57, 64)]
    sizes = {"vocab_size": 64, "d_model": 32, "max_source_positions": 10, "init_std": 0.3}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 32}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(**sizes, **ends, decoder_start_token_id=57)
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        is_multilingual=True,
        lang_to_id={"<|en|>": 58, "<|de|>": 59},
        task_to_id={"transcribe": 60},
        no_timestamps_token_id=63,
    )
    model.save_pretrained(folder)
    shutil.copy(pretrained.path(MODEL, "tokenizer.json"), folder)
    return str(folder)


@torch.no_grad()
def test_features_logits_and_tokens(device, tmp_path):
    is_real = device == "cpu" or not simulator.installed()
    source, samples = (MODEL, vowels(50)) if is_real else (small_model(tmp_path), vowels(1))
    ours = transcribe.Whisper(source, device)
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(source).eval()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(MODEL)
    features = extractor(
        samples, sampling_rate=RATE, max_length=ours.log_mel.length, return_tensors="pt"
    ).input_features
    np.testing.assert_allclose(ours.log_mel(samples).cpu().numpy(), features[0], rtol=0, atol=1e-3)

    heard = theirs.model.encoder(features)
    text = [ours.rules.decoder_start_token_id, 41, 45, 50]
    expected = theirs(encoder_outputs=heard, decoder_input_ids=torch.tensor([text])).logits[0]
    decoder = ours.model.decoder
    caches = decoder.new_caches(ours.model.encoder(gt.tensor(features[0].numpy(), device=device)))
    logits = gt.cat([decoder(text[:3], caches), decoder(text[3:], caches, start=3)])
    np.testing.assert_allclose(logits.cpu().numpy(), expected, rtol=0, atol=2e-3)

    count = 12 if is_real else 3
    for language in (None, "de"):
        options = {"language": language, "task": "transcribe", "max_new_tokens": count}
        tokens = theirs.generate(encoder_outputs=heard, **options)[0].tolist()
        assert tokens
        assert ours(samples, language, count)[0] == tokens


def tone(rate):
    return np.sin(2 * np.pi * 440 * np.arange(rate // 4) / rate) / 2


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (8000, 1), (44_100, 2), (48_000, 6)])
@pytest.mark.parametrize("kind", [1, 2, 3, 4, np.float32, np.float64])
def test_wav_files_of_any_kind_give_the_same_samples(tmp_path, kind, rate, channels):
    samples = tone(rate)[:, None] * (np.arange(channels) + 1) * 2 / (channels + 1)
    path = str(tmp_path / "tone.wav")
    if isinstance(kind, int):
        levels = np.round(samples * 2 ** (8 * kind - 1) + 128 * (kind == 1)).astype("<i8")
        with wave.open(path, "wb") as file:
            file.setparams((channels, kind, rate, 0, "NONE", ""))
            file.writeframes(levels[..., None].view(np.uint8)[..., :kind].tobytes())
    else:
        wavfile.write(path, rate, samples.astype(kind))
    np.testing.assert_allclose(transcribe.read_wav(path)[50:-50], tone(RATE)[50:-50], atol=6e-3)


def test_long_recordings_are_cut_in_pauses_and_lose_nothing():
    samples = np.random.default_rng(0).standard_normal(70 * RATE)
    for pause in (27, 53):
        samples[pause * RATE : pause * RATE + RATE // 4] = 0
    pieces = list(transcribe.pieces(samples, 30 * RATE))
    assert [round(len(piece) / RATE) for piece in pieces] == [27, 26, 17]
    np.testing.assert_array_equal(np.concatenate(pieces), samples)


def test_the_command(monkeypatch, capsys, tmp_path):
    path = tmp_path / "recording.wav"
    monkeypatch.setattr(sys, "argv", ["transcribe", str(path), "--language=en"])
    wavfile.write(path, RATE, np.pad(vowels(50), (0, 25 * RATE)))
    transcribe.main()
    assert len(capsys.readouterr().out.splitlines()) == 1  # and none for the second, silent piece

    unfinished = b"RIFF\0\0\0\0" + path.read_bytes()[8:]
    for content, message in [(b"ID3.", "File format"), (b"RIFF", "header"), (unfinished, "header")]:
        path.write_bytes(content)
        with pytest.raises(SystemExit):
            transcribe.main()
        assert message in capsys.readouterr().err
