"""Multi-head attention and the transformer, beside PyTorch's."""

import itertools

import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import nn
from tests.nn.twins import assert_close, ours, twins

BATCH, QUERIES, KEYS, WIDTH, HEADS = 3, 4, 5, 8, 2
pytestmark = pytest.mark.filterwarnings(
    "ignore:Support for mismatched", "ignore:enable_nested_tensor"
)


def mask(kind, *shape):
    """It leaves the first key visible."""
    if kind is None:
        return None
    hidden = (torch.rand(shape) < 0.4) & (torch.arange(shape[-1]) > 0)
    return hidden if kind is bool else torch.randn(shape).masked_fill(hidden, -torch.inf)


def assert_attends_alike(function, reference, inputs, device="cpu", **options):
    copies = {id(each): ours(each, device) for each in inputs}  # one tensor stays one
    own = {name: ours(value, device) for name, value in options.items()}
    output, weights = function(*[copies[id(each)] for each in inputs], **own)
    wanted, wanted_weights = reference(*inputs, **options)
    assert_close(output, wanted)
    assert output.is_contiguous()
    if wanted_weights is None:
        assert weights is None
    else:
        assert_close(weights, wanted_weights)


@pytest.mark.parametrize("layout", ["batch first", "sequence first", "no batch"])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False, "add_zero_attn": True}, {"add_bias_kv": True}, {"kdim": 3, "vdim": 6}],
    ids=str,
)
def test_attention_with_every_kind_of_mask(layout, options):
    is_first, batch = layout == "batch first", () if layout == "no batch" else (BATCH,)
    pair = twins("MultiheadAttention", WIDTH, HEADS, 0.5, batch_first=is_first, **options)
    pair = [each.eval() for each in pair]

    def sequence(length, width):
        return torch.randn((*batch, length, width) if is_first else (length, *batch, width))

    query, key = sequence(QUERIES, WIDTH), sequence(KEYS, options.get("kdim", WIDTH))
    value = sequence(KEYS, options.get("vdim", WIDTH))
    kinds, of_heads = (None, bool, float), HEADS * (BATCH if batch else 1)
    for padding, kind, need_weights in itertools.product(kinds, kinds, (True, False)):
        assert_attends_alike(
            *pair,
            (query, key, key if kind is bool and "kdim" not in options else value),
            key_padding_mask=mask(padding, *batch, KEYS),
            attn_mask=mask(kind, *[of_heads] * (padding is bool), QUERIES, KEYS),
            need_weights=need_weights,
            average_attn_weights=kind is not float,
        )


@pytest.mark.parametrize("need_weights", [True, False])
def test_causal_self_attention(device, need_weights):
    layer, reference = twins("MultiheadAttention", WIDTH, HEADS, batch_first=True)
    inputs = [torch.randn(BATCH, KEYS, WIDTH)] * 3
    options = {"attn_mask": torch.ones(KEYS, KEYS, dtype=torch.bool).triu(1), "is_causal": True}
    layer.to(device)
    assert_attends_alike(layer, reference, inputs, device, need_weights=need_weights, **options)


def test_static_keys_and_values_replace_the_projected_ones():
    torch.manual_seed(0)
    assert_attends_alike(
        *[each.functional.multi_head_attention_forward for each in (nn, torch.nn)],
        [torch.randn(QUERIES, BATCH, WIDTH)] * 3,
        **dict.fromkeys(["in_proj_bias", "bias_k", "bias_v", "out_proj_bias"]),
        **{name: torch.randn(BATCH * HEADS, 7, 4) for name in ("static_k", "static_v")},
        embed_dim_to_check=WIDTH,
        num_heads=HEADS,
        in_proj_weight=torch.randn(3 * WIDTH, WIDTH) / 3,
        out_proj_weight=torch.randn(WIDTH, WIDTH) / 3,
        add_zero_attn=True,
        dropout_p=0.0,
        key_padding_mask=mask(bool, BATCH, 7),
    )


def test_attention_in_training_drops_weights_alike_on_both_paths():
    layer, x = nn.MultiheadAttention(WIDTH, HEADS, 0.25), gt.randn(32, BATCH, WIDTH)
    gt.manual_seed(0)
    output, weights = layer(x, x, x, average_attn_weights=False)
    gt.manual_seed(0)
    gt.testing.assert_close(layer(x, x, x, need_weights=False)[0], output)
    whole = layer.eval()(x, x, x, average_attn_weights=False)[1]
    gt.testing.assert_close(weights, whole * (weights > 0) / 0.75)
    assert 0.22 < (weights == 0).float().mean() < 0.28


@pytest.mark.parametrize(
    ("shapes", "options", "error", "words"),
    [
        ([(4, 3, 8), (5, 8), (5, 8)], {}, AssertionError, "all 3"),
        ([(4, 3, 6)] * 3, {}, AssertionError, "8 wide"),
        ([(4, 3, 8), (5, 3, 8), (6, 3, 8)], {}, AssertionError, "differ in length"),
        ([(4, 3, 8), (5, 1, 8), (5, 1, 8)], {}, RuntimeError, "differ in batch"),
        ([(4, 3, 8)] * 3, {"is_causal": True}, RuntimeError, "attn_mask"),
        ([(4, 3, 8)] * 3, {"attn_mask": (3, 4, 4)}, RuntimeError, r"\(6, 4, 4\)"),
        ([(4, 3, 8)] * 3, {"key_padding_mask": (4, 3)}, AssertionError, r"not \(3, 4\)"),
    ],
)
def test_misfits_are_named(shapes, options, error, words):
    options = {name: gt.zeros(x) if type(x) is tuple else x for name, x in options.items()}
    with pytest.raises(error, match=words):
        nn.MultiheadAttention(WIDTH, HEADS)(*map(gt.zeros, shapes), **options)


@pytest.mark.parametrize(
    "options", [{}, {"activation": "gelu", "norm_first": True, "batch_first": True, "bias": False}]
)
def test_the_transformer_eager_compiled_and_replayed(options):
    model, reference = twins("Transformer", WIDTH, HEADS, 2, 2, 16, **options)
    inputs = [torch.randn(BATCH, length, WIDTH) for length in (KEYS, QUERIES)]
    inputs = inputs if options else [each.transpose(0, 1) for each in inputs]
    causal = reference.generate_square_subsequent_mask(QUERIES)
    assert_close(model.generate_square_subsequent_mask(QUERIES), causal)
    inputs += [mask(bool, KEYS, KEYS), causal, mask(float, QUERIES, KEYS)]
    inputs += [mask(bool, BATCH, length) for length in (KEYS, QUERIES, KEYS)]
    wanted, own = reference.eval()(*inputs), list(map(ours, inputs))
    assert_close(model.eval()(*own), wanted)
    assert_close(gt.compile(model)(*own), wanted)
    with gt.cuda.graph(graph := gt.cuda.CUDAGraph()):
        output = model(*own)
    own[0] *= 2
    graph.replay()
    assert_close(output, reference(inputs[0] * 2, *inputs[1:]))


@pytest.mark.parametrize("need_weights", [True, False])
def test_autocast_reaches_the_projections(need_weights):
    layer, reference = twins("MultiheadAttention", WIDTH, HEADS, add_bias_kv=True)
    x, scores = torch.randn(KEYS, BATCH, WIDTH), mask(float, KEYS, KEYS)
    with gt.autocast("cpu"):
        output, _ = layer(*[ours(x)] * 3, None, need_weights, ours(scores))
    assert output.dtype is gt.bfloat16
    gt.testing.assert_close(
        output.float(), ours(reference(x, x, x, attn_mask=scores)[0]), rtol=0.03, atol=0.05
    )
