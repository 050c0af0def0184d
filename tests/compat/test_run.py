"""`python -m gpu_tensor run` and `%load_ext gpu_tensor`, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[2]
RUN = ("-m", "gpu_tensor", "run")


@pytest.fixture
def python(tmp_path):
    """Runs Python in a folder that holds these files."""

    def run(*arguments, **files):
        for name, text in files.items():
            (path := tmp_path / "app" / f"{name}.py").parent.mkdir(exist_ok=True)
            path.write_text(dedent(text), "utf-8")
        environment = {**os.environ, "PYTHONPATH": str(ROOT), "GPU_TENSOR_DEVICE": "cpu"}
        environment["IPYTHONDIR"] = str(tmp_path / "ipython")
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True
        )
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


@pytest.fixture
def passes(python):
    def check(script):
        status, printed, errors = python(*RUN, "app/main.py", main=dedent(script) + "print('end')")
        assert (status, printed.strip()) == (0, "end"), errors

    return check


DESCRIBES_ITSELF = """
import atexit, sys
def fail():
    raise KeyError("on purpose")
atexit.register(lambda: print(sys.modules["__main__"].fail is fail))
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
fail()
"""


@pytest.mark.parametrize("program", [["app/__main__.py"], ["-m", "app"], ["app"]])
def test_a_program_sees_and_ends_as_under_python_itself(python, program, tmp_path):
    arguments = *program, "-m", "--help", "two words"
    expected = python(*arguments, __main__=DESCRIBES_ITSELF, __init__="")
    assert "on purpose" in expected[2]
    assert python(*RUN, *arguments) == expected


@pytest.mark.parametrize("text", ["raise SystemExit(7)", "def (", "raise KeyboardInterrupt"])
def test_other_endings_are_pythons(python, text):
    expected = python("app/main.py", main=text)
    assert python(*RUN, "app/main.py") == expected


@pytest.mark.parametrize(("arguments", "said"), [(["-m"], "usage"), (["nowhere.py"], "no file")])
def test_a_bad_command_line_is_explained(python, arguments, said):
    status, _, errors = python(*RUN, *arguments)
    assert status == 2
    assert said in errors


def test_every_form_of_import_gives_our_own_modules(passes):
    passes("""
        import importlib.metadata, importlib.util, pickle, sys
        import torch.nn.functional as F
        import torch, torch.cuda.amp, torch.backends.cudnn as cudnn, torch.utils.checkpoint
        from torch import nn, jit
        from torch.nn.modules.module import Module
        from torch.nn.attention import SDPBackend
        from torch.nn.utils.weight_norm import WeightNorm
        import torch.nn.utils.spectral_norm
        from torch.utils.data.dataset import Dataset
        from torch.linalg import *
        import gpu_tensor as gt

        assert torch is gt and F is gt.nn.functional
        assert callable(nn.utils.weight_norm) and callable(nn.utils.spectral_norm)
        assert Dataset is gt.utils.data.Dataset
        assert Module is nn.Module and inv is gt.linalg.inv
        assert importlib.import_module("torch.jit") is jit
        assert jit is importlib.import_module("gpu_tensor.jit")
        assert importlib.util.find_spec("torch.fft")
        assert not importlib.util.find_spec("torch.absent")
        for name, module in list(sys.modules.items()):
            if name.startswith("torch."):
                assert module is sys.modules[name.replace("torch", "gpu_tensor")]
                assert module.__spec__.name == module.__name__ != name
        assert pickle.loads(pickle.dumps(nn.Linear(2, 3))).weight.shape == (3, 2)

        x = torch.ones(2)
        assert f"{x.dtype} {x.shape}" == "torch.float32 torch.Size([2])"
        assert x.type() == "torch.FloatTensor"

        version = torch.__version__
        assert version >= "2.8" and version > (2, 9, 1) and version < "2.14" and version >= "2.13"
        assert importlib.metadata.version("torch") == version
        assert version.split(".")[:2] == ["2", "13"]
        from packaging.version import Version
        assert Version(version) >= Version("2.13.0") and version >= Version("2.4.0rc1")
    """)


def test_training_code_imports_and_raises_when_it_is_used(passes):
    passes("""
        import abc, torch, torch.optim, torch.distributed as dist, torch._inductor.config
        from torch.autograd.function import once_differentiable
        from torch.distributed.fsdp.wrap import enable_wrap
        from torch._higher_order_ops.associative_scan import associative_scan
        from torch._utils import _flatten_dense_tensors
        from torch.nn.utils import clip_grad_norm_
        from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
        from torch.hub import load_state_dict_from_url
        from torch.nn.parallel import DistributedDataParallel
        from torch.optim.lr_scheduler import LambdaLR
        from torch.utils.data import DataLoader, Dataset
        from torch.utils.data.distributed import DistributedSampler

        class Lion(torch.optim.Optimizer, abc.ABC): ...
        def reduce(op=dist.ReduceOp.SUM, loader: DataLoader[int] | None = None): ...
        torch._inductor.config.triton.unique_kernel_names = True
        torch._functorch.config.enable_autograd_cache = True
        assert not dist.is_available() and not isinstance(1, DistributedDataParallel)

        def refuses(code, kind, reason):
            try:
                exec(code)
            except kind as error:
                assert reason in str(error), error
            else:
                raise AssertionError(code)

        refuses("Lion([])", NotImplementedError, "no optimisers")
        refuses("LambdaLR(None)", NotImplementedError, "no optimisers")
        refuses("DistributedSampler([])", NotImplementedError, "no data loaders")
        refuses("enable_wrap()", NotImplementedError, "no distributed")
        refuses("torch.autograd.grad(1, 2)", NotImplementedError, "no autograd")
        refuses("clip_grad_norm_([], 1)", NotImplementedError, "no autograd")
        refuses("pack_padded_sequence(1, 1)", NotImplementedError, "no recurrent")
        refuses("torch.nn.LSTM(2, 2)", NotImplementedError, "no recurrent")
        refuses("torch.ones(1, dtype=torch.uint16)", TypeError, "only unsigned dtype is uint8")
        refuses("torch.vmap", AttributeError, "no autograd")
        refuses("from torch import qint8", ImportError, "unquantised")
        refuses("from torch.ao.quantization import Stub; Stub()", RuntimeError, "unquantised")
        refuses("import torch.utils.cpp_extension", ModuleNotFoundError, "extensions")
        refuses("torch.ops.load_library('ops.so')", OSError, "extension")
        refuses("import torch.absent", ModuleNotFoundError, "torch.absent")
    """)


def test_what_vision_libraries_do_on_import_works(passes):
    passes("""
        import torch, torch._custom_ops
        from torch._dynamo.utils import is_compile_supported
        from torch.fx.graph_module import GraphModule
        from torch.jit.annotations import BroadcastingList2, List
        from torch.onnx.symbolic_helper import parse_args
        from torch.types import _device, _dtype, _size

        keys = [torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, x)) for x in ("CPU", "CUDA")]
        assert len(keys[0] | keys[1]) == 2
        torch.onnx.register_custom_op_symbolic("a::b", parse_args("v")(len), 11)

        class Net(torch.jit.ScriptModule):
            @torch.jit._script_if_tracing
            def forward(self, sizes: BroadcastingList2[int]):
                torch._C._log_api_usage_once("net")
                return isinstance(sizes, torch.fx.Proxy) or torch._C._get_tracing_state()

        assert (torch.xpu.device_count(), torch.backends.cpu.get_cpu_capability()) == (0, "DEFAULT")
        assert not (Net()([1]) or torch.xpu.is_available() or torch.mps.is_available())
    """)


def test_the_default_device_is_the_cpu_as_in_pytorch_unless_another_is_asked_for(python):
    script = """
        import os, gpu_tensor as gt
        from gpu_tensor.backends.cuda.runtime import discovery
        from gpu_tensor.compat.alias import install

        discovery.survey = lambda: discovery.Survey(gpus=1)
        discovery.usable_index = lambda index: 0
        del os.environ["GPU_TENSOR_DEVICE"]
        print(gt.get_default_device())
        install()
        for choice in None, "cuda", None:
            gt.set_default_device(choice)
            print(gt.get_default_device())
    """
    _, printed, errors = python("app/main.py", main=script)
    assert printed.split() == ["cuda:0", "cpu", "cuda:0", "cpu"], errors


def test_a_traceback_says_that_torch_is_gpu_tensor(python):
    _, _, errors = python(*RUN, "app/main.py", main="import torch; torch.ones(1).absent")
    assert "torch is gpu_tensor" in errors


WORKERS = """
import multiprocessing, subprocess, sys, torch
def work(x):
    return torch.__name__, x + 1
if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            name, result = pool.apply(work, (torch.ones(1),))
        assert (name, result.item()) == ("gpu_tensor", 2), method
    look = "import importlib.util as u; s = u.find_spec('torch'); print(s and s.name)"
    assert b"gpu_tensor" not in subprocess.check_output([sys.executable, "-c", look])
"""


def test_workers_get_the_alias_and_other_programs_do_not(python):
    status, _, errors = python(*RUN, "app/main.py", main=WORKERS)
    assert status == 0, errors


def test_libraries_that_look_for_torch_work(passes):
    passes("""
        import numpy as np, torch
        from einops import rearrange
        from einops.layers.torch import Reduce
        from safetensors.torch import load, load_file, save, save_file
        from scipy.special import softmax

        x = torch.arange(6.0).view(2, 3)
        assert torch.equal(rearrange(x, "a b -> b a"), x.T)
        assert torch.equal(Reduce("a b -> a", "sum")(x), x.sum(1))
        assert np.allclose(softmax(x, 1), x.softmax(1))
        tensors = {"x": x, "half": x.bfloat16(), "ids": torch.arange(3), "none": torch.ones(0)}
        save_file(tensors, "weights")
        for loaded in load_file("weights"), load(save(tensors)), load_file("weights"):
            torch.testing.assert_close(loaded, tensors)
            loaded["x"] += 1

        header = b'{"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}'
        with open("unaligned", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header + x.numpy().tobytes())
        assert len(header) % 4 and torch.equal(load_file("unaligned")["x"], x)
    """)


def test_a_model_of_transformers_is_saved_loaded_and_run(passes):
    passes("""
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = dict(hidden_size=16, intermediate_size=32, vocab_size=32, num_attention_heads=2)
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, eos_token_id=None, **sizes))
        model.save_pretrained("model")
        text = LlamaForCausalLM.from_pretrained("model").generate(torch.tensor([[1]]), max_length=5)
        assert torch.equal(model(text).logits.argmax(-1)[:, :-1], text[:, 1:])
    """)


def test_the_notebook_extension_is_the_only_other_way_and_refuses_to_replace_pytorch(python):
    script = """
        import sys, types
        import gpu_tensor
        from IPython import InteractiveShell

        gpu_tensor.jit, gpu_tensor.optim
        assert "torch" not in sys.modules and gpu_tensor.__version__ < "2"
        sys.modules["torch"] = types.ModuleType("torch")
        shell = InteractiveShell.instance()
        error = shell.run_cell("%load_ext gpu_tensor").error_in_exec
        assert "already imported" in str(error)
        del sys.modules["torch"]
        for cell in "%load_ext gpu_tensor", "%reload_ext gpu_tensor", "import torch.nn as nn":
            shell.run_cell(cell).raise_error()
        assert shell.user_ns["nn"] is gpu_tensor.nn
    """
    status, _, errors = python("app/main.py", main=script)
    assert status == 0, errors
