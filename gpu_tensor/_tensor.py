"""The Tensor class: its attributes, and the ops bound to it as methods."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from gpu_tensor import base, devices, dtypes, random
from gpu_tensor.base import Size, TensorBase, rebind
from gpu_tensor.compat import queries, storage, typed
from gpu_tensor.compat.size import SizeProperty, axis_of, element_count
from gpu_tensor.core import operators, recording, settings
from gpu_tensor.core.stand_ins import StandInError
from gpu_tensor.display import notebook, printing
from gpu_tensor.interop import copying, cuda_array, dlpack, foreign, numpy_functions, storing
from gpu_tensor.ops import (
    activations,
    casting,
    complex_numbers,
    conjugates,
    counting,
    creation,
    cumulative,
    from_data,
    gathering,
    histograms,
    logic,
    matrices,
    nan_statistics,
    norms,
    order_statistics,
    pointwise,
    rearranging,
    reduction,
    restriding,
    scattering,
    short_time_fourier,
    slicing,
    sorting,
    special_functions,
    statistics,
    subscript,
    views,
    writing,
)
from gpu_tensor.ops import matmul as matmul_ops
from gpu_tensor.ops import softmax as softmax_ops
from gpu_tensor.ops.elementwise import infix, infix_forms
from gpu_tensor.ops.linalg import older
from gpu_tensor.ops.options import (
    NO_AUTOGRAD,
    contiguous_format,
    is_in_format,
    memory_format,
    strided,
)
from gpu_tensor.ops.writing import rebinding, with_inplace

_ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


class Tensor(TensorBase):
    """Numbers on a device. `Tensor(data)` and `Tensor(*sizes)` have the default dtype."""

    __slots__ = ()
    __array_priority__ = 1000  # so that `array + tensor` comes to us

    def __new__(cls, *data: Any, device: devices.DeviceLike | None = None) -> Tensor:
        self = super().__new__(cls)
        rebind(self, typed.constructed(data, settings.get_default_dtype(), device))
        return self

    @property
    def shape(self) -> Size:
        """The size of each dim."""
        return self._spec.size

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def device(self) -> devices.device:
        """Where the elements are."""
        return self._spec.device

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the elements are on a GPU."""
        return self._spec.device.type == "cuda"

    @property
    def is_meta(self) -> builtins.bool:
        """Whether there are no elements, only a shape and a dtype."""
        return self._spec.device is devices.META

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the elements are on the host."""
        return self._spec.device is devices.CPU

    @property
    def nbytes(self) -> builtins.int:
        """The bytes in all the elements."""
        return self._spec.numel * self._spec.dtype.itemsize

    @property
    def requires_grad(self) -> builtins.bool:
        """Always False."""
        return False

    @requires_grad.setter
    def requires_grad(self, wanted: builtins.bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Tensor:
        """Accepts only False."""
        if requires_grad:
            raise NotImplementedError(f"requires_grad cannot be True; {NO_AUTOGRAD}")
        return self

    @property
    def grad(self) -> None:
        """Always None."""
        return None

    @grad.setter
    def grad(self, gradient: None) -> None:
        if gradient is not None:
            raise NotImplementedError(f"grad can only be None; {NO_AUTOGRAD}")

    def backward(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Always raises."""
        raise NotImplementedError(f"backward: {NO_AUTOGRAD}")

    def stride(self, dim: builtins.int | None = None) -> Any:
        """The step between neighbours in elements, for every dim or for one."""
        spec = self._spec
        return spec.strides if dim is None else spec.strides[axis_of("stride", dim, spec.shape)]

    def dim(self) -> builtins.int:
        """The number of dims."""
        return self._spec.rank

    # Not the public functions: converting their argument would be most of the time that these take.
    def numel(self) -> builtins.int:
        """The number of elements."""
        return self._spec.numel

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a floating-point one."""
        return self._spec.dtype.is_floating_point

    def is_complex(self) -> builtins.bool:
        """Whether the dtype is a complex one."""
        return self._spec.dtype.is_complex

    def element_size(self) -> builtins.int:
        """The bytes in one element."""
        return self._spec.dtype.itemsize

    def data_ptr(self) -> builtins.int:
        """The address of the first element."""
        recording.mark_foreign(self._storage)  # whoever has the address may write, at any time
        return self._spec.backend.address(self)

    def is_contiguous(self, memory_format: memory_format = contiguous_format) -> builtins.bool:
        """Whether the elements lie in that order, by default row-major, without gaps."""
        if memory_format is not contiguous_format:
            return is_in_format("is_contiguous", self._spec, memory_format)
        return self._spec.is_contiguous

    def type_as(self, other: Tensor) -> Tensor:
        """This tensor with the dtype and device of `other`."""
        return self.to(other)

    def __len__(self) -> builtins.int:
        if not self._spec.rank:
            raise TypeError("len() of a 0-d tensor")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._spec.rank:
            raise TypeError("iteration over a 0-d tensor")
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> builtins.bool:
        return builtins.bool(logic.eq(self, value).any())

    def __bool__(self) -> builtins.bool:
        if self._spec.numel != 1:
            raise RuntimeError(f"the truth of a tensor of shape {self._spec.shape} is ambiguous")
        return builtins.bool(self.item())

    def _number(self) -> Any:
        if self._spec.numel != 1:
            raise ValueError(f"a tensor of shape {self._spec.shape} is not a single number")
        return self.item()

    def _real_number(self) -> Any:
        number = self._number()
        if self._spec.dtype.is_complex and number.imag:
            raise RuntimeError(f"the {self.dtype.name} value {number} is not a real number")
        return number.real

    def __int__(self) -> builtins.int:
        return builtins.int(self._real_number())

    def __float__(self) -> builtins.float:
        return builtins.float(self._real_number())

    def __complex__(self) -> builtins.complex:
        return builtins.complex(self._number())

    def __index__(self) -> builtins.int:
        if self._spec.numel != 1 or self._spec.dtype.is_inexact:
            raise TypeError("only a tensor with one integer in it can be an index")
        return builtins.int(self.item())

    def __format__(self, format_spec: str) -> str:
        if self._spec.rank == 0:
            return format(self.item(), format_spec)
        return object.__format__(self, format_spec)

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Any:
        if copy is False and self.is_cuda:
            raise ValueError("a GPU tensor cannot become a NumPy array without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        from gpu_tensor import array_api  # built on this class, and loaded on first need

        if api_version not in (None, *_ARRAY_API_VERSIONS):
            raise ValueError(f"array API version {api_version!r} is not in {_ARRAY_API_VERSIONS}")
        return array_api

    def to_device(self, device: devices.DeviceLike, /, *, stream: None = None) -> Tensor:
        """This tensor on a device, as the array API standard spells it."""
        if stream is not None:
            raise ValueError("to_device: takes no stream; call it within cuda.stream(stream)")
        return self.to(device=device)

    def __pow__(self, exponent: Any) -> Tensor:
        return pointwise.pow(self, exponent)

    def __ipow__(self, exponent: Any) -> Tensor:
        try:
            return pointwise.pow(self, exponent, out=self)
        except StandInError:
            if not writing.update_source(self, lambda values: values.pow_(exponent)):
                raise
            return self

    def __invert__(self) -> Tensor:
        if self._spec.dtype.is_inexact:
            raise TypeError(f"~ is for integer and bool tensors, not {self.dtype.name}")
        return logic.bitwise_not(self)

    def __pos__(self) -> Tensor:
        return self

    def where(self, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return pointwise.choose(condition, self, other)

    __repr__ = printing.describe
    _repr_html_ = notebook.html
    __array_function__ = numpy_functions.array_function
    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.device_of
    __cuda_array_interface__ = property(cuda_array.describe)
    __reduce__ = storing.reduce
    __copy__ = views.detach
    __deepcopy__ = copying.deep_copy
    __getitem__ = subscript.getitem
    __setitem__ = subscript.setitem
    __matmul__ = matmul_ops.infix_matmul
    __rmatmul__ = matmul_ops.reflected_matmul
    __neg__ = pointwise.neg
    __abs__ = pointwise.abs
    __rpow__ = infix_forms(operators.POW)[1]
    __eq__ = infix(operators.EQ)  # type: ignore[assignment]
    __ne__ = infix(operators.NE)  # type: ignore[assignment]
    __lt__ = infix(operators.LT)
    __le__ = infix(operators.LE)
    __gt__ = infix(operators.GT)
    __ge__ = infix(operators.GE)
    __hash__ = TensorBase.__hash__
    __add__, __radd__, __iadd__ = infix_forms(operators.ADD)
    __sub__, __rsub__, __isub__ = infix_forms(operators.SUB)
    __mul__, __rmul__, __imul__ = infix_forms(operators.MUL)
    __truediv__, __rtruediv__, __itruediv__ = infix_forms(operators.DIV)
    __floordiv__, __rfloordiv__, __ifloordiv__ = infix_forms(operators.FLOOR_DIVIDE)
    __mod__, __rmod__, __imod__ = infix_forms(operators.REMAINDER)
    __and__, __rand__, __iand__ = infix_forms(operators.BITWISE_AND)
    __or__, __ror__, __ior__ = infix_forms(operators.BITWISE_OR)
    __xor__, __rxor__, __ixor__ = infix_forms(operators.BITWISE_XOR)
    __lshift__, __rlshift__, __ilshift__ = infix_forms(operators.LEFT_SHIFT)
    __rshift__, __rrshift__, __irshift__ = infix_forms(operators.RIGHT_SHIFT)

    size = SizeProperty(element_count)
    ndim = property(dim)
    itemsize = property(element_size)
    nelement = numel
    ndimension = dim
    T = property(views.reverse_dims)
    mT = property(views.transpose_matrices)
    H = property(conjugates.adjoint_of_matrix)
    mH = property(conjugates.adjoint)
    real = property(complex_numbers.real, complex_numbers.set_real)
    imag = property(complex_numbers.imag, complex_numbers.set_imag)
    data = property(views.detach, rebind)

    layout = queries.constant(strided, "Always `strided`.")
    is_sparse = is_nested = is_quantized = is_mps = queries.constant(False, "Always False.")
    grad_fn = queries.constant(None, "Always None.")
    is_leaf = queries.constant(True, "Always True.")
    detach_ = queries.itself("detach_", "it has no history")
    to_dense = queries.itself("to_dense", "all are dense")
    to_sparse = queries.itself("to_sparse", "it stays dense")
    pin_memory = queries.itself("pin_memory", "its memory stays as it is")
    record_stream = queries.record_stream
    get_device = queries.get_device
    untyped_storage = storage.untyped_storage
    new = typed.new

    clone = casting.clone
    to = casting.to
    type = typed.as_type
    cpu = casting.cpu
    cuda = casting.cuda
    contiguous = casting.contiguous
    numpy = casting.numpy
    tolist = casting.tolist
    item = casting.item
    float = casting.caster("float", dtypes.float32)
    double = casting.caster("double", dtypes.float64)
    cfloat = casting.caster("cfloat", dtypes.complex64)
    cdouble = casting.caster("cdouble", dtypes.complex128)
    half = casting.caster("half", dtypes.float16)
    bfloat16 = casting.caster("bfloat16", dtypes.bfloat16)
    int = casting.caster("int", dtypes.int32)
    long = casting.caster("long", dtypes.int64)
    short = casting.caster("short", dtypes.int16)
    char = casting.caster("char", dtypes.int8)
    byte = casting.caster("byte", dtypes.uint8)
    bool = casting.caster("bool", dtypes.bool_)

    new_empty = creation.with_defaults_of(creation.empty)
    new_zeros = creation.with_defaults_of(creation.zeros)
    new_ones = creation.with_defaults_of(creation.ones)
    new_full = creation.with_defaults_of(creation.full)
    new_tensor = creation.with_defaults_of(from_data.tensor)

    copy_ = writing.copy_
    fill_ = writing.fill_
    zero_ = writing.zero_

    reshape = views.reshape
    flatten = views.flatten
    unflatten = views.unflatten
    squeeze = views.squeeze
    unsqueeze = views.unsqueeze
    transpose = views.transpose
    swapaxes = views.swapaxes
    t = views.t
    permute = views.permute
    movedim = views.movedim
    broadcast_to = views.broadcast_to
    diagonal = views.diagonal
    detach = views.detach
    view = views.view
    view_as = views.view_as
    reshape_as = views.reshape_as
    squeeze_ = rebinding(views.squeeze)
    unsqueeze_ = rebinding(views.unsqueeze)
    transpose_ = rebinding(views.transpose)
    swapaxes_ = rebinding(views.swapaxes)
    t_ = rebinding(views.t)
    expand = views.expand
    expand_as = views.expand_as
    unfold = views.unfold

    conj = conjugates.conj
    conj_physical, conj_physical_ = with_inplace(complex_numbers.conj_physical)
    resolve_conj = conjugates.resolve_conj
    resolve_neg = conjugates.resolve_neg
    is_conj = conjugates.is_conj
    adjoint = conjugates.adjoint
    angle = complex_numbers.angle
    sgn, sgn_ = with_inplace(complex_numbers.sgn)
    isreal = complex_numbers.isreal

    ravel = views.ravel
    as_strided = restriding.as_strided
    as_strided_ = rebinding(restriding.as_strided)
    storage_offset = restriding.storage_offset
    resize_ = restriding.resize_

    select = slicing.select
    narrow = slicing.narrow
    split = slicing.split
    chunk = slicing.chunk
    unbind = slicing.unbind
    tensor_split = slicing.tensor_split

    tile = rearranging.tile
    repeat_interleave = rearranging.repeat_interleave
    flip = rearranging.flip
    roll = rearranging.roll
    tril, tril_ = with_inplace(rearranging.tril)
    triu, triu_ = with_inplace(rearranging.triu)
    diag = rearranging.diag
    repeat = rearranging.repeat
    fill_diagonal_ = rearranging.fill_diagonal_
    rot90 = rearranging.rot90
    diag_embed = matrices.diag_embed
    kron = matrices.kron

    add, add_ = with_inplace(pointwise.add)
    sub, sub_ = with_inplace(pointwise.sub)
    mul, mul_ = with_inplace(pointwise.mul)
    div, div_ = with_inplace(pointwise.div)
    pow, pow_ = with_inplace(pointwise.pow)
    floor_divide, floor_divide_ = with_inplace(pointwise.floor_divide)
    remainder, remainder_ = with_inplace(pointwise.remainder)
    fmod, fmod_ = with_inplace(pointwise.fmod)
    neg, neg_ = with_inplace(pointwise.neg)
    abs, abs_ = with_inplace(pointwise.abs)
    sign, sign_ = with_inplace(pointwise.sign)
    square, square_ = with_inplace(pointwise.square)
    reciprocal, reciprocal_ = with_inplace(pointwise.reciprocal)
    sqrt, sqrt_ = with_inplace(pointwise.sqrt)
    rsqrt, rsqrt_ = with_inplace(pointwise.rsqrt)
    exp, exp_ = with_inplace(pointwise.exp)
    expm1, expm1_ = with_inplace(pointwise.expm1)
    log, log_ = with_inplace(pointwise.log)
    log2, log2_ = with_inplace(pointwise.log2)
    log10, log10_ = with_inplace(pointwise.log10)
    log1p, log1p_ = with_inplace(pointwise.log1p)
    sin, sin_ = with_inplace(pointwise.sin)
    cos, cos_ = with_inplace(pointwise.cos)
    tan, tan_ = with_inplace(pointwise.tan)
    asin, asin_ = with_inplace(pointwise.asin)
    acos, acos_ = with_inplace(pointwise.acos)
    atan, atan_ = with_inplace(pointwise.atan)
    atan2, atan2_ = with_inplace(pointwise.atan2)
    tanh, tanh_ = with_inplace(pointwise.tanh)
    erf, erf_ = with_inplace(pointwise.erf)
    sigmoid, sigmoid_ = with_inplace(pointwise.sigmoid)
    relu, relu_ = with_inplace(pointwise.relu)
    prelu, hardshrink = activations.prelu, activations.hardshrink
    floor, floor_ = with_inplace(pointwise.floor)
    ceil, ceil_ = with_inplace(pointwise.ceil)
    round, round_ = with_inplace(pointwise.round)
    trunc, trunc_ = with_inplace(pointwise.trunc)
    clamp, clamp_ = with_inplace(pointwise.clamp)
    clamp_min, clamp_min_ = with_inplace(pointwise.clamp_min)
    clamp_max, clamp_max_ = with_inplace(pointwise.clamp_max)
    maximum = pointwise.maximum
    minimum = pointwise.minimum
    lerp, lerp_ = with_inplace(pointwise.lerp)
    logaddexp = pointwise.logaddexp
    xlogy, xlogy_ = with_inplace(pointwise.xlogy)
    nan_to_num, nan_to_num_ = with_inplace(pointwise.nan_to_num)
    masked_fill, masked_fill_ = with_inplace(pointwise.masked_fill)
    clip, clip_ = with_inplace(pointwise.clamp)
    exp2, exp2_ = with_inplace(pointwise.exp2)
    sinh, sinh_ = with_inplace(pointwise.sinh)
    cosh, cosh_ = with_inplace(pointwise.cosh)
    asinh, asinh_ = with_inplace(pointwise.asinh)
    acosh, acosh_ = with_inplace(pointwise.acosh)
    atanh, atanh_ = with_inplace(pointwise.atanh)
    deg2rad, deg2rad_ = with_inplace(pointwise.deg2rad)
    rad2deg, rad2deg_ = with_inplace(pointwise.rad2deg)
    frac, frac_ = with_inplace(pointwise.frac)
    fmax = pointwise.fmax
    fmin = pointwise.fmin
    hypot, hypot_ = with_inplace(pointwise.hypot)
    copysign, copysign_ = with_inplace(pointwise.copysign)
    nextafter, nextafter_ = with_inplace(pointwise.nextafter)
    addcmul, addcmul_ = with_inplace(pointwise.addcmul)
    addcdiv, addcdiv_ = with_inplace(pointwise.addcdiv)
    erfc, erfc_ = with_inplace(special_functions.erfc)
    erfinv, erfinv_ = with_inplace(special_functions.erfinv)
    lgamma, lgamma_ = with_inplace(special_functions.lgamma)
    digamma, digamma_ = with_inplace(special_functions.digamma)
    i0, i0_ = with_inplace(special_functions.i0)
    sinc, sinc_ = with_inplace(special_functions.sinc)
    logit, logit_ = with_inplace(special_functions.logit)

    eq, eq_ = with_inplace(logic.eq)
    ne, ne_ = with_inplace(logic.ne)
    lt, lt_ = with_inplace(logic.lt)
    le, le_ = with_inplace(logic.le)
    gt, gt_ = with_inplace(logic.gt)
    ge, ge_ = with_inplace(logic.ge)
    equal = logic.equal
    allclose = logic.allclose
    isclose = logic.isclose
    isnan = logic.isnan
    isinf = logic.isinf
    isposinf = logic.isposinf
    isneginf = logic.isneginf
    isfinite = logic.isfinite
    logical_and, logical_and_ = with_inplace(logic.logical_and)
    logical_or, logical_or_ = with_inplace(logic.logical_or)
    logical_xor, logical_xor_ = with_inplace(logic.logical_xor)
    logical_not, logical_not_ = with_inplace(logic.logical_not)
    bitwise_and, bitwise_and_ = with_inplace(logic.bitwise_and)
    bitwise_or, bitwise_or_ = with_inplace(logic.bitwise_or)
    bitwise_xor, bitwise_xor_ = with_inplace(logic.bitwise_xor)
    bitwise_not, bitwise_not_ = with_inplace(logic.bitwise_not)
    signbit = logic.signbit
    bitwise_left_shift, bitwise_left_shift_ = with_inplace(logic.bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = with_inplace(logic.bitwise_right_shift)

    sum = reduction.sum
    mean = reduction.mean
    prod = reduction.prod
    max = reduction.max
    min = reduction.min
    amax = reduction.amax
    amin = reduction.amin
    argmax = reduction.argmax
    argmin = reduction.argmin
    any = reduction.any
    all = reduction.all
    var = reduction.var
    std = reduction.std
    logsumexp = reduction.logsumexp
    count_nonzero = reduction.count_nonzero

    softmax = softmax_ops.softmax
    log_softmax = softmax_ops.log_softmax
    stft = short_time_fourier.stft
    istft = short_time_fourier.istft
    cumsum, cumsum_ = with_inplace(cumulative.cumsum)
    cumprod, cumprod_ = with_inplace(cumulative.cumprod)
    cummax = cumulative.cummax
    cummin = cumulative.cummin
    logcumsumexp = cumulative.logcumsumexp

    aminmax = statistics.aminmax
    norm = norms.norm
    inverse = older.inverse
    pinverse = older.pinverse
    det = older.det
    slogdet = older.slogdet
    logdet = older.logdet
    matrix_exp = older.matrix_exp
    matrix_power = older.matrix_power
    cholesky = older.cholesky
    cholesky_solve = older.cholesky_solve
    cholesky_inverse = older.cholesky_inverse
    qr = older.qr
    svd = older.svd
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    diff = statistics.diff
    cov = statistics.cov
    trace = statistics.trace
    corrcoef = statistics.corrcoef
    nanmax = nan_statistics.nanmax
    nanmin = nan_statistics.nanmin
    nanvar = nan_statistics.nanvar
    nanstd = nan_statistics.nanstd

    matmul = matmul_ops.matmul
    mm = matmul_ops.mm
    bmm = matmul_ops.bmm
    mv = matmul_ops.mv
    dot = matmul_ops.dot
    vdot = matmul_ops.vdot
    addmm, addmm_ = with_inplace(matmul_ops.addmm)
    baddbmm, baddbmm_ = with_inplace(matmul_ops.baddbmm)
    outer = matmul_ops.outer
    cross = matmul_ops.cross

    gather = gathering.gather
    index_select = gathering.index_select
    take = gathering.take
    take_along_dim = gathering.take_along_dim
    masked_select = gathering.masked_select
    nonzero = gathering.nonzero
    argwhere = gathering.argwhere

    scatter = scattering.scatter
    scatter_add = scattering.scatter_add
    scatter_reduce = scattering.scatter_reduce
    index_add = scattering.index_add
    index_copy = scattering.index_copy
    index_fill = scattering.index_fill
    masked_scatter = scattering.masked_scatter
    scatter_ = scattering.scatter_
    scatter_add_ = scattering.scatter_add_
    scatter_reduce_ = scattering.scatter_reduce_
    index_add_ = scattering.index_add_
    index_copy_ = scattering.index_copy_
    index_fill_ = scattering.index_fill_
    masked_scatter_ = scattering.masked_scatter_

    index_put = subscript.index_put
    index_put_ = subscript.index_put_

    topk = sorting.topk
    sort = sorting.sort
    argsort = sorting.argsort

    kthvalue = order_statistics.kthvalue
    median = order_statistics.median
    mode = order_statistics.mode
    quantile = order_statistics.quantile
    nanmedian = order_statistics.nanmedian
    nanquantile = order_statistics.nanquantile

    unique = counting.unique
    unique_consecutive = counting.unique_consecutive
    bincount = counting.bincount
    histc = histograms.histc
    histogram = histograms.histogram

    bernoulli = random.bernoulli
    multinomial = random.multinomial
    bernoulli_ = random.bernoulli_
    uniform_ = random.uniform_
    normal_ = random.normal_
    exponential_ = random.exponential_

    absolute, absolute_ = abs, abs_
    arccos, arccos_ = acos, acos_
    arccosh, arccosh_ = acosh, acosh_
    arcsin, arcsin_ = asin, asin_
    arcsinh, arcsinh_ = asinh, asinh_
    arctan, arctan_ = atan, atan_
    arctan2, arctan2_ = atan2, atan2_
    arctanh, arctanh_ = atanh, atanh_
    divide, divide_ = div, div_
    true_divide, true_divide_ = div, div_
    fix, fix_ = trunc, trunc_
    multiply, multiply_ = mul, mul_
    negative, negative_ = neg, neg_
    subtract, subtract_ = sub, sub_
    greater, greater_ = gt, gt_
    greater_equal, greater_equal_ = ge, ge_
    less, less_ = lt, lt_
    less_equal, less_equal_ = le, le_
    not_equal, not_equal_ = ne, ne_
    swapdims, swapdims_ = transpose, transpose_
    moveaxis, ger, split_with_sizes = movedim, outer, split


base.tensor_class = Tensor
foreign.NEVER_FOREIGN.add(Tensor)


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a Tensor."""
    return isinstance(obj, Tensor)
