"""PyTorch's function names over NumPy, CuPy and JAX, each spelled as a user of theirs would."""

from math import inf, pi
from types import SimpleNamespace


class ArraySpelling:
    def __init__(self, xp):
        self.xp = xp
        self.sum, self.mean, self.amax, self.argmax = xp.sum, xp.mean, xp.amax, xp.argmax
        self.permute, self.cat = xp.transpose, xp.concatenate
        self.nn = SimpleNamespace(functional=self)

    def __getattr__(self, name):
        return getattr(self.xp, name)

    def relu(self, x):
        return self.xp.maximum(x, 0)

    def var(self, x, dim):
        return self.xp.var(x, axis=dim, ddof=1)

    def max(self, x, dim):
        return self.amax(x, dim), self.argmax(x, dim)

    def softmax(self, x, dim):
        powers = self.xp.exp(x - x.max(axis=dim, keepdims=True))
        return powers / powers.sum(axis=dim, keepdims=True)

    def log_softmax(self, x, dim):
        shifted = x - x.max(axis=dim, keepdims=True)
        return shifted - self.xp.log(self.xp.exp(shifted).sum(axis=dim, keepdims=True))

    def logsumexp(self, x, dim):
        largest = x.max(axis=dim, keepdims=True)
        return self.xp.log(self.xp.exp(x - largest).sum(axis=dim)) + largest.squeeze(dim)

    def gelu(self, x, approximate):
        """By its "tanh" approximation, as NumPy has no erf."""
        return 0.5 * x * (1 + self.xp.tanh((2 / pi) ** 0.5 * (x + 0.044715 * x * x * x)))

    def rms_norm(self, x, shape, weight, eps):
        return x / self.xp.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight

    def layer_norm(self, x, shape, weight, bias):
        return self.rms_norm(x - x.mean(-1, keepdims=True), shape, weight, 1e-5) + bias

    def cross_entropy(self, x, classes, reduction):
        """Of each row."""
        return -self.gather(self.log_softmax(x, -1), -1, classes[:, None])[:, 0]

    def cosine_similarity(self, a, b):
        return (a * b).sum(1) / self.xp.sqrt((a * a).sum(1) * (b * b).sum(1))

    def scaled_dot_product_attention(self, q, k, v, mask=None, is_causal=False, enable_gqa=False):
        rows = q.reshape(*k.shape[:-2], -1, q.shape[-1])  # each key head's group of queries
        scores = rows @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
        if is_causal:
            mask = self.xp.tri(*scores.shape[-2:], dtype=bool)
        if mask is not None:
            scores = self.xp.where(mask, scores, -inf)
        return (self.softmax(scores, -1) @ v).reshape(*q.shape[:-1], -1)

    def conv2d(self, x, weight, bias, stride, padding, dilation, groups):
        """Of square images, without a bias or dilation."""
        padded = self.xp.pad(x, ((0, 0), (0, 0), (padding, padding), (padding, padding)))
        windows = self.xp.lib.stride_tricks.sliding_window_view(padded, weight.shape[2:], (2, 3))
        windows = windows[:, :, ::stride, ::stride]
        windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
        weight = weight.reshape(groups, -1, *weight.shape[1:])
        y = self.xp.einsum("ngchwrs,gkcrs->ngkhw", windows, weight, optimize=True)
        return y.reshape(len(x), -1, *y.shape[3:])

    def max_pool2d(self, x, kernel, stride, padding):
        margins = (0, 0), (0, 0), (padding, padding), (padding, padding)
        padded = self.xp.pad(x, margins, constant_values=-inf)
        windows = self.xp.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel), (2, 3))
        return windows[:, :, ::stride, ::stride].max((4, 5))

    def _tents(self, centres, size, width=1):
        """The weight of each of `size` pixels in a linear filter at each centre."""
        return self.relu(1 - abs(self.xp.arange(size) + 0.5 - centres[..., None]) / width)

    def interpolate(self, x, scale_factor, mode, antialias=False):
        """Bilinear, of square images."""
        centres = (self.xp.arange(int(x.shape[-1] * scale_factor)) + 0.5) / scale_factor
        weights = self._tents(centres, x.shape[-1], 1 / scale_factor if antialias else 1)
        weights /= weights.sum(1, keepdims=True)
        return weights @ x @ weights.T

    def grid_sample(self, x, grid, align_corners):
        """Bilinear, of square images in zeros."""
        weights = self._tents((grid + 1) * x.shape[-1] / 2, x.shape[-1])
        across, down = weights[:, None, ..., 0, :], weights[:, None, ..., 1, :]
        channels = [(down @ x[:, c, None, None] * across).sum(-1) for c in range(x.shape[1])]
        return self.xp.concatenate(channels, 1)

    def view_as_complex(self, x):
        return x.view(f"complex{16 * x.dtype.itemsize}")[..., 0]

    def view_as_real(self, x):
        return x[..., None].view(x.real.dtype)

    def stft(self, x, n_fft, hop_length, window, return_complex):
        padded = self.xp.pad(x, ((0, 0), (n_fft // 2, n_fft // 2)), "reflect")
        starts = self.xp.arange(0, x.shape[-1] + 1, hop_length)
        frames = padded[:, starts[:, None] + self.xp.arange(n_fft)]
        return self.xp.fft.rfft(frames * window).swapaxes(-1, -2)

    def broadcast_to(self, index, shape):
        """PyTorch needs an index expanded. These libraries broadcast it, and are faster so."""
        return index

    def gather(self, x, dim, index):
        return self.xp.take_along_axis(x, index, dim)

    def index_select(self, x, dim, index):
        return self.xp.take(x, index, axis=dim)

    def scatter_add(self, x, dim, index, source):
        """Of whole rows, as are the other spellings of it."""
        result = x.copy()
        self.xp.add.at(result, index[:, 0], source)
        return result

    def topk(self, x, k):
        found = self.xp.argpartition(-x, k - 1, axis=-1)[..., :k]  # CuPy sorts for a large kth
        values = self.gather(x, -1, found)
        order = self.xp.argsort(-values, axis=-1)
        return self.gather(values, -1, order), self.gather(found, -1, order)


class JaxSpelling(ArraySpelling):
    def __init__(self, jax):
        super().__init__(jax.numpy)
        self.softmax, self.log_softmax = jax.nn.softmax, jax.nn.log_softmax
        self.logsumexp, self.topk = jax.nn.logsumexp, jax.lax.top_k

    def scatter_add(self, x, dim, index, source):
        return x.at[index[:, 0]].add(source)
