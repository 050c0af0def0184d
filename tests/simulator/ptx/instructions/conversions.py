"""Moves between registers, and conversions between types."""

from ..parser import UnknownPtxError
from .floats import FLUSH, ROUNDING, flushed, rounded
from .table import FLOAT, SCALAR, form, width

ANY_INTEGER = r"[su](?:8|16|32|64)"
TO_WHOLE = r"(?P<rounding>rni|rzi|rmi|rpi)"
WHOLE_NUMBER_FUNCTIONS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _parts(vector, type):
    """Each element of a packed vector with its type and its shift. The first is the lowest."""
    if type[0] != "b" or len(vector) not in (2, 4):
        raise UnknownPtxError(f"a vector of {len(vector)} packed as .{type}")
    bits = width(type) // len(vector)
    return [(element[f"b{bits}"], bits * i) for i, element in enumerate(vector)]


@form(rf"mov\.(?P<type>{SCALAR}|pred)")
def move(d, a, *, type):
    if isinstance(d, list):
        return " ".join(f"{part} = {a[type]} >> {shift};" for part, shift in _parts(d, type))
    if isinstance(a, list):
        packed = " | ".join(f"{type}({part}) << {shift}" for part, shift in _parts(a, type))
        return f"{d[type]} = {packed};"
    return f"{d[type]} = {a[type]};"


@form(rf"cvt\.(?P<to>{ANY_INTEGER})\.(?P<source>{ANY_INTEGER})")
@form(r"cvt\.(?P<to>f64)\.(?P<source>f32)")
@form(rf"cvt{ROUNDING}\.(?P<to>f32)\.(?P<source>f64)")
@form(rf"cvt{ROUNDING}\.(?P<to>{FLOAT})\.(?P<source>{ANY_INTEGER})")
def convert(d, a, *, to, source, rounding=None):
    return rounded(d.extended_from(to, a[source]), rounding)


def _whole_number(value, rounding):
    return f"__builtin_{WHOLE_NUMBER_FUNCTIONS[rounding]}({value})"


@form(rf"cvt\.{TO_WHOLE}{FLUSH}\.(?P<type>{FLOAT})\.(?P=type)")
def round_to_whole_number(d, a, *, rounding, flushes, type):
    return f"{d[type]} = {_whole_number(flushed(a[type], flushes), rounding)};"


@form(rf"cvt\.{TO_WHOLE}{FLUSH}\.(?P<to>{ANY_INTEGER})\.(?P<source>{FLOAT})")
def float_to_integer(d, a, *, rounding, flushes, to, source):
    whole = _whole_number(flushed(a[source], flushes), rounding)
    return d.extended_from(to, f"clamped_to<{to}, {source}>({whole})")


@form(r"cvt\.sat\.(?P<kind>f32|f64)\.(?P=kind)")
def saturate(d, a, *, kind):
    return f"{d[kind]} = saturate({a[kind]});"


@form(r"cvt\.f32\.(?P<format>f16|bf16)")
def widen(d, a, *, format):
    return f"{d['f32']} = canonical({format}::widen({a['b16']}));"


@form(r"cvt\.rn\.(?P<format>f16|bf16)\.f32")
def narrow(d, a, *, format):
    return f"{d['b16']} = {format}::narrow({a['f32']});"


@form(r"cvt\.rn\.(?P<format>f16|bf16)x2\.f32")
def narrow_pair(d, upper, lower, *, format):
    halves = f"b32({format}::narrow({upper['f32']})) << 16 | {format}::narrow({lower['f32']})"
    return f"{d['b32']} = {halves};"


@form(r"cvt\.rna\.tf32\.f32")
def narrow_to_tf32(d, a):
    return f"{d['b32']} = tf32::narrow({a['f32']});"
