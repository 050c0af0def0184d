"""Families V and VC: chains of ops under `compile`. Family W: functions that fuse themselves."""

from math import inf

from benchmarks.case import Case, Family
from benchmarks.contenders import EAGER, OURS
from benchmarks.families.matmul import BF16, F32
from benchmarks.torch_workload import TorchWorkload


def chain(name, axes, dtype, function, **rest):
    sizes = {axis: rest.pop(axis) for axis in list(rest) if len(axis) == 1}
    return Case(name, axes, sizes, dtype, function, is_fused=True, **rest)


def log_probs(t, logits, tokens):
    return t.gather(t.log_softmax(logits, -1), -1, tokens)


def dots(t, a, b):
    return t.sum(a * b, -1)


def distances(t, x, y):
    return t.sum((x[:, None] - y) ** 2, -1)


def masked_softmax(t, scores, mask):
    return t.softmax(t.where(mask < -1, -inf, scores * 0.125), -1)


def layer_norm(t, x, weight, bias):
    centred = x - t.mean(x, -1, keepdims=True)
    return centred / t.sqrt(t.mean(centred**2, -1, keepdims=True) + 1e-5) * weight + bias


def rms_norm(t, x, weight):
    return x * (t.mean(x**2, -1, keepdims=True) + 1e-6) ** -0.5 * weight


def dense_layer(t, x, weight, bias):
    return t.nn.functional.gelu(x @ weight + bias, approximate="tanh")


def row_chain(name, axes, function, r=65536, **sizes):
    return chain(name, axes, F32, function, r=r, **sizes)


def entropy(t, logits):
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)


def divergence(t, p, q):
    return (p.softmax(-1) * (p.log_softmax(-1) - q.log_softmax(-1))).sum(-1)


def functional(name, axes, dtype, call, indexes="", **sizes):
    return Case(name, axes, sizes, dtype, lambda t, *x: call(t.nn.functional, *x), indexes=indexes)


# fmt: off
FAMILIES = [
    Family("V", "Fused chains", [
        chain("log-probs", "rV,r1->r1", F32, log_probs, r=8192, V=32000, indexes="V"),
        chain("dots", "rC,rC->r", F32, dots, r=262144, C=768),
        chain("distances", "nD,mD->nm", F32, distances, n=2048, m=2048, D=64),
        chain("masked-softmax", "hqK,qK->hqK", F32, masked_softmax, h=256, q=1024, K=1024),
        chain("layer-norm", "rC,C,C->rC", F32, layer_norm, r=262144, C=768),
        chain("rms-norm", "rC,C->rC", F32, rms_norm, r=65536, C=4096),
        chain("dense-layer", "mK,Kn,n->mn", F32, dense_layer, m=65536, K=384, n=1536,
              is_product=True),
    ], gpu_target=3, limit_target=0.9, cpu_target=2),
    # No chain here has a large intermediate to save, as V's distances do.
    Family("VC", "Fused softmaxes, activations, row reductions", [
        row_chain("tempered-softmax", "rC->rC", lambda t, x: (x / 0.7).softmax(-1), C=1000),
        row_chain("biased-softmax", "rC,rC->rC", lambda t, x, y: (x * 0.125 + y).softmax(-1),
                  r=1 << 19, C=128),
        row_chain("capped-log-softmax", "rC->rC",
                  lambda t, x: (30 * t.tanh(x / 30)).log_softmax(-1), r=2048, C=32000),
        row_chain("confidence", "rC->r", lambda t, x: x.softmax(-1).amax(-1), C=1000),
        row_chain("entropy", "rC->r", entropy, C=1000),
        row_chain("kl-divergence", "rC,rC->r", divergence, C=1000),
        row_chain("bias-gelu", "rC,C->rC", lambda t, x, b: t.nn.functional.gelu(x + b), C=3072),
        row_chain("swiglu", "rC,rC->rC", lambda t, x, y: t.nn.functional.silu(x) * y, C=2048),
        row_chain("residual-relu", "rC,C,rC->rC", lambda t, x, w, y: t.relu(x * w + y), C=768),
        row_chain("gated-mean", "rC,rC->r", lambda t, x, y: (x.sigmoid() * y.tanh()).mean(-1),
                  C=512),
        row_chain("unit-rows", "rC->rC", lambda t, x: x / x.norm(dim=-1, keepdim=True), C=384),
        row_chain("standard-scores", "rC->rC",
                  lambda t, x: (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True), C=700),
    ], cpu_target=1.3, contenders=(OURS, EAGER, "torch.compile"), workload=TorchWorkload),
    Family("W", "Functions that fuse themselves", [
        functional("layer_norm", "rC,C,C->rC", BF16,
                   lambda f, x, w, b: f.layer_norm(x, w.shape, w, b), r=262144, C=768),
        functional("rms_norm", "rC,C->rC", BF16,
                   lambda f, x, w: f.rms_norm(x, w.shape, w, 1e-6), r=65536, C=4096),
        functional("cross_entropy", "rV,r->r", F32,
                   lambda f, x, i: f.cross_entropy(x, i, reduction="none"), "V", r=8192, V=32000),
        functional("cosine_similarity", "rC,rC->r", F32,
                   lambda f, a, b: f.cosine_similarity(a, b), r=262144, C=384),
    ], gpu_target=1, limit_target=0.9),
]
# fmt: on
