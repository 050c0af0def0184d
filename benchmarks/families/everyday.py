"""Families ES, EM and EL: everyday expressions from all over the API, at three sizes.

A line is here because PyTorch code often has it, however gpu_tensor fares on it.
`benchmarks/expressions.py` defines the operands.
"""

from benchmarks.case import Family
from benchmarks.contenders import EAGER, OURS
from benchmarks.expressions import ExpressionWorkload, expression

ARITHMETIC = """
    x + y
    x * 2.5
    x - v
    x / probs
    x * u[:, None]
    x * y + 1
    -x
    x.add_(y)
    x.abs()
    x ** 2
    x.pow(3)
    probs.sqrt()
    probs.rsqrt()
    x.exp()
    probs.log()
    x.sin()
    x.round()
    x.clamp(-1, 1)
    torch.maximum(x, y)
    torch.lerp(x, y, 0.3)
    torch.atan2(x, y)
    torch.nan_to_num(gappy)
    ints // 7
    ints % 7
    bf16 * bf16
"""
COMPARISONS = """
    x > 0
    ints == 3
    (x > 0) & (y < 1)
    ~mask
    gappy.isnan()
    torch.isclose(x, y)
    torch.where(mask, x, y)
"""
ACTIVATIONS = """
    F.relu(x)
    F.leaky_relu(x)
    F.gelu(x)
    F.silu(x)
    x.sigmoid()
    x.tanh()
    F.softplus(x)
    x.softmax(-1)
    x.softmax(0)
    x.log_softmax(-1)
"""
CASTS = """
    x.double()
    x.half()
    x.long()
    x.bfloat16()
    bf16.float()
    ints.float()
    mask.float()
"""
REDUCTIONS = """
    x.sum()
    x.sum(0)
    x.sum(-1)
    x.mean(-1, keepdim=True)
    x.max()
    x.max(1)
    x.amin(0)
    x.argmax(-1)
    x.logsumexp(-1)
    gappy.nansum()
    mask.sum()
    mask.any(1)
    torch.count_nonzero(ints)
"""
STATISTICS = """
    x.std()
    x.var(-1)
    (x - x.mean(0)) / x.std(0)
    gappy.nanmean(0)
    x.median()
    x.median(1)
    x.quantile(0.75, dim=1)
    torch.bincount(ints.flatten())
    torch.histc(ints.float(), 100, -0.5, 99.5)
"""
SCANS_AND_SORTS = """
    x.cumsum(-1)
    x.cumsum(0)
    probs.cumprod(-1)
    x.cummax(1)
    x.diff()
    x.sort(-1)
    x.argsort(-1, descending=True)
    x.topk(3)
    ints.unique()
    torch.searchsorted(edges, x)
"""
INDEXING = """
    x[1:, ::2]
    x[rows]
    x[:, labels[:4]]
    x[rows, labels]
    x[mask]
    x.gather(1, columns)
    x.index_select(0, rows)
    F.embedding(labels, w)
    mask.nonzero()
    x.masked_fill(mask, float('-inf'))
    F.one_hot(labels, x.shape[1])
"""
SCATTERS = """
    x.scatter(1, labels[:, None], 1.0)
    x.scatter_add(1, columns, y)
    x.scatter_reduce(1, columns, y, 'amax')
    x.index_add(0, rows, y)
    x.index_put((rows, labels), u, accumulate=True)
"""
SHAPES_AND_COPIES = """
    x.view(-1)
    x.unsqueeze(0)
    x.transpose(0, 1)
    x.chunk(2, -1)
    x.clone()
    x.copy_(y)
    x.T.contiguous()
    torch.cat([x, y])
    torch.cat([x, y], -1)
    torch.stack([x, y])
    x.repeat(2, 1)
    x.repeat_interleave(2, 0)
    x.flip(-1)
    x.roll(1, 0)
    x.tril()
    F.pad(x, (1, 1))
"""
FACTORIES = """
    torch.zeros_like(x)
    torch.ones(x.shape, device=x.device)
    torch.full_like(x, 0.5)
    torch.arange(x.numel(), device=x.device)
    torch.linspace(0, 1, x.numel(), device=x.device)
    torch.eye(*x.shape, device=x.device)
"""
RANDOM = """
    torch.rand_like(x)
    torch.randn(x.shape, device=x.device)
    torch.randint(100, x.shape, device=x.device)
    torch.randperm(x.numel(), device=x.device)
    torch.bernoulli(probs)
    torch.multinomial(probs, 1)
"""
PRODUCTS = """
    x @ w
    x @ v
    F.linear(x, w, v)
    torch.outer(u, v)
    torch.einsum('ij,ij->i', x, y)
    torch.cdist(x, w)
"""
NORMS_AND_LOSSES = """
    x.norm()
    x.norm(dim=-1)
    F.normalize(x)
    F.layer_norm(x, v.shape, scale, v)
    F.batch_norm(x, v, scale, edges, v)
    F.cosine_similarity(x, y)
    F.cross_entropy(x, labels)
    F.binary_cross_entropy_with_logits(x, probs)
    ((x - y) ** 2).mean()
"""
IMAGES = """
    F.conv2d(image, filters, padding=1)
    F.max_pool2d(image, 2)
    F.interpolate(image, scale_factor=0.5, mode='bilinear')
"""
GROUPS = (
    *(ARITHMETIC, COMPARISONS, ACTIVATIONS, CASTS, REDUCTIONS, STATISTICS, SCANS_AND_SORTS),
    *(INDEXING, SCATTERS, SHAPES_AND_COPIES, FACTORIES, RANDOM, PRODUCTS, NORMS_AND_LOSSES),
    IMAGES,
)


def family(key, rows, columns, **targets):
    cases = [
        expression(line.strip(), rows, columns, is_random=group is RANDOM)
        for group in GROUPS
        for line in group.strip().splitlines()
    ]
    return Family(
        key,
        f"Everyday expressions, {rows}x{columns}",
        cases,
        has_fixed_size=True,
        is_broad=True,
        contenders=(OURS, EAGER),
        workload=ExpressionWorkload,
        **targets,
    )


FAMILIES = [
    family("ES", 6, 10, cpu_target=0.6),
    family("EM", 300, 200, cpu_target=0.8),
    family("EL", 5000, 700, cpu_target=1.1, cpu_least=0.4, gpu_least=0.9),
]
