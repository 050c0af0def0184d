"""Norms, activations, dropout and losses as modules, beside PyTorch's."""

import inspect

import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import nn
from gpu_tensor.nn.modules import activation
from tests.nn.twins import assert_close, assert_same_state, ours, twins

NEEDS_ARGUMENTS = {"Threshold", "Softmax", "Softmin", "LogSoftmax", "GLU"}
LAYERS = [
    *[(name, (), {}, (2, 4, 6)) for name in activation.__all__ if name not in NEEDS_ARGUMENTS],
    *[(name, (-1,), {}, (2, 4, 6)) for name in sorted(NEEDS_ARGUMENTS - {"Threshold"})],
    ("Threshold", (0.5, -3, True), {}, (2, 4)),
    ("ReLU6", (True,), {}, (2, 4)),
    ("LeakyReLU", (0.2, True), {}, (2, 4)),
    ("GELU", ("tanh",), {}, (2, 4)),
    ("PReLU", (4, 0.1), {}, (2, 4, 3)),
    *[(f"Dropout{kind}", (1.0,), {}, (2, 4, 3)) for kind in ("", "1d")],
    *[(f"Dropout{kind}", (1.0, True), {}, (2, 4, 3, 2)) for kind in ("2d", "3d")],
    ("LayerNorm", (6,), {}, (2, 4, 6)),
    ("LayerNorm", ([4, 6], 0.1), {"bias": False}, (2, 4, 6)),
    ("RMSNorm", (6,), {}, (2, 4, 6)),
    ("RMSNorm", (6, 0.1, False), {}, (2, 4, 6)),
    ("GroupNorm", (2, 4), {}, (2, 4, 6)),
    ("LocalResponseNorm", (3, 0.1), {}, (2, 4, 6)),
    ("BatchNorm1d", (4,), {"momentum": None}, (5, 4)),
    ("BatchNorm1d", (4,), {"track_running_stats": False}, (2, 4, 3)),
    ("BatchNorm2d", (4,), {}, (2, 4, 3, 5)),
    ("BatchNorm3d", (4, 0.1, 0.5, False), {}, (2, 4, 3, 2, 2)),
    ("SyncBatchNorm", (4,), {"bias": False}, (2, 4, 3)),
    ("InstanceNorm1d", (4,), {}, (4, 5)),
    ("InstanceNorm2d", (4,), {"affine": True, "track_running_stats": True}, (2, 4, 3, 5)),
    ("InstanceNorm3d", (4,), {"affine": True}, (4, 3, 2, 2)),
]


@pytest.mark.parametrize(("name", "arguments", "options", "shape"), LAYERS)
def test_a_layer_starts_trains_and_evaluates_as_pytorchs(name, arguments, options, shape):
    assert_same_state(*(getattr(each, name)(*arguments, **options) for each in (nn, torch.nn)))
    layer, reference = twins(name, *arguments, **options)
    for is_training in (True, True, False):
        x = torch.randn(shape) * 4 + 1
        assert_close(layer.train(is_training)(own := ours(x)), reference.train(is_training)(x))
        assert_close(own, x)
        assert_same_state(layer, reference)


@pytest.mark.filterwarnings("ignore:size_average and reduce")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("L1Loss", {"reduce": False}),
        ("MSELoss", {"size_average": False}),
        ("SmoothL1Loss", {"beta": 0.2}),
        ("SmoothL1Loss", {"beta": 0.0}),
        ("HuberLoss", {"delta": 0.2, "reduction": "sum"}),
        ("KLDivLoss", {"reduction": "batchmean", "log_target": True}),
        ("BCELoss", {"weight": torch.arange(4.0)}),
        ("BCEWithLogitsLoss", {"weight": torch.arange(4.0), "pos_weight": torch.arange(4.0) + 2}),
        ("NLLLoss", {"weight": torch.arange(4.0), "ignore_index": 2}),
        ("CrossEntropyLoss", {"ignore_index": 2, "label_smoothing": 0.1}),
        ("CosineSimilarity", {"dim": 0}),
        ("PairwiseDistance", {"p": 1, "keepdim": True}),
    ],
)
def test_a_layer_of_two_tensors_is_pytorchs(name, options):
    own = {key: ours(x) for key, x in options.items()}
    layer, reference = getattr(nn, name)(**own), getattr(torch.nn, name)(**options)
    assert list(inspect.signature(type(layer)).parameters) == list(
        inspect.signature(type(reference)).parameters
    )
    assert repr(type(layer)()) == repr(type(reference)())
    assert_same_state(layer, reference)
    torch.manual_seed(0)
    x = torch.rand(3, 4)
    target = torch.tensor([1, 2, 3]) if "ignore_index" in options else torch.rand(3, 4)
    assert_close(layer(ours(x), ours(target)), reference(x, target))


def test_a_checkpoint_may_lack_the_batch_count_unless_its_version_has_one():
    layer = nn.BatchNorm2d(3)
    layer.num_batches_tracked.fill_(7)
    state = layer.state_dict()
    del state["num_batches_tracked"]
    with pytest.raises(RuntimeError, match=r"Missing.*num_batches_tracked"):
        layer.load_state_dict(state)
    layer.load_state_dict(old := dict(state))
    assert layer.num_batches_tracked == 7
    assert "num_batches_tracked" not in old


def test_a_refused_batch_changes_no_statistics():
    layer = nn.BatchNorm1d(3)
    for shape, error in [((1, 3), ValueError), ((2, 4), RuntimeError), ((2, 3, 2, 2), ValueError)]:
        with pytest.raises(error):
            layer(gt.ones(shape))
    assert_same_state(layer, torch.nn.BatchNorm1d(3))


def test_conversion_to_sync_batch_norm_shares_the_tensors():
    model = nn.Module()
    model.norm = old = nn.BatchNorm2d(3).eval()
    new = nn.SyncBatchNorm.convert_sync_batchnorm(model).norm
    assert (type(new), new.training) == (nn.SyncBatchNorm, False)
    assert isinstance(new, nn.modules.batchnorm._BatchNorm)
    assert new.weight is old.weight
    assert new.running_var is old.running_var
