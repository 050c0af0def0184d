"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable

from gpu_tensor._tensor import Tensor
from gpu_tensor.compat.absent import explainer
from gpu_tensor.interop.foreign import adopted

__getattr__ = explainer(__name__)
__all__ = ["pad_sequence", "unpad_sequence"]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors whose first dims differ, padding each to the longest."""
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}")
    rows = adopted(list(sequences))
    if len({row.shape[1:] for row in rows}) != 1 or not all(row.ndim for row in rows):
        shapes = [tuple(row.shape) for row in rows]
        raise RuntimeError(f"pad_sequence: needs shapes that differ only in dim 0, not {shapes}")
    longest = max(map(len, rows))
    sizes = (len(rows), longest) if batch_first else (longest, len(rows))
    padded: Tensor = rows[0].new_full((*sizes, *rows[0].shape[1:]), padding_value)
    for place, row in zip(padded.unbind(0 if batch_first else 1), rows, strict=True):
        place.narrow(0, longest - len(row) if padding_side == "left" else 0, len(row)).copy_(row)
    return padded


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """The sequences of a batch that was padded on the right."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[:length].clone() for row, length in zip(rows, lengths.tolist(), strict=True)]
