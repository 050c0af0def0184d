"""Module, Parameter and the containers. Most tests run one scenario in both libraries."""

import copy
import gc
import pickle
import warnings
import weakref
from collections import OrderedDict
from inspect import isfunction

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import nn


class Body:
    def build(self, t):
        self.embed = t.nn.Embedding(5, 4, padding_idx=-1)
        self.blocks = t.nn.ModuleList([t.nn.Linear(4, 4) for _ in range(2)])
        self.head = t.nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.again, self.nothing = self.blocks[0], None
        self.scale = t.nn.Parameter(t.ones(4))
        self.steps = t.nn.Buffer(t.tensor(3))
        self.register_buffer("shift", t.arange(4.0), persistent=False)
        self.register_buffer("absent", None)
        self.add_module("empty", None)
        return self

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x).tanh() * self.scale + self.shift
        return self.head(x)


class Ours(Body, nn.Module):
    pass


class Theirs(Body, torch.nn.Module):
    pass


def numbered(t, module):
    for start, x in enumerate(module.parameters()):
        x.data.copy_(t.tensor(np.sin(start + np.arange(x.numel()))).reshape(x.shape))
    return module


def model(t=gt):
    return numbered(t, (Ours if t is gt else Theirs)().build(t))


def plain(value):
    if isinstance(value, gt.Tensor | torch.Tensor):
        numbers = value.double().flatten().tolist()
        return type(value).__name__, plain(value.dtype), tuple(value.shape), numbers
    if isinstance(value, dict):
        return plain(list(value.items()))
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, bool | int | float | None):
        return value
    return str(value).replace("gpu_tensor", "torch").replace("Ours", "Theirs")


def assert_same(ours, theirs):
    if isinstance(theirs, tuple):
        assert ours[:3] == theirs[:3]
        np.testing.assert_allclose(ours[3], theirs[3], rtol=1e-5, atol=1e-6)
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), (ours, theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def as_in_pytorch(scenario):
    """The scenario yields what it sees."""

    def test():
        with warnings.catch_warnings(action="ignore"):
            theirs = [plain(each) for each in scenario(torch)]
        assert theirs
        assert_same([plain(each) for each in scenario(gt)], theirs)

    return test


def raised(function, *arguments, **keywords):
    with pytest.raises(Exception, match=r".") as caught:
        function(*arguments, **keywords)
    return caught.type.__name__


@as_in_pytorch
def test_members_are_listed(t):
    m = model(t)
    yield m, m.state_dict(), m.state_dict()._metadata, m(t.tensor([1, 4]))
    yield m.state_dict(prefix="a.", keep_vars=True)["a.scale"], list(m.named_children())
    for options in ({}, {"remove_duplicate": False}, {"prefix": "p"}, {"recurse": False}):
        yield list(m.named_parameters(**options)), [x for x, _ in m.named_buffers(**options)]
    yield list(m.named_modules()), list(m.named_modules(remove_duplicate=False))
    visited = []
    yield m.apply(visited.append) is m, visited, [x.training for x in m.eval().modules()]
    yield m.get_submodule("blocks.1"), m.get_parameter("head.weight"), m.get_buffer("shift")
    yield [raised(f, "blocks.2") for f in (m.get_submodule, m.get_parameter, m.get_buffer)]
    m.set_submodule("blocks.1", t.nn.Identity(), strict=True)
    yield m, raised(m.set_submodule, "scale", m.head), raised(m.set_submodule, "x", m.head, True)
    yield "scale" in dir(m), "0" in dir(m.blocks), raised(t.nn.Module()), raised(m.train, "no")


@as_in_pytorch
def test_assignment_keeps_each_name_in_one_place(t):
    values = [None, 3, t.ones(1), t.nn.Parameter(t.ones(2)), t.nn.Identity()]
    buffer = t.nn.Buffer(t.ones(3), persistent=False)
    for name in ("scale", "steps", "shift", "head", "nothing", "absent", "new"):
        for value in values if name == "nothing" else [*values, buffer]:
            m = model(t)
            try:
                setattr(m, name, value)
            except TypeError:
                yield "refused"
                continue
            yield getattr(m, name) is value, list(m.state_dict()), list(m._modules)
            delattr(m, name)
            yield hasattr(m, name), list(m.state_dict())
    for name in ("", "a.b", "forward", "head", 3):
        yield raised(m.register_buffer, name, None), raised(m.register_parameter, name, None)
    yield raised(setattr, object.__new__(t.nn.Module), "p", t.nn.Parameter())


@as_in_pytorch
def test_the_registries_can_be_edited_directly(t):
    m = model(t)
    m._parameters["scale"] = t.nn.Parameter(t.zeros(1))
    m._buffers.update(shift=t.ones(1))
    m._modules.setdefault("added", t.nn.Identity())
    yield m.scale, m.shift, m.added, m.__getattr__("added")
    del m._parameters["scale"]
    m._buffers.pop("shift"), m._modules.popitem(), m.head._parameters.clear()
    yield [hasattr(m, x) for x in ("scale", "shift", "added")], hasattr(m.head, "weight")
    m._modules = OrderedDict(only=t.nn.Identity())
    yield m.only, hasattr(m, "head")
    twin = t.nn.Module()
    twin.__dict__.update(m.__dict__)
    twin.only = t.nn.Flatten()
    yield twin.only


@as_in_pytorch
def test_forward_hooks(t):
    m, seen = t.nn.Identity(), []
    m.register_forward_pre_hook(lambda m, args: args[0] + 1)
    m.register_forward_pre_hook(lambda m, args: (args[0] * 2,), prepend=True)
    m.register_forward_pre_hook(lambda m, a, k: ((), {"input": a[0]}), with_kwargs=True)
    m.register_forward_hook(lambda m, a, k, y: seen.append((a, k, y)), with_kwargs=True)
    with m.register_forward_hook(lambda m, args, y: -y, prepend=True):
        yield m(3)
    once = m.register_forward_hook(lambda *_: once.remove() or 0)
    yield m(3), m(3), seen
    m.register_forward_hook(lambda m, args, y: seen.append(("always", y)), always_call=True)
    yield raised(m, "text"), seen
    twin, handle = copy.deepcopy((m, m.register_forward_hook(lambda *_: 0)))
    handle.remove()
    yield m(3), twin(3)


@as_in_pytorch
def test_state_dict_hooks_and_versions(t):
    seen = []

    class Versioned(t.nn.Linear):
        _version = 7

        def _load_from_state_dict(self, state, prefix, metadata, *others):
            super()._load_from_state_dict(state, prefix, metadata, *others)
            seen.append((list(state), prefix, metadata.get("version"), self.bias.clone()))

        def get_extra_state(self):
            return {"a": 1}

        def set_extra_state(self, state):
            seen.append(state)

    m = numbered(t, t.nn.Sequential(Versioned(1, 2), t.nn.Linear(2, 1)))
    m[0].register_state_dict_pre_hook(lambda m, *rest: seen.append(rest))
    m.register_state_dict_post_hook(lambda m, d, *_: d.update(old=d.pop("1.bias")))
    m._register_load_state_dict_pre_hook(lambda d, *_: d.update({"1.bias": d.pop("old")}))
    m[1].register_load_state_dict_pre_hook(lambda m, d, prefix, *_: seen.append((m, prefix)))
    m.register_load_state_dict_post_hook(lambda m, keys: keys.unexpected_keys.clear())
    state = copy.deepcopy(m.state_dict())
    state.update({"0.bias": t.ones(2), "extra": 1})
    yield repr(m.load_state_dict(state)), state, seen
    m._register_state_dict_hook(lambda m, d, *_: {"count": len(d)})
    yield m.state_dict()


@as_in_pytorch
def test_loading(t):
    for assign in (False, True):
        m = model(t)
        state = {key: (x * 2).double() for key, x in m.state_dict().items()}
        state["steps"] = t.tensor([9])
        del state["scale"], state["blocks.1.bias"]
        state |= dict.fromkeys(("shift", "absent", "a.b", "head.bias", "scale.x"), t.ones(4))
        yield repr(m.load_state_dict(state, strict=False, assign=assign))
        yield m.state_dict(), m.head.weight is m.embed.weight, m.head.weight
        yield m.head.weight.data_ptr() == state["head.weight"].data_ptr()
    state = t.nn.Sequential(OrderedDict(module=m)).state_dict()
    t.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    yield list(state), sorted(state._metadata), raised(m.load_state_dict, [])


@pytest.mark.parametrize("assign", [False, True])
def test_a_failed_load_names_every_fault_and_changes_nothing(assign):
    m = model()
    state = {key: x + 1 for key, x in m.state_dict().items()}
    del state["steps"], state["blocks.1.bias"]
    state |= {"extra": gt.ones(1), "head.weight": gt.ones(4, 5), "again.bias": [1]}
    with pytest.raises(RuntimeError) as caught:
        m.load_state_dict(state, assign=assign)
    assert str(caught.value).split("\n\t")[1:] == [
        'Missing key(s) in state_dict: "steps", "blocks.1.bias".',
        'Unexpected key(s) in state_dict: "extra".',
        "size mismatch for head.weight: (4, 5) in the checkpoint, (5, 4) in the model.",
        '"again.bias" must be a tensor, not list.',
    ]
    assert plain(m.state_dict()) == plain(model().state_dict())


def test_loading_into_an_expanded_buffer_is_refused_before_any_write():
    m = nn.Linear(1, 1)
    m.register_buffer("ids", gt.zeros(1).expand(2))
    with pytest.raises(RuntimeError, match=r"ids: .* share memory"):
        m.load_state_dict({key: gt.full(x.shape, 5.0) for key, x in m.state_dict().items()})
    assert m.weight.item() != 5


@as_in_pytorch
def test_casts_keep_parameters_and_integers(t):
    for cast in (
        *(lambda m, name=name: getattr(m, name)() for name in ("half", "bfloat16", "double")),
        lambda m: m.to("cpu", t.float64, True),
        lambda m: m.to(t.ones(1).half()).float(),
        lambda m: m.to(dtype=t.float64, non_blocking=True).cpu(),
        lambda m: m.type(t.float64),
    ):
        m = model(t)
        weight = m.head.weight
        yield cast(m) is m, m.embed.weight is weight, m.state_dict(), m.shift.dtype
    yield raised(m.to, t.int32), m.to_empty(device="cpu").head.weight is m.embed.weight


@as_in_pytorch
def test_sequences_of_modules(t):
    def layers():
        return [numbered(t, t.nn.Linear(2, 2)), t.nn.Identity(), t.nn.Identity(), t.nn.Flatten(0)]

    named = t.nn.Sequential(OrderedDict(zip("abcd", layers(), strict=True)))
    yield named(t.ones(3, 2)), named * 2, named.b, t.nn.Sequential(), t.nn.ModuleList()
    for m in (named, t.nn.Sequential(*layers()), t.nn.ModuleList(layers())):
        yield m, len(m), m[-1], m[1:], m[::-1], m + m, raised(m.__getitem__, 4), m[np.int64(0)]
        m[1] = t.nn.Unflatten(0, (1, 3))
        del m[2]
        m.insert(1, t.nn.Identity())
        m.append(t.nn.Identity()).extend(m[:1])
        m += m[:2]
        yield m.pop(-2), m, list(m.state_dict()), raised(m.append, 3), hasattr(m, "7")


@as_in_pytorch
def test_dicts_and_lists_of_parameters(t):
    m = t.nn.ModuleDict({"b": t.nn.Identity(), "a": t.nn.Flatten()})
    m.update([("c", t.nn.Identity())])
    yield m, m.a, "a" in m, m.pop("b"), list(m.items()), list(m.values()), raised(m.pop, "b")
    d = t.nn.ParameterDict({"b": t.ones(2, 3), "a": t.nn.Parameter(t.zeros(1)), "c": 3})
    yield d, d.state_dict(), d["b"], d.get("z"), d.setdefault("z", t.ones(1)), d.popitem()
    yield d.pop("a"), list(d | t.nn.ParameterDict({"e": 1})), d.copy().state_dict(), len(d)
    m.clear(), d.clear()
    yield m, d, d.state_dict()
    p = t.nn.ParameterList([t.ones(2), "text"]).append(t.nn.Parameter(t.zeros(1, 2)))
    p[0] = t.ones(3)
    yield p, list(p), p[1:], p[-1], p.double().state_dict(), raised(p.__getitem__, 3)


@as_in_pytorch
def test_simple_layers(t):
    x = t.arange(12.0).reshape(2, 2, 3) / 7
    for m, inputs in [
        (t.nn.Linear(3, 2, dtype=t.float64), [x.double()]),
        (t.nn.Linear(0, 2), [x[..., :0]]),
        (t.nn.Bilinear(3, 2, 4), [x, x[..., :2]]),
        (t.nn.Bilinear(3, 3, 1, bias=False), [x[0, 0], x[1, 0]]),
        (t.nn.Embedding(3, 2, 0, sparse=True, scale_grad_by_freq=True), [t.tensor([[0, 2]])]),
        (t.nn.Embedding.from_pretrained(x[0], padding_idx=1), [t.tensor(1)]),
        (t.nn.Flatten(), [x]),
        (t.nn.Flatten(0, end_dim=1), [x]),
        (t.nn.Unflatten(-1, (3, 1)), [x]),
        (t.nn.Identity(3, unused=True), [x]),
    ]:
        yield m, numbered(t, m)(*inputs), m.state_dict()
    yield t.nn.Embedding(3, 2, -1).weight[2], t.nn.Embedding.from_pretrained(x[0], True, 0).weight
    yield (
        raised(t.nn.Flatten, 1, 2, 3),
        raised(t.nn.Unflatten),
        raised(t.nn.Bilinear(1, 1, 1), x, x),
    )


@as_in_pytorch
def test_weight_norm(t):
    utils, x = t.nn.utils, t.arange(3.0)
    for dim in (0, 1, -1, -2, None):
        old = numbered(t, utils.weight_norm(t.nn.Linear(3, 2), dim=dim))
        new = utils.parametrizations.weight_norm(t.nn.Linear(3, 2), dim=dim)
        new.load_state_dict(old.state_dict())
        yield old(x), old.state_dict(), new, new(x), new.state_dict(), new.double().weight
        yield utils.remove_weight_norm(old).state_dict(), old(x), old.weight
        new.weight = t.ones(2, 3).double()
        yield copy.deepcopy(new).weight, utils.parametrize.is_parametrized(new, "weight")
        yield utils.parametrize.remove_parametrizations(new, "weight"), new.state_dict()
    yield raised(utils.remove_weight_norm, old), utils.weight_norm(old, "bias").bias_g


@as_in_pytorch
def test_spectral_norm(t):
    m, x = numbered(t, t.nn.utils.spectral_norm(t.nn.Linear(3, 2))), t.arange(3.0)
    m.weight_u.fill_(0.5)
    yield m(x), m(x), m.eval()(x), m.state_dict()
    yield t.nn.utils.remove_spectral_norm(m).state_dict()


@as_in_pytorch
def test_parametrizations(t):
    class Doubled(t.nn.Module):
        def forward(self, x):
            return x * 2

    parametrize, m = t.nn.utils.parametrize, numbered(t, t.nn.Linear(2, 2))
    weight = m.weight
    for name in ("weight", "bias", "weight"):
        yield parametrize.register_parametrization(m, name, Doubled()), m.weight, m.state_dict()
    yield raised(parametrize.register_parametrization, m, "weight", t.nn.Flatten(0))
    yield parametrize.remove_parametrizations(m, "bias", False), m.bias
    yield parametrize.remove_parametrizations(m, "weight"), m.weight is weight, weight


@as_in_pytorch
def test_pad_sequence(t):
    rnn, rows = t.nn.utils.rnn, [t.arange(2 * n).reshape(n, 2) for n in (2, 0, 3)]
    for batch_first in (False, True):
        yield rnn.pad_sequence(rows, batch_first, -1.0, "left")
        padded = rnn.pad_sequence(iter(rows), batch_first)
        yield padded, padded.is_contiguous()
        yield rnn.unpad_sequence(padded, t.tensor([2, 0, 3]), batch_first)
    yield raised(rnn.pad_sequence, []), raised(rnn.pad_sequence, [t.ones(1, 2), t.ones(1, 3)])


def test_a_parameter_is_a_tensor_on_the_same_memory():
    data = gt.zeros(2)
    p = nn.Parameter(data)
    p.data.copy_(gt.ones(2))
    assert data.tolist() == [1, 1]
    assert (p.requires_grad, p.grad) == (False, None)
    assert repr(p) == "Parameter containing:\ntensor([1., 1.])"
    results = p + 1, data + p, p[0], p.data, p.clone(), gt.cat([p]), gt.compile(gt.exp)(p), data < p
    assert {type(each) for each in results} == {gt.Tensor}
    p.data, p.note = gt.ones(3), ["mine"]
    for twin in (copy.copy(p), copy.deepcopy(p), pickle.loads(pickle.dumps(p))):
        assert (type(twin), twin.tolist(), twin.note) == (nn.Parameter, [1, 1, 1], ["mine"])
    assert gt.compile(lambda x: nn.Parameter(x * 2))(data).tolist() == [2, 2]
    with pytest.raises(TypeError, match="Parameter"):
        nn.Parameter([1.0])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("wrap", [lambda m: m, gt.compile, lambda m: m.compile() or m])
def test_copies_are_separate_and_stay_tied(duplicate, wrap, device):
    m, tokens = model(), gt.tensor([1, 4], device=device)
    nn.utils.weight_norm(m.blocks[0]), nn.utils.parametrizations.weight_norm(m.blocks[1])
    m = wrap(m.to(device))
    twin = duplicate(m)
    assert twin.head.weight is twin.embed.weight is not m.embed.weight
    assert twin.again is twin.blocks[0]
    assert (repr(twin), twin.scale.device) == (repr(m), tokens.device)
    assert plain(twin.state_dict()) == plain(m.state_dict())
    twin._modules.get("_orig_mod", twin)._parameters["scale"] = nn.Parameter(m.scale * 0)
    assert (twin.scale.any().item(), m.scale.any().item()) == (False, True)
    if device == "cpu":
        gt.testing.assert_close(duplicate(m)(tokens), m(tokens))


def test_a_deleted_model_frees_its_weights_without_a_collection():
    gc.disable()
    try:
        m = model()
        nn.utils.parametrizations.weight_norm(m.blocks[1])
        m.load_state_dict(m.state_dict()), m.compile(), gt.compile(m)(gt.tensor([1]))
        alive = [weakref.ref(x) for x in m.parameters()]
        del m
        assert [x for x in alive if x() is not None] == []
    finally:
        gc.enable()


def test_a_compiled_module_stands_for_the_original_and_is_never_stale():
    m, tokens = model(), gt.tensor([1, 4])
    compiled = gt.compile(m)
    assert list(compiled.state_dict()) == [f"_orig_mod.{key}" for key in m.state_dict()]
    for change in (
        lambda: compiled.load_state_dict({k: x * 2 for k, x in compiled.state_dict().items()}),
        lambda: m.load_state_dict(model().state_dict(), assign=True),
        lambda: setattr(compiled, "scale", nn.Parameter(gt.ones(4))),
        lambda: setattr(m.scale, "data", gt.arange(4.0)),
        lambda: m.register_forward_hook(lambda m, args, y: -y),
        compiled.double,
    ):
        before = compiled(tokens).tolist()
        change()
        gt.testing.assert_close(compiled(tokens=tokens), m(tokens))
        assert compiled(tokens).tolist() != before
    assert not any(x.training for x in compiled.eval().modules())
    assert compiled.head is m.head


def test_both_ways_of_compiling_fuse():
    def calls(m):
        with gt.profile() as profile:
            m(gt.ones(1 << 18, dtype=gt.int64))  # the CPU fuses only large tensors
        return sum(row.calls for row in profile.rows)

    in_place = model()
    in_place.compile()
    assert calls(in_place) == calls(gt.compile(model())) < calls(model())


@pytest.mark.parametrize("wrap", [lambda m: m, gt.compile])
def test_a_graph_follows_weights_that_are_loaded_later(wrap, device):
    m, tokens, graph = model().to(device), gt.tensor([1, 4], device=device), gt.cuda.CUDAGraph()
    with gt.cuda.graph(graph):
        result = wrap(m)(tokens)
    reference = model(torch)
    for each in (m, reference):
        each.load_state_dict({key: x * 2 for key, x in each.state_dict().items()})
    graph.replay()
    assert_same(plain(result), plain(reference(torch.tensor([1, 4]))))


def test_the_error_of_a_property_is_not_hidden():
    class Faulty(nn.Module):
        width = property(lambda self: self.config.width)

    with pytest.raises(AttributeError, match="config"):
        _ = Faulty().width


def test_a_subclass_of_a_stateless_module_keeps_its_constructor():
    class Mine(nn.Flatten):
        note: str

    assert repr(Mine(0)) == "Mine(start_dim=0, end_dim=-1)"


@as_in_pytorch
def test_what_model_code_does_to_modules(t):
    class Frozen(t.nn.Linear):
        def parameters(self):
            return []

    yield Frozen(1, 1).half().weight.dtype
    m = t.nn.Softplus()
    m.beta, m.threshold = t.nn.Parameter(t.ones(1)), t.nn.Identity()
    yield m.beta, m.threshold, m.state_dict(), len([getattr(m, name) for name in dir(m)]) > 0
    m = model(t)
    state, m.blocks = m.state_dict(), None
    yield repr(m.load_state_dict(state))
    d = t.nn.ModuleDict({"a": t.nn.ReLU(), "b": t.nn.Tanh()})
    yield [list(reversed(view)) for view in (d.keys(), d.values(), d.items())]
    yield t.nn.init.eye(t.zeros(2, 3)), t.nn.init.constant(t.zeros(2), 3), hasattr(t.nn.init, "x")


@as_in_pytorch
def test_a_norm_on_meta_is_whole_after_loading_a_file_without_its_count(t):
    state = dict(t.nn.BatchNorm1d(2).state_dict())
    del state["num_batches_tracked"]
    with t.device("meta"):
        m = t.nn.BatchNorm1d(2)
        m.table = t.LongTensor([1, 2])
    m.load_state_dict(state, assign=True)
    yield m.state_dict(), m.table


def test_loading_from_meta_changes_nothing_and_loading_into_it_warns():
    m, empty = nn.Linear(1, 1), nn.Linear(1, 1, device="meta")
    with pytest.raises(RuntimeError, match='"bias" is a meta tensor'):
        m.load_state_dict({"weight": gt.full((1, 1), 5.0), "bias": empty.bias})
    assert m.weight.item() != 5
    with pytest.warns(UserWarning, match="assign=True"):
        empty.load_state_dict(m.state_dict())


@pytest.mark.parametrize("assign", [False, True])
def test_pytorchs_own_state_dict_loads(assign):
    m, reference = nn.Linear(2, 3), torch.nn.Linear(2, 3)
    m.load_state_dict(reference.state_dict(), assign=assign)
    assert plain(m.state_dict()) == plain(reference.state_dict())


def test_a_module_can_hold_any_op_and_be_pickled():
    m = nn.Module()
    spaces = gt, gt.special, gt.linalg, gt.fft, nn.functional
    m.ops = [x for space in spaces for name in space.__all__ if isfunction(x := vars(space)[name])]
    assert gt.tanh in m.ops
    assert pickle.loads(pickle.dumps(m)).ops == m.ops


def test_a_class_that_a_program_replaces_stays_replaced(monkeypatch):
    monkeypatch.setattr(nn, "Linear", Ours)
    assert not hasattr(nn, "Absent")
    assert nn.Linear is Ours


def test_a_method_that_is_left_out_says_why():
    with pytest.raises(AttributeError, match="no autograd"):
        nn.ReLU().register_full_backward_hook(print)
