"""Each layer of `nn` pickles, deep-copies, compiles, is captured and runs on the meta device."""

import copy
import pickle
import re

import pytest

import gpu_tensor as gt
from gpu_tensor import nn

NO_LAYERS = "Module.*|Parameter.*|Buffer|DataParallel|Transformer(En|De)coder"
CLASSES, SEQUENCES = None, (3, 2, 4)
# By the first pattern that a name fits: arguments, and the inputs' shapes if they are not an image.
RECIPES = {
    "Conv.*": ((4, 2, 3), None),
    ".*(Batch|Instance|Layer|RMS)Norm.*": ((4,), None),
    "ConstantPad.*|Threshold|GroupNorm": ((2, 4), None),
    ".*(Pool|Pad|Pixel).*|Unfold|LocalResponseNorm": ((2,), None),
    "Upsampl.*": ((None, 2), None),
    "Softmax|Softmin|LogSoftmax": ((1,), None),
    "NLLLoss|CrossEntropyLoss": ((), [(3, 4), CLASSES]),
    ".*(Loss|Similarity|Distance)": ((), [(3, 4)] * 2),
    "Linear": ((4, 3), None),
    "Bilinear": ((4, 4, 3), [(3, 4)] * 2),
    "Embedding": ((4, 3), [CLASSES]),
    "Unflatten": ((1, (2, 2)), None),
    "Fold": (((3, 3), 2), [(2, 4, 4)]),
    "MultiheadAttention": ((4, 2), [SEQUENCES] * 3),
    "TransformerEncoderLayer": ((4, 2, 8), [SEQUENCES]),
    "TransformerDecoderLayer": ((4, 2, 8), [SEQUENCES] * 2),
    "Transformer": ((4, 2, 1, 1, 8), [SEQUENCES] * 2),
    ".*": ((), None),
}
LAYERS = [name for name in nn.__all__ if name[0].isupper() and not re.fullmatch(NO_LAYERS, name)]


def first(result):
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", LAYERS)
def test_every_way_of_running_a_layer_agrees(name):
    arguments, shapes = next(x for pattern, x in RECIPES.items() if re.fullmatch(pattern, name))
    dims = int(name[-2]) if name[-2].isdigit() else 2
    gt.manual_seed(0)
    layer = getattr(nn, name)(*arguments).eval()
    inputs = [gt.rand(x) if x else gt.tensor([0, 3, 1]) for x in shapes or [(2, 4, *[4] * dims)]]
    expected = layer(*inputs)
    for twin in pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer), gt.compile(layer):
        gt.testing.assert_close(twin(*inputs), expected)

    slots = [gt.zeros_like(x) for x in inputs]
    with gt.cuda.graph(graph := gt.cuda.CUDAGraph()):
        result = layer(*slots)
    for slot, x in zip(slots, inputs, strict=True):
        slot.copy_(x)
    graph.replay()
    gt.testing.assert_close(result, expected)

    result = first(layer.to("meta")(*[x.to("meta") for x in inputs]))
    assert (result.is_meta, result.shape) == (True, first(expected).shape)
