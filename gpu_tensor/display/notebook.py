"""A tensor as HTML. Only the elements that are shown leave the device.

Notebooks strip scripts and share no theme variables, so styles are inline, text inherits its
colour, and every other colour is translucent or reads on both white and black.
"""

import re
import struct
import zlib
from binascii import b2a_base64

import numpy as np

from gpu_tensor.base import Tensor, view_of
from gpu_tensor.core.numpy_math import Array
from gpu_tensor.display import printing

Colour = tuple[int, int, int, float]  # red, green, blue, and opacity up to 255

MONOSPACE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:13px"
RULE = "1px solid rgba(128,128,128,.4)"

_MOST_CELLS = 64  # along each side of a heat map
_MAP_PIXELS, _CELL_PIXELS, _THINNEST_PIXELS = 192, 24, 12
_POSITIVE, _NEGATIVE = (245, 120, 20), (50, 130, 245)
_SPECIALS = {"nan": (215, 60, 215), "inf": (30, 175, 90), "-inf": (128, 128, 128)}


def html(tensor: Tensor) -> str | None:
    """The shape, dtype, device and values, with a heat map of the first matrix."""
    spec = tensor._spec
    if tensor.is_meta:
        return None  # so a notebook shows the repr
    has_map = spec.rank >= 2 and spec.numel > 1
    return (
        f'<div style="{MONOSPACE};line-height:1.4;text-align:left">'
        f'<div style="margin-bottom:6px"><b>tensor</b> {_faint("shape")} {spec.shape} '
        f"{_faint('dtype')} {spec.dtype.name} {_faint('device')} {spec.device}</div>"
        '<div style="display:flex;flex-wrap:wrap;align-items:flex-start;gap:8px 24px">'
        f"{_values(tensor)}{_heat_map(tensor) if has_map else ''}</div></div>"
    )


def _faint(text: str) -> str:
    return f'<span style="opacity:.7">{text}</span>'


def _css(colour: Colour) -> str:
    red, green, blue, opacity = colour
    return f"rgba({red},{green},{blue},{opacity / 255:.2f})"


def _values(tensor: Tensor) -> str:
    def marked(special: re.Match[str]) -> str:
        colour = _css((*_SPECIALS[special[0]], 100))
        return f'<b style="background:{colour};border-radius:3px">{special[0]}</b>'

    text = re.sub("nan|-?inf", marked, printing.bracketed(tensor, most=printing.FEW))
    return (
        f'<pre style="{MONOSPACE};line-height:1.4;margin:0;padding:0;color:inherit;background:none;'
        f"white-space:pre;max-width:100%;max-height:24em;overflow:auto;"
        f'scrollbar-color:gray transparent">{text}</pre>'
    )


def _heat_map(tensor: Tensor) -> str:
    spec = tensor._spec
    sizes = spec.shape[-2:]
    steps = [-(-size // _MOST_CELLS) for size in sizes]
    cells = [-(-size // step) for size, step in zip(sizes, steps, strict=True)]
    strides = [stride * step for stride, step in zip(spec.strides[-2:], steps, strict=True)]
    values = view_of(tensor, spec.viewed(cells, strides)).numpy()
    is_complex = spec.dtype.is_complex
    pixels, legend = _coloured(printing.as_float64(np.abs(values) if is_complex else values))

    # Says which elements are drawn, as the subscript that selects them.
    subscript = ["0"] * (spec.rank - 2) + [f"::{step}" if step > 1 else ":" for step in steps]
    is_whole = pixels[..., 0].size == spec.numel
    shown = ("" if is_whole else f"[{', '.join(subscript)}]") + ".abs()" * is_complex
    caption = f"<div>{_faint('showing ' + shown.lstrip('.'))}</div>" if shown else ""
    cell = min(_CELL_PIXELS, _MAP_PIXELS // max(cells))
    height, width = (max(count * cell, _THINNEST_PIXELS) for count in cells)
    key = " ".join(
        f'<span style="display:inline-flex;align-items:center;gap:4px;margin-right:4px">'
        f'<span style="background:{_css(colour)};border:{RULE};width:9px;height:9px">'
        f"</span>{label}</span>"
        for label, colour in legend.items()
    )
    return (
        '<div style="font-size:11px;max-width:260px">'
        f'<img alt="heat map" src="data:image/png;base64,{_png(pixels)}" '
        f'style="display:block;margin:0 0 4px;width:{width}px;height:{height}px;border:{RULE};'
        f'box-sizing:content-box;background:none;image-rendering:pixelated">{key}{caption}</div>'
    )


def _coloured(values: Array) -> tuple[Array, dict[str, Colour]]:
    """RGBA pixels, and the colours of the extremes and of each special value met."""
    is_finite = np.isfinite(values)
    pixels = np.zeros((*values.shape, 4), np.uint8)
    legend: dict[str, Colour] = {}
    if is_finite.any():
        finite = values[is_finite]
        low, high = finite.min(), finite.max()
        # Clear at zero, or at the value nearest to it, so that a narrow range still shows.
        distances = np.abs(finite - (0 if low == high else np.clip(0, low, high)))
        pixels[is_finite, :3] = np.where(finite[:, None] < 0, _NEGATIVE, _POSITIVE)
        pixels[is_finite, 3] = np.rint(distances / (distances.max() or 1) * 255)
        for at in (finite.argmin(), finite.argmax()):
            legend[f"{finite[at]:.4g}"] = tuple(pixels[is_finite][at].tolist())
    for name, colour in _SPECIALS.items():
        found = np.isnan(values) if name == "nan" else values == float(name)
        if found.any():
            pixels[found] = legend[name] = (*colour, 255)
    return pixels, legend


def _png(pixels: Array) -> str:
    """8-bit RGBA pixels as a PNG file in base64, so that a repr needs no imaging library."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    unfiltered_rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    file = (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
        + chunk(b"IDAT", zlib.compress(unfiltered_rows))
        + chunk(b"IEND", b"")
    )
    return b2a_base64(file, newline=False).decode()
