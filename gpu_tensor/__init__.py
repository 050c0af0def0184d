"""A light tensor library with PyTorch's semantics, on its own CUDA kernels or on NumPy."""

from math import e, inf, nan, pi

from gpu_tensor import backends, compat, cuda, fft, linalg, nn, special, testing
from gpu_tensor._tensor import Tensor, is_tensor
from gpu_tensor.backends.cpu.threads import get_num_threads, set_num_threads
from gpu_tensor.base import Size
from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.autocast import (
    autocast,
    clear_autocast_cache,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_cache_enabled,
    is_autocast_enabled,
    set_autocast_dtype,
    set_autocast_enabled,
)
from gpu_tensor.compat.gradients import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from gpu_tensor.compat.queries import SymInt, _assert, _check, result_type
from gpu_tensor.compat.storage import UntypedStorage
from gpu_tensor.compat.typed import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    set_default_tensor_type,
)
from gpu_tensor.core.errors import OutOfMemoryError
from gpu_tensor.core.naming import adopt_functions as _adopt_functions
from gpu_tensor.core.settings import (
    get_default_dtype,
    get_float32_matmul_precision,
    set_default_dtype,
    set_float32_matmul_precision,
)
from gpu_tensor.devices import device, get_default_device, set_default_device
from gpu_tensor.display.printing import printoptions, set_printoptions
from gpu_tensor.display.profiling import profile
from gpu_tensor.dtypes import (
    bfloat16,
    complex64,
    complex128,
    dtype,
    finfo,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    uint8,
)
from gpu_tensor.dtypes import bool_ as bool
from gpu_tensor.dtypes import complex64 as cfloat
from gpu_tensor.dtypes import complex128 as cdouble
from gpu_tensor.files import load, save
from gpu_tensor.fusion import compile
from gpu_tensor.interop.dlpack import from_dlpack
from gpu_tensor.lowrank import pca_lowrank, svd_lowrank
from gpu_tensor.nn.activations import celu, celu_, relu_, selu, selu_, threshold, threshold_
from gpu_tensor.nn.channel_norms import group_norm
from gpu_tensor.nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from gpu_tensor.nn.layers import layer_norm, rms_norm
from gpu_tensor.nn.patches import pixel_shuffle, pixel_unshuffle
from gpu_tensor.nn.pooling import (
    adaptive_avg_pool1d,
    avg_pool1d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from gpu_tensor.ops.activations import hardshrink, prelu
from gpu_tensor.ops.arguments import make_picklable
from gpu_tensor.ops.buffers import asarray, frombuffer
from gpu_tensor.ops.casting import clone, is_floating_point
from gpu_tensor.ops.complex_numbers import (
    angle,
    complex,
    conj_physical,
    imag,
    is_complex,
    isreal,
    polar,
    real,
    sgn,
    view_as_complex,
    view_as_real,
)
from gpu_tensor.ops.conjugates import adjoint, conj, is_conj, resolve_conj, resolve_neg
from gpu_tensor.ops.contraction import einsum, tensordot
from gpu_tensor.ops.counting import bincount, isin, unique, unique_consecutive
from gpu_tensor.ops.creation import (
    empty,
    empty_like,
    eye,
    full,
    full_like,
    ones,
    ones_like,
    scalar_tensor,
    zeros,
    zeros_like,
)
from gpu_tensor.ops.cumulative import cummax, cummin, cumprod, cumsum, logcumsumexp
from gpu_tensor.ops.distances import cdist
from gpu_tensor.ops.from_data import as_tensor, from_numpy, tensor
from gpu_tensor.ops.gathering import (
    argwhere,
    gather,
    index_select,
    masked_select,
    nonzero,
    take,
    take_along_dim,
    where,
)
from gpu_tensor.ops.histograms import histc, histogram
from gpu_tensor.ops.joining import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    cat,
    column_stack,
    hstack,
    stack,
    vstack,
)
from gpu_tensor.ops.linalg.older import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    det,
    inverse,
    logdet,
    matrix_exp,
    matrix_power,
    pinverse,
    qr,
    slogdet,
    svd,
)
from gpu_tensor.ops.logic import (
    allclose,
    bitwise_and,
    bitwise_left_shift,
    bitwise_not,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    eq,
    equal,
    ge,
    gt,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    le,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    lt,
    ne,
    signbit,
)
from gpu_tensor.ops.matmul import addmm, baddbmm, bmm, cross, dot, matmul, mm, mv, outer, vdot
from gpu_tensor.ops.matrices import block_diag, diag_embed, kron, tril_indices, triu_indices
from gpu_tensor.ops.nan_statistics import nanmax, nanmin, nanstd, nanvar
from gpu_tensor.ops.norms import cosine_similarity, norm, pairwise_distance
from gpu_tensor.ops.options import (
    channels_last,
    channels_last_3d,
    contiguous_format,
    memory_format,
    preserve_format,
    strided,
)
from gpu_tensor.ops.order_statistics import kthvalue, median, mode, nanmedian, nanquantile, quantile
from gpu_tensor.ops.pointwise import (
    abs,
    acos,
    acosh,
    add,
    addcdiv,
    addcmul,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    clamp,
    clamp_max,
    clamp_min,
    copysign,
    cos,
    cosh,
    deg2rad,
    div,
    erf,
    exp,
    exp2,
    expm1,
    floor,
    floor_divide,
    fmax,
    fmin,
    fmod,
    frac,
    hypot,
    lerp,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    masked_fill,
    maximum,
    minimum,
    mul,
    nan_to_num,
    neg,
    nextafter,
    pow,
    rad2deg,
    reciprocal,
    relu,
    remainder,
    round,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    sub,
    tan,
    tanh,
    trunc,
    xlogy,
)
from gpu_tensor.ops.ranges import arange, linspace, logspace
from gpu_tensor.ops.rearranging import diag, flip, repeat_interleave, roll, rot90, tile, tril, triu
from gpu_tensor.ops.reduction import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from gpu_tensor.ops.restriding import as_strided
from gpu_tensor.ops.scattering import (
    index_add,
    index_copy,
    index_fill,
    masked_scatter,
    scatter,
    scatter_add,
    scatter_reduce,
)
from gpu_tensor.ops.short_time_fourier import istft, stft
from gpu_tensor.ops.slicing import chunk, narrow, select, split, tensor_split, unbind
from gpu_tensor.ops.softmax import log_softmax, softmax
from gpu_tensor.ops.sorting import argsort, bucketize, searchsorted, sort, topk
from gpu_tensor.ops.special_functions import digamma, erfc, erfinv, i0, lgamma, logit, sinc
from gpu_tensor.ops.statistics import (
    aminmax,
    corrcoef,
    cov,
    diff,
    nanmean,
    nansum,
    std_mean,
    trace,
    trapezoid,
    var_mean,
)
from gpu_tensor.ops.subscript import index_put
from gpu_tensor.ops.views import (
    broadcast_shapes,
    broadcast_tensors,
    broadcast_to,
    detach,
    diagonal,
    flatten,
    meshgrid,
    movedim,
    numel,
    permute,
    ravel,
    reshape,
    squeeze,
    swapaxes,
    t,
    transpose,
    unflatten,
    unsqueeze,
)
from gpu_tensor.ops.windows import blackman_window, hamming_window, hann_window, kaiser_window
from gpu_tensor.random import (
    Generator,
    bernoulli,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    multinomial,
    normal,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
    seed,
    set_rng_state,
)

__version__ = "0.1.0"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
concat, clip, split_with_sizes = cat, clamp, split
absolute, arccos, arccosh, arcsin = abs, acos, acosh, asin
arcsinh, arctan, arctan2, arctanh = asinh, atan, atan2, atanh
divide, true_divide, fix, multiply = div, div, trunc, mul
negative, subtract, greater, greater_equal = neg, sub, gt, ge
less, less_equal, not_equal, moveaxis = lt, le, ne, movedim
swapdims, ger, concatenate, row_stack = transpose, outer, cat, vstack
trapz, newaxis = trapezoid, None
legacy_contiguous_format, _assert_async = contiguous_format, _check

_adopt_functions(__name__)
_adopt_functions(__name__, Tensor)
_adopt_functions(special.__name__)

make_picklable(__name__)  # for a module that holds one, as in `self.activation = tanh`
make_picklable(special.__name__)
__path__.append(compat.NAMESPACES)
__getattr__ = explainer(__name__, deferred=("array_api", "distributions", *compat.DEFERRED))


def load_ipython_extension(ipython: object) -> None:
    """`%load_ext gpu_tensor` makes `import torch` give this package."""
    from gpu_tensor.compat.alias import install

    install()


__all__ = [
    "clone",
    "tensor", "as_tensor", "from_numpy", "from_dlpack",
    "asarray", "frombuffer",
    "empty", "empty_like", "zeros", "zeros_like", "ones", "ones_like", "full", "full_like",
    "arange", "linspace", "eye",
    "scalar_tensor",
    "logspace",
    "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "swapaxes", "t",
    "permute", "movedim", "broadcast_to", "diagonal", "detach", "broadcast_tensors", "meshgrid",
    "ravel", "broadcast_shapes",
    "as_strided",
    "select", "narrow", "split", "chunk", "unbind",
    "tensor_split",
    "cat", "stack", "vstack", "hstack",
    "column_stack", "atleast_1d", "atleast_2d", "atleast_3d",
    "tile", "repeat_interleave", "flip", "roll", "tril", "triu", "diag",
    "rot90",
    "block_diag", "diag_embed", "kron", "tril_indices", "triu_indices",
    "add", "sub", "mul", "div", "pow", "floor_divide", "remainder", "fmod", "neg", "abs", "sign",
    "square", "reciprocal", "sqrt", "rsqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "sin",
    "cos", "tan", "asin", "acos", "atan", "atan2", "tanh", "erf", "sigmoid", "relu", "floor",
    "ceil", "round", "trunc", "clamp", "clamp_min", "clamp_max", "maximum", "minimum", "lerp",
    "logaddexp", "xlogy", "nan_to_num", "masked_fill",
    "exp2", "sinh", "cosh", "asinh", "acosh", "atanh", "deg2rad", "rad2deg", "frac", "fmax", "fmin",
    "hypot", "copysign", "nextafter", "addcmul", "addcdiv",
    "erfc", "erfinv", "lgamma", "digamma", "i0", "sinc", "logit",
    "eq", "ne", "lt", "le", "gt", "ge", "equal", "allclose", "isclose", "isnan", "isinf",
    "isposinf", "isneginf", "isfinite", "logical_and", "logical_or", "logical_xor", "logical_not",
    "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not",
    "signbit", "bitwise_left_shift", "bitwise_right_shift",
    "sum", "mean", "prod", "max", "min", "amax", "amin", "argmax", "argmin", "any", "all", "var",
    "std", "logsumexp", "count_nonzero",
    "softmax", "log_softmax", "cumsum", "cumprod", "cummax", "cummin",
    "logcumsumexp",
    "aminmax", "norm", "nansum", "nanmean", "diff", "cov", "trace", "std_mean", "var_mean",
    "cosine_similarity",
    "corrcoef", "trapezoid",
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "adaptive_avg_pool1d", "avg_pool1d", "max_pool1d", "max_pool2d", "max_pool3d", "pixel_shuffle",
    "pixel_unshuffle",
    "nanmax", "nanmin", "nanvar", "nanstd",
    "matmul", "mm", "bmm", "mv", "dot", "vdot", "addmm", "baddbmm", "outer", "cross",
    "einsum", "tensordot",
    "complex", "real", "imag", "conj", "adjoint", "view_as_real", "view_as_complex", "is_complex",
    "polar", "angle", "sgn", "isreal", "conj_physical", "resolve_conj", "resolve_neg", "is_conj",
    "cdist",
    "inverse", "pinverse", "det", "slogdet", "logdet", "matrix_exp", "matrix_power", "cholesky",
    "cholesky_solve", "cholesky_inverse", "qr", "svd", "svd_lowrank", "pca_lowrank",
    "fft", "stft", "istft", "hann_window", "hamming_window", "blackman_window", "kaiser_window",
    "gather", "index_select", "take", "take_along_dim", "masked_select", "nonzero", "where",
    "argwhere",
    "scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_fill",
    "masked_scatter",
    "index_put",
    "topk", "sort", "argsort", "searchsorted", "bucketize",
    "kthvalue", "median", "mode", "quantile",
    "nanmedian", "nanquantile",
    "unique", "unique_consecutive", "bincount", "isin",
    "histc", "histogram",
    "bernoulli", "multinomial", "Generator", "manual_seed", "initial_seed", "rand", "rand_like",
    "randn", "randn_like", "randint", "randint_like", "randperm", "normal",
    "save", "load",
    "compile",
    "profile",
    "set_printoptions",
    "printoptions",
    "get_rng_state", "set_rng_state", "seed", "default_generator",
    "autocast", "is_autocast_enabled", "set_autocast_enabled", "get_autocast_dtype",
    "set_autocast_dtype", "get_autocast_gpu_dtype", "is_autocast_cache_enabled",
    "clear_autocast_cache",
    "channels_last", "channels_last_3d", "legacy_contiguous_format", "memory_format", "e",
    "HalfTensor", "BFloat16Tensor", "ByteTensor", "set_default_tensor_type", "UntypedStorage",
    "SymInt", "OutOfMemoryError", "_assert", "_assert_async", "_check", "enable_grad",
    "no_grad", "inference_mode", "set_grad_enabled", "is_grad_enabled",
    "get_default_dtype", "set_default_dtype", "get_float32_matmul_precision",
    "set_float32_matmul_precision",
    "device", "get_default_device", "set_default_device",
    "finfo", "iinfo",
    "Size",
    "contiguous_format", "preserve_format", "strided",
    "get_num_threads", "set_num_threads",
    "dtype", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32",
    "float64", "complex64", "complex128", "cfloat", "cdouble", "promote_types",
    "float8_e4m3fn", "float8_e5m2",
    "Tensor", "FloatTensor", "DoubleTensor", "LongTensor", "IntTensor", "BoolTensor", "is_tensor",
    "inf", "nan", "pi", "bool", "half", "float", "double", "short", "int", "long", "concat", "clip",
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "divide",
    "true_divide", "fix", "multiply", "negative", "subtract", "greater", "greater_equal", "less",
    "less_equal", "not_equal", "moveaxis", "swapdims", "ger", "concatenate", "row_stack",
    "trapz", "newaxis", "split_with_sizes", "result_type",
    "numel", "is_floating_point", "backends", "cuda", "linalg", "nn", "special", "testing",
    "celu", "celu_", "relu_", "selu", "selu_", "threshold", "threshold_", "prelu", "hardshrink",
    "pairwise_distance", "group_norm", "layer_norm", "rms_norm",
]  # fmt: skip
