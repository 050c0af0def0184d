"""Families A to F and X: matrix products."""

from functools import partial

from benchmarks.case import Case, Family
from benchmarks.contenders import EAGER_CONTENDERS

K, M = 1 << 10, 1 << 20
F64, F32, F16, BF16 = "float64", "float32", "float16", "bfloat16"


def plain(t, a, b):
    return a @ b


def by_transpose(t, a, b):
    return a @ b.mT


def transpose_by(t, a, b):
    return a.mT @ b


def split_heads(t, queries, keys):
    return t.permute(queries, (0, 2, 1, 3)) @ t.permute(keys, (0, 2, 3, 1))


def product(name, axes, dtype, function, scales="", **sizes):
    return Case(name, axes, sizes, dtype, function, scales, is_product=True)


family = partial(Family, cpu_group="matmul", is_headline=True)
BATCHED = "bmK,bKn->bmn"

MID_SIZES = {
    "512": {"m": 512, "K": 512, "n": 512},
    "1024": {"m": 1024, "K": 1024, "n": 1024},
    "2048": {"m": 2048, "K": 2048, "n": 2048},
    "bert": {"m": 2048, "K": 768, "n": 768},
}
MID_SIZED = Family(
    "X",
    "Mid-sized matmul",
    [
        product(f"mid-{name}-{dtype}", "mK,Kn->mn", dtype, plain, "mKn", **sizes)
        for dtype in (F16, F32, F64)
        for name, sizes in MID_SIZES.items()
    ],
    gpu_target=0.95,
    holds_each_case=True,
    contenders=EAGER_CONTENDERS,  # JAX would compute float64 in float32
    gpu_only=True,
)

# fmt: off
FAMILIES = [
    family("A", "Large float32 matmul", [
        product("01-square", "mK,Kn->mn", F32, plain, "mKn", m=4096, K=4096, n=4096),
        product("02-batched", BATCHED, F32, plain, b=64, m=1024, K=1024, n=1024),
        product("03-bert-mlp", "bmK,nK->bmn", F32, by_transpose, b=32, m=512, K=768, n=3072),
        product("04-scores", "bmK,bnK->bmn", F32, by_transpose, b=384, m=512, K=64, n=512),
        product("05-odd", BATCHED, F32, plain, b=16, m=1001, K=1003, n=999),
    ], 2, 105 / 133),
    family("B", "Large 16-bit matmul", [
        product("06-square", "mK,nK->mn", BF16, by_transpose, "mKn", m=8192, K=8192, n=8192),
        product("07-llama-mlp", "bmK,nK->bmn", BF16, by_transpose, "bmKn",
                b=8, m=1024, K=4096, n=14336),
        product("08-experts", BATCHED, F16, plain, b=64, m=1024, K=1024, n=1024),
        product("09-split-heads", "bmhK,bnhK->bhmn", BF16, split_heads, "bh",
                b=8, h=32, m=2048, K=128, n=2048),
    ], 1, 0.95, cpu_title="Large float32 matmul, model shapes"),
    family("C", "Odd-sized 16-bit matmul", [
        product("10-gpt2-head", "mK,nK->mn", BF16, by_transpose, "mn", m=8192, K=768, n=50257),
        product("11-vit-attention", BATCHED, F16, plain, b=768, m=197, K=197, n=64),
    ], 2, 0.7, cpu_title="Odd-sized float32 matmul"),
    family("D", "Tiny batched matmul", [
        product("12-rotations", BATCHED, F32, plain, b=4 * M, m=3, K=3, n=3),
        product("13-poses", "bmK,bK1->bm1", F32, plain, b=4 * M, m=4, K=4),
        product("14-kalman", BATCHED, F32, plain, b=256 * K, m=16, K=16, n=16),
        product("15-swin", "bmK,bnK->bmn", F16, by_transpose, b=24576, m=49, K=32, n=49),
        product("16-points", "mK,Kn->mn", F32, plain, m=16 * M, K=3, n=3),
    ], 8, 0.85),
    family("E", "Matrix-vector, skinny", [
        product("17-decode", "1K,nK->1n", BF16, by_transpose, "nK", K=8192, n=28672),
        product("18-batched-decode", "mK,nK->mn", BF16, by_transpose, "nK", m=16, K=4096, n=14336),
        product("19-gram", "Km,Kn->mn", F32, transpose_by, K=M, m=64, n=64),
    ], 1.2, 0.85),
    family("F", "Broadcast matmul", [
        product("20-per-position", "bp1K,pKn->bp1n", F32, plain, "bp", b=1024, p=256, K=100, n=100),
        product("21-grouped-query", "bgq1K,bg1nK->bgq1n", BF16, by_transpose,
                b=32, g=8, q=4, K=128, n=4096),
    ], 8, 0.7),
    MID_SIZED,
]
# fmt: on
