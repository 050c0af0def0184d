"""A name that PyTorch has means what it means there, or is absent."""

import pickle
import pkgutil
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from types import ModuleType

import pytest
import torch

import gpu_tensor as gt

# Besides the names in each module's __all__.
SAME_MEANING = {
    *("_tensor", "_tensor.Tensor", "backends.cpu", "backends.cuda"),
    *("backends.cudnn", "backends.mkldnn", "backends.mps", "backends.cpu.get_cpu_capability"),
    *("random.seed", "random.get_rng_state", "random.set_rng_state", "random.fork_rng"),
    *("random", "random.Generator", "random.default_generator"),
    *("random.initial_seed", "random.manual_seed", "testing.assert_close"),
}
LAID_OUT_AS_PYTORCHS = {"distributions", "nn.init", "nn.modules", "nn.parameter", "nn.utils"}
PRIVATE_BUT_KEPT = {"layout", "ops"}  # pickles and the docs name these paths


def names_in(module):
    files = pkgutil.iter_modules(getattr(module, "__path__", []))
    return {name for name in (*vars(module), *(x.name for x in files)) if name[:2] != "__"}


def member(module, name):
    return (
        vars(module)[name] if name in vars(module) else import_module(f".{name}", module.__name__)
    )


def shared_names(ours, theirs):
    for name in names_in(ours) & names_in(theirs):
        own, other = member(ours, name), member(theirs, name)
        if (getattr(own, "__file__", None) or "").startswith(gt.compat.NAMESPACES):
            continue  # all that is there is PyTorch's
        path = f"{ours.__name__}.{name}".removeprefix("gpu_tensor.")
        if path in LAID_OUT_AS_PYTORCHS:
            continue
        if own is not other and name not in getattr(ours, "__all__", ()):
            yield path
        if own is not other and all(isinstance(x, ModuleType) for x in (own, other)):
            yield from () if path in PRIVATE_BUT_KEPT else shared_names(own, other)


def test_no_private_name_is_one_of_pytorchs():
    assert set(shared_names(gt, torch)) == SAME_MEANING | PRIVATE_BUT_KEPT
    page = (Path(__file__).parents[1] / "docs" / "differences.md").read_text("utf-8")
    assert [name for name in PRIVATE_BUT_KEPT if f"`gpu_tensor.{name}`" not in page] == []


def test_allow_tf32_and_the_matmul_precision_are_one_setting():
    flags = gt.backends.cuda.matmul
    try:
        for precision, is_allowed in [("medium", True), ("highest", False), ("high", True)]:
            gt.set_float32_matmul_precision(precision)
            assert flags.allow_tf32 is is_allowed
        for is_allowed, precision in [(False, "highest"), (True, "high")]:
            flags.allow_tf32 = is_allowed
            assert gt.get_float32_matmul_precision() == precision
        with pytest.raises(RuntimeError):
            flags.allow_tf32 = "no"
        with pytest.raises(AttributeError):
            flags.allow_tf23 = True
    finally:
        gt.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "path",
    [
        *("", ".nn.functional", ".nn.init", ".nn.utils", ".linalg", ".fft", ".special", ".cuda"),
        *(".random", ".testing", ".array_api", ".array_api.fft", ".array_api.linalg", "Tensor"),
    ],
)
def test_every_public_function_pickles(path):
    owner = gt.Tensor if path == "Tensor" else import_module(f"gpu_tensor{path}")
    functions = [x for name, x in vars(owner).items() if name[0] != "_" and isfunction(x)]
    assert functions
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_a_module_that_holds_an_op_pickles():
    layer = gt.nn.Identity()
    layer.activation = gt.tanh
    assert pickle.loads(pickle.dumps(layer)).activation is gt.tanh
