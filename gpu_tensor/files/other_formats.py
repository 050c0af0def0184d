"""Says what a file is that `load` cannot open, from its first bytes."""

import re

from gpu_tensor.files.stored import Unreadable, truncated

_CONVERT = "which is not supported; convert its weights to safetensors"
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "an HTML or XML page, as a download gives when it fails or needs a login; download it again"
    ),
    rb"GGUF": f"a GGUF file, {_CONVERT}",
    rb"lmgg|fmgg|tjgg": f"a GGML file, {_CONVERT}",
    rb"\x89HDF\r\n": "an HDF5 file, as Keras writes; read its arrays with h5py",
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": f"an ONNX model, {_CONVERT}",
    rb"(?s)....TFL3": f"a TensorFlow Lite model, {_CONVERT}",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "compressed; unpack it first",
    rb"\x80[\x02-\x05]": (
        "a plain pickle, which torch.save did not write, or is truncated. Opening a pickle can "
        "run any code; if you trust this one, use pickle.load"
    ),
    rb"\x00{64}": "all zeros at its start, as when a download or a copy did not finish",
    rb"[\t\n\r -~]{4,}\Z": "text, not a file of tensors",
}
_SHORTEST_FILE = 10  # safetensors with no tensors


def refusal(head: bytes) -> Unreadable:
    if not head:
        return Unreadable("is empty")
    for signature, what in _SIGNATURES.items():
        if re.match(signature, head):
            return Unreadable(f"is {what}. It starts with {head[:40]!r}")
    if len(head) < _SHORTEST_FILE:
        return truncated(f"it has only {len(head)} bytes")
    return Unreadable(
        f"is not a safetensors, PyTorch or NumPy file, or is damaged. It starts with {head[:40]!r}"
    )
