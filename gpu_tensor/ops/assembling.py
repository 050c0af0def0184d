"""One call that makes a new tensor from several copies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpu_tensor.base import Spec, Tensor, view_of
from gpu_tensor.core.dispatch import Call, plan_copy
from gpu_tensor.core.primitives import Operand


class Piece(NamedTuple):
    """A view of the result, and what is copied to it."""

    target: Spec
    skipped: int  # elements of the result before the view's first
    operand: int  # its position
    source: Operand
    source_skipped: int | None = None  # likewise, if the source is a view of the operand


def assembly(op: str, result: Spec, pieces: Sequence[Piece]) -> Call:
    """Copies the pieces in order."""
    steps: list[Any] = [
        (plan_copy(piece.target, piece.source, op).bare_kernel, *piece)
        for piece in pieces
        if piece.target.numel
    ]

    def kernel(whole: Tensor, *operands: Any) -> None:
        for copy, target, skipped, operand, source, source_skipped in steps:
            given = operands[operand]
            if source_skipped is not None:
                given = view_of(given, source, source_skipped)
            copy(whole if target is result else view_of(whole, target, skipped), given)

    return Call((result,), kernel)
