"""Names what is in a photo, with a ResNet trained on ImageNet.

python -m examples.classify_photo [PHOTO ...] [--model NAME_OR_FOLDER]
"""

import argparse
from importlib.resources import files

import numpy as np
from PIL import Image, ImageOps

import gpu_tensor as torch
from examples import pretrained
from gpu_tensor import nn

MODEL = "timm/resnet18.a1_in1k"
IMAGENET_NAMES = "microsoft/resnet-50"  # its configuration names the classes, and timm's does not
DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}


class Block(nn.Module):
    """Two 3x3 convolutions, added to their input."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        change = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        change += self.downsample(x)
        return change.relu_()


class ResNet(nn.Module):
    """Its modules have the names that the published weights use."""

    def __init__(self, depths, classes, width=64):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.stages = [f"layer{number + 1}" for number in range(len(depths))]
        for name, depth in zip(self.stages, depths, strict=True):
            stride = 1 if name == "layer1" else 2  # half the side, twice the channels
            inputs, width = width, width * stride
            others = [Block(width, width, 1) for _ in range(depth - 1)]
            self.add_module(name, nn.Sequential(Block(inputs, width, stride), *others))
        self.fc = nn.Linear(width, classes)

    def forward(self, images):
        x = self.bn1(self.conv1(images)).relu_()
        x = nn.functional.max_pool2d(x, 3, stride=2, padding=1)
        for name in self.stages:
            x = self.get_submodule(name)(x)
        return self.fc(x.mean((2, 3)))


def open_photo(path):
    """Upright and in RGB, with white behind whatever is transparent."""
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored)
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        photo = Image.fromarray((np.asarray(photo).clip(0, 65535) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")


class Classifier(nn.Module):
    def __init__(self, model=MODEL, device=None):
        super().__init__()
        self.config = config = pretrained.settings(model)
        if getattr(config, "architecture", None) not in DEPTHS:
            raise ValueError(f"{model} is not a {' or '.join(DEPTHS)} in timm's format")
        self.network = ResNet(DEPTHS[config.architecture], config.num_classes)
        weights = torch.load(pretrained.path(model, "model.safetensors"), map_location="cpu")
        self.network.load_state_dict(weights)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config.pretrained_cfg[name])[:, None, None])
        self.to(device).eval()

    def pixels(self, photos):
        """The middle of each photo, at the size and scale that the model was trained on."""
        training = self.config.pretrained_cfg
        size, margin = training["input_size"][:0:-1], (1 - training["crop_pct"]) / 2
        resample = Image.Resampling[training["interpolation"].upper()]
        crops = np.stack([ImageOps.fit(photo, size, resample, margin) for photo in photos])
        images = torch.as_tensor(crops, device=self.mean.device).permute(0, 3, 1, 2).contiguous()
        return (images / 255 - self.mean) / self.std

    def forward(self, photos):
        """The probability of each class."""
        return self.network(self.pixels(photos)).softmax(-1)

    def class_names(self):
        if hasattr(self.config, "label_names"):
            return self.config.label_names
        if self.config.num_classes != 1000:
            return [f"class {number}" for number in range(self.config.num_classes)]
        names = pretrained.settings(IMAGENET_NAMES).id2label
        return [names[str(number)] for number in range(len(names))]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="*", help="by default, one of scikit-learn's samples")
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    options = parser.parse_args()

    classifier = Classifier(options.model)
    names = classifier.class_names()
    for path in options.photos or [files("sklearn.datasets.images") / "china.jpg"]:
        try:
            photo = open_photo(path)
        except OSError as error:
            parser.error(f"cannot read {path}: {error}")
        probabilities, classes = classifier([photo])[0].topk(min(5, len(names)))
        print(path)
        for probability, number in zip(probabilities.tolist(), classes.tolist(), strict=True):
            print(f"{probability:7.1%}  {names[number]}")


if __name__ == "__main__":
    main()
