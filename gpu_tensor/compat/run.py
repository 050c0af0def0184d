"""`python -m gpu_tensor run`: runs a program as `python` would, with gpu_tensor as its `torch`."""

import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from gpu_tensor.base import Tensor
from gpu_tensor.compat import alias

USAGE = """\
usage: python -m gpu_tensor run script.py [ARGS ...]
       python -m gpu_tensor run -m module [ARGS ...]

Runs a PyTorch program unchanged: in it, `import torch` gives gpu_tensor."""

# What `python -m` calls. The public functions put the old __main__ back before atexit and threads.
_run_module = runpy._run_module_as_main  # type: ignore[attr-defined]


def _put_first_on_path(folder: str) -> None:
    """In place of the working directory, which `python -m` has put there."""
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]


def _run(arguments: list[str]) -> None:
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update(__builtins__=builtins, __annotations__={})
    if arguments[0] == "-m":
        sys.argv[:] = ["-m", *arguments[2:]]
        _run_module(arguments[1])
        return
    sys.argv[:] = arguments
    path = os.path.join(os.getcwd(), arguments[0])
    if pkgutil.get_importer(path):  # a folder or a zip file
        _put_first_on_path(path)
        _run_module("__main__", alter_argv=False)
        return
    if not sys.flags.safe_path:
        _put_first_on_path(os.path.dirname(os.path.realpath(path)))
    loader = SourceFileLoader("__main__", path)
    vars(program).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(program))


def _is_about_a_name_we_lack(error: BaseException) -> bool:
    if isinstance(error, ModuleNotFoundError):
        return (error.name or "").startswith("torch.") and "gpu_tensor" not in str(error)
    return isinstance(error, AttributeError) and isinstance(error.obj, Tensor)


def _hide_our_frames(error: BaseException) -> None:
    """The error still goes up to the interpreter, which so ends as it would have."""
    frames, hook = error.__traceback__, sys.excepthook
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next

    def report(kind: type[BaseException], value: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = hook
        hook(kind, value.with_traceback(frames), frames)

    sys.excepthook = report


def main(argv: Sequence[str]) -> int:
    arguments = list(argv)
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module or arguments[is_module].startswith("-"):
        print(USAGE, file=sys.stderr)
        return 2
    if not is_module and not os.path.exists(arguments[0]):
        print(f"gpu_tensor run: there is no file {arguments[0]!r}", file=sys.stderr)
        return 2
    alias.install()
    try:
        _run(arguments)
    except BaseException as error:
        if _is_about_a_name_we_lack(error):
            error.add_note("Here torch is gpu_tensor, which lacks some of PyTorch's names.")
        _hide_our_frames(error)
        raise
    return 0
