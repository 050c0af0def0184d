"""The ResNet example against transformers: real weights on the CPU, random in the simulator."""

import re
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import gpu_tensor as gt
from examples import classify_photo
from tests import simulator

pytestmark = pytest.mark.filterwarnings("default")  # the reference libraries' own deprecations

RENAMINGS = [
    (r"^conv1", "resnet.embedder.embedder.convolution"),
    (r"^bn1", "resnet.embedder.embedder.normalization"),
    (r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
    (r"conv(\d)", lambda found: f"layer.{int(found[1]) - 1}.convolution"),
    (r"bn(\d)", lambda found: f"layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
    (r"^fc", "classifier.1"),
]


def reference_logits(network, depths, images):
    """From transformers' ResNet, given the same weights under its own names."""
    width = network.conv1.out_channels
    config = transformers.ResNetConfig(
        embedding_size=width,
        hidden_sizes=[width << stage for stage in range(len(depths))],
        depths=list(depths),
        layer_type="basic",
        num_labels=network.fc.out_features,
    )
    model, weights = transformers.ResNetForImageClassification(config).eval(), {}
    for name, weight in network.state_dict().items():
        for pattern, replacement in RENAMINGS:
            name = re.sub(pattern, replacement, name)
        weights[name] = torch.tensor(weight.cpu().numpy())
    model.load_state_dict(weights)
    with torch.no_grad():
        return model(torch.tensor(images.cpu().numpy())).logits.numpy()


def test_logits(device):
    if device == "cpu" or not simulator.installed():
        classifier = classify_photo.Classifier(device=device)
        photos = [Image.fromarray(load_sample_image(f"{name}.jpg")) for name in ("china", "flower")]
        network, depths, images = classifier.network, (2, 2, 2, 2), classifier.pixels(photos)
    else:
        gt.manual_seed(0)
        network, depths = classify_photo.ResNet((1, 1), classes=5, width=8), (1, 1)
        images = gt.randn(2, 3, 20, 20) * 10
        network(images)  # in training mode, which gives the batch norms statistics
        network, images = network.to(device).eval(), images.to(device)
    expected = reference_logits(network, depths, images)
    np.testing.assert_allclose(network(images).cpu().numpy(), expected, rtol=0, atol=1e-4)


def test_pixels_are_the_middle_of_the_photo_in_the_models_units():
    photo = Image.new("RGB", (900, 400), "blue")
    photo.paste("red", (254, 4, 646, 396))  # the middle 380 pixels, and the filter's reach
    pixels = classify_photo.Classifier(device="cpu").pixels([photo]).numpy()
    red = (np.array([1, 0, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(pixels, np.tile(red[:, None, None], (1, 1, 224, 224)), atol=1e-5)


UPRIGHT = np.kron([[0, 85, 255], [170, 255, 0]], np.ones((8, 8))).astype(np.uint8)


def with_hidden_black(mode):
    """The white parts are stored as black, but transparent."""
    grey, alpha = (np.where(UPRIGHT == 255, 0, x).astype(np.uint8) for x in (UPRIGHT, 255))
    return Image.fromarray(np.dstack([grey, alpha])).convert(mode)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    return Image.fromarray(np.rot90(UPRIGHT)), {"exif": exif}


@pytest.mark.parametrize(
    ("suffix", "image", "options"),
    [
        ("png", Image.fromarray(UPRIGHT), {}),
        ("png", Image.fromarray(UPRIGHT.astype(np.uint16) * 257), {}),
        ("png", with_hidden_black("LA"), {}),
        ("png", with_hidden_black("RGBA"), {}),
        ("gif", Image.fromarray(UPRIGHT).convert("P"), {}),
        ("png", Image.fromarray(UPRIGHT % 254).convert("P"), {"transparency": 1}),
        ("jpg", Image.fromarray(UPRIGHT).convert("CMYK"), {"quality": 100}),
        ("jpg", *turned()),
    ],
)
def test_photos_of_any_kind_open_upright_in_rgb(tmp_path, suffix, image, options):
    image.save(path := tmp_path / f"photo.{suffix}", **options)
    np.testing.assert_allclose(classify_photo.open_photo(path), np.dstack([UPRIGHT] * 3), atol=2)


def test_the_command(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["classify_photo"])
    classify_photo.main()
    assert "palace" in capsys.readouterr().out

    (tmp_path / "notes.jpg").write_text("not a photo")
    monkeypatch.setattr(sys, "argv", ["classify_photo", str(tmp_path / "notes.jpg")])
    with pytest.raises(SystemExit):
        classify_photo.main()
    assert "cannot identify image file" in capsys.readouterr().err
