"""What model code asks on its way gets a true answer."""

import re
import threading

import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import nn


def test_decorators_leave_code_as_it_is():
    def function(x):
        return x + 1

    jit, compiler = gt.jit, gt.compiler
    bare = jit.script, jit.ignore, jit.unused, jit.export, gt.fx.wrap, compiler.disable
    for decorator in (*bare, jit.ignore(drop=True), compiler.disable(recursive=False)):
        assert decorator(function) is function
    assert jit.script(obj=function) is jit.trace(func=function, example_inputs=()) is function
    assert compiler.disable(fn=function) is jit.freeze(mod=function) is function
    for other in [1], property(function), classmethod(function):
        assert jit.script(other) is jit.export(other) is other
    assert jit.annotate(list[int], [1]) == [1]
    asked = gt.compile(lambda: [jit.is_scripting(), jit.is_tracing(), compiler.is_compiling()])
    assert asked() == [False] * 3


def test_compile_takes_pytorchs_options():
    @gt.compile(mode="max-autotune", fullgraph=True, dynamic=False)
    def is_fusing():
        return bool(gt.core.recording.this_thread.tape)

    assert is_fusing()
    assert gt.compile(len, disable=True) is len
    assert isinstance(gt.compile(nn.Identity(), mode="reduce-overhead"), nn.Module)
    with pytest.raises(TypeError, match="fulgraph"):
        gt.compile(len, fulgraph=True)


def test_forward_passes_of_training_tools_run():
    class Scale(gt.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(x)
            ctx.factor = factor
            return x * factor if not any(ctx.needs_input_grad) else None

    class Double(gt.autograd.Function):
        forward = staticmethod(lambda x: x * 2)
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    x, checkpoint = gt.autograd.Variable(gt.ones(1)), gt.utils.checkpoint.checkpoint
    with gt.enable_grad(), gt.set_grad_enabled(True):
        assert (Scale.apply(x, 3).item(), Double.apply(x).item()) == (3, 2)
        assert checkpoint(gt.add, x, x, alpha=4, use_reentrant=False).item() == 5
        assert not gt.is_grad_enabled()
    with pytest.raises(NotImplementedError, match="no optimisers"):
        gt.amp.GradScaler(enabled=False).scale(x)
    with pytest.raises(NotImplementedError, match="no autograd"):
        gt.autograd.Variable(x, requires_grad=True)


def test_a_tensor_answers_as_pytorchs_does_and_says_what_it_lacks():
    ours, theirs = gt.ones(2, 3).half()[1], torch.ones(2, 3).half()[1]
    for name in ["is_sparse", "is_meta", "is_nested", "grad", "grad_fn", "is_leaf"]:
        assert getattr(ours, name) is getattr(theirs, name)
    ours.grad = None
    assert ours.get_device() == theirs.get_device()
    assert ours.untyped_storage().nbytes() == theirs.untyped_storage().nbytes()
    assert ours.data_ptr() - ours.untyped_storage().data_ptr() == 6
    assert ours.to_sparse().to_dense().detach_() is ours
    assert (ours.new(4, 5).shape, ours.new([4, 5]).tolist()) == ((4, 5), [4, 5])
    assert ours.new().dtype is gt.half
    assert not hasattr(ours, "register_hook")
    with pytest.raises(AttributeError, match="only dense"):
        ours.coalesce()
    with pytest.raises(AssertionError, match="too small"):
        gt._assert(ours.sum() > 3, "too small")


def test_a_custom_op_is_its_function():
    @gt.library.custom_op("views::double", mutates_args=())
    def double(x):
        return x * 2

    double.register_fake(gt.empty_like)
    assert gt.library.register_fake(double)(gt.empty_like) is gt.empty_like
    gt.library.custom_op("tests::double", double)
    assert double(1) == gt.ops.tests.double.default(1) == 2
    assert hasattr(gt.ops.views, "reshape")
    assert not hasattr(gt.ops, "aten")


def test_a_name_that_we_have_is_no_placeholder_by_a_longer_path():
    assert isinstance(gt.compile(nn.ReLU()), gt._dynamo.eval_frame.OptimizedModule)
    assert gt.autograd.grad_mode.no_grad is gt.no_grad


def test_data_parallel_runs_its_module_and_has_its_keys():
    theirs, ours = torch.nn.DataParallel(torch.nn.Linear(2, 3)), nn.DataParallel(nn.Linear(2, 3))
    ours.load_state_dict({key: gt.as_tensor(x) for key, x in theirs.state_dict().items()})
    gt.testing.assert_close(ours(gt.ones(2)), gt.as_tensor(theirs(torch.ones(2)).detach()))


@pytest.mark.parametrize(
    ("op", "options"), [("mean", {}), ("var", {}), ("var", {"unbiased": False})]
)
def test_masked_reductions_are_pytorchs(op, options):
    x = torch.arange(12.0).view(3, 4) ** 2
    x[:, 3] = torch.nan
    mask = torch.tensor([[1, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]]).bool()
    ours, theirs = (getattr(t.masked, op)(x, 1, mask=mask, **options) for t in (gt, torch))
    gt.testing.assert_close(ours, gt.as_tensor(theirs), equal_nan=True)


def test_result_types_are_pytorchs():
    def found(t):
        values = t.ones(1).half(), t.ones(()).double(), t.ones(1).byte(), 1, 1.5, True, 1j
        pairs = [(a, b) for a in values[1:] for b in values[1:]] + [(values[0], values[1])]
        return [str(t.result_type(*pair)).split(".")[1] for pair in pairs]

    assert found(gt) == found(torch)


def test_hub_opens_what_is_downloaded_and_says_where_to_put_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    url, path = "https://example.invalid/net.pth?raw=1", tmp_path / "hub/checkpoints/net.pth"
    with pytest.raises(FileNotFoundError, match=re.escape(f"as {path}")):
        gt.hub.load_state_dict_from_url(url)
    path.parent.mkdir(parents=True)
    torch.save({"w": torch.ones(1)}, path)
    assert gt.hub.load_state_dict_from_url(url)["w"].item() == 1


@pytest.mark.parametrize("transpose", [False, True])
def test_a_fused_convolution_gives_what_the_pair_does(transpose):
    kind = nn.ConvTranspose2d if transpose else nn.Conv2d
    gt.manual_seed(0)
    conv, norm = kind(4, 6, 3, groups=2, bias=transpose).eval(), nn.BatchNorm2d(6).eval()
    for each in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        each.uniform_(0.5, 2)
    x, fused = gt.randn(1, 4, 5, 5), nn.utils.fuse_conv_bn_eval(conv, norm, transpose)
    gt.testing.assert_close(fused(x), norm(conv(x)))


def test_flags_that_matter_are_set():
    try:
        gt.backends.cuda.matmul.fp32_precision = "tf32"
        assert gt.get_float32_matmul_precision() == "high"
        gt.set_default_tensor_type(gt.cuda.HalfTensor)
        assert isinstance(gt.empty(1), gt.cuda.HalfTensor)
    finally:
        gt.set_float32_matmul_precision("highest")
        gt.set_default_tensor_type(gt.FloatTensor)
    assert not isinstance(gt.empty(1), gt.cuda.FloatTensor)
    assert int(gt.version.cuda.split(".")[0]) >= 12


def test_the_peak_of_reserved_memory_outlives_the_memory():
    gt.empty(1 << 22, device="cuda")
    gt.cuda.empty_cache()
    assert gt.cuda.max_memory_reserved() >= gt.cuda.memory_reserved() + (1 << 24)
    gt.cuda.reset_peak_memory_stats()
    assert gt.cuda.max_memory_reserved() == gt.cuda.memory_reserved()
    assert gt.cuda.get_device_properties(0).total_memory > 1 << 24


def test_a_state_takes_a_generator_back():
    generator = gt.Generator().manual_seed(-1)
    gt.rand(5, generator=generator)
    with pytest.raises(TypeError):
        gt.multinomial(gt.ones(3), 1.5, True, generator=generator)
    state, expected = generator.get_state(), gt.rand(5, generator=generator)
    assert gt.equal(gt.rand(5, generator=gt.Generator().set_state(state)), expected)
    gt.cuda.set_rng_state_all([state])
    with gt.random.fork_rng():
        gt.rand(9)
    assert gt.equal(gt.get_rng_state(), state)
    for bad in gt.as_tensor(torch.get_rng_state()), gt.full((16,), 255, dtype=gt.uint8):
        with pytest.raises(RuntimeError, match="state"):
            gt.set_rng_state(bad)
    assert gt.equal(gt.rand(5), expected)
    with pytest.raises(RuntimeError, match="captured"), gt.cuda.graph(gt.cuda.CUDAGraph()):
        gt.set_rng_state(state)


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (1, 3, 1, 1), (2, 3, 2, 4, 5)])
def test_channels_last_has_pytorchs_strides(shape):
    def described(t):
        order = t.channels_last if len(shape) == 4 else t.channels_last_3d
        x = t.arange(t.Size(shape).numel()).view(shape).float()
        last = x.to(memory_format=order)
        tensors = x, last, x.contiguous(memory_format=order), x.clone(memory_format=order)
        tensors += last.contiguous(), last.half(), t.empty(shape, memory_format=order).zero_()
        assert last.to(memory_format=order) is last
        return [(y.stride(), y.is_contiguous(memory_format=order), y.tolist()) for y in tensors]

    assert described(gt) == described(torch)


def test_a_model_keeps_channels_last():
    layer, x = nn.Conv2d(3, 4, 3), gt.randn(2, 3, 5, 5)
    expected = layer(x)
    result = layer.to(memory_format=gt.channels_last)(x).relu()
    assert result.is_contiguous(memory_format=gt.channels_last)
    gt.testing.assert_close(result, expected.relu())
    assert not x[0].is_contiguous(memory_format=gt.channels_last)
    with pytest.raises(RuntimeError, match="needs 4 dims"):
        x[0].contiguous(memory_format=gt.channels_last)


def test_a_device_is_a_context_for_one_thread():
    seen = []
    with gt.device("cuda"):
        with gt.device("meta"):
            thread = threading.Thread(target=lambda: seen.append(gt.empty(1)))
            thread.start()
            thread.join()
            seen += gt.tensor([1.0]), gt.empty(1, device="cpu")
        seen.append(gt.empty(1))
    assert [x.device.type for x in (*seen, gt.empty(1))] == ["cpu", "meta", "cpu", "cuda", "cpu"]


def test_a_model_on_meta_takes_no_memory_until_it_is_loaded():
    with gt.device("meta"):
        huge = nn.Sequential(nn.Embedding(1 << 30, 1 << 12), nn.Linear(1 << 12, 1 << 30))
        assert gt.compile(huge.half())(gt.arange(7)).softmax(-1).shape == (7, 1 << 30)
        small = nn.Linear(2, 2)
    real = nn.Linear(2, 2)
    small.load_state_dict(real.state_dict(), assign=True)
    assert gt.equal(small(gt.ones(2)), real(gt.ones(2)))
    assert huge[0].weight._repr_html_() is None
    assert repr(gt.empty(2, 3, device="cuda").to("meta")) == repr(torch.empty(2, 3, device="meta"))


@pytest.mark.parametrize(
    "read",
    [
        *(gt.Tensor.item, gt.Tensor.cpu, gt.Tensor.cuda, gt.Tensor.numpy, gt.nonzero, gt.unique),
        *(torch.from_dlpack, lambda x: gt.ones(1).copy_(x), lambda x: gt.ones(1).add_(x)),
        lambda x: gt.empty(1, device="cuda").copy_(x),
    ],
)
def test_a_meta_tensor_cannot_be_read(read):
    with pytest.raises((NotImplementedError, BufferError), match="has no values"):
        read(gt.ones(1, device="meta"))
