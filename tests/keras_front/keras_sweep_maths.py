"""Special functions, segments, Fourier transforms and linear algebra."""

import numpy as np
from keras import ops
from keras_sweep import B, Case, floats, ints

EDGES = np.array([-np.inf, -2, -1, -0.9999999, -0.3, 0, 1e-20, 0.5, 0.9999, 1, 3, np.inf, np.nan], "float32")
TIES = np.array([[1, 3, 3, 2, 3], [0, 0, 0, 0, 0], [np.nan, 1, 2, -np.inf, 4]], "float32")
SINGULAR = np.array([[1, 2, 3], [2, 4, 6], [1, 0, 1]], "float32")


def special(x):
    return ops.erf(x), ops.erfc(x), ops.erfinv(x), ops.rsqrt(x), ops.lgamma(x)


def segments(x, ids):
    kinds = ops.segment_sum, ops.segment_prod, ops.segment_max, ops.segment_min
    # JAX has no gradient for the product.
    found = [kind(ops.stop_gradient(x) if kind is ops.segment_prod else x, ids, 4) for kind in kinds]
    return found


SPECIAL = "ops.erf ops.erfc ops.erfinv ops.rsqrt ops.lgamma"
SEGMENTS = "ops.segment_sum ops.segment_prod ops.segment_max ops.segment_min"

MATHS = [
    Case(SPECIAL, special, floats(B, 9, low=0.01, high=0.99), sample=True),
    Case(f"{SPECIAL}: edges", special, EDGES, grad=False),
    Case(f"{SPECIAL}: integers", special, ints(B, 3), grad=False),
    Case(f"{SPECIAL}: float16", special, floats(B, 9, low=0.1, high=0.9, dtype="float16")),
    Case(f"{SPECIAL}: bfloat16", special, floats(B, 9, low=0.1, high=0.9, dtype="bfloat16")),
    Case("ops.logsumexp", lambda x: [ops.logsumexp(x, a) for a in (None, 0, -1, (0, 2))], floats(B, 3, 5)),
    Case("ops.logsumexp: kept", {"axis": [1], "keepdims": True}, floats(B, 3, low=200, high=203)),
    Case(
        "ops.logsumexp: edges", {"axis": 1}, np.stack([EDGES, np.full(13, -np.inf, "float32")], 1), grad=False
    ),
    Case("ops.logsumexp: integers", {}, ints(B, 3)),
    Case("ops.top_k", {"k": 3}, floats(B, 2, 7)),
    Case("ops.top_k: ties", {"k": 3}, TIES),
    Case("ops.top_k: integers", {"k": 2}, ints(B, 6)),
    Case("ops.in_top_k", {"k": 2}, ints(B), floats(B, 5)),
    Case("ops.in_top_k: ties", {"k": 2}, np.array([3, 4, 0], "int32"), TIES),
    Case("ops.cdist", {}, floats(B, 3, 5), floats(B, 2, 5)),
    Case("ops.cdist: integers", {}, ints(B, 5), ints(2, 5)),
    Case(SEGMENTS, segments, floats(B, 3), ints(B, low=-1, high=6), sample=True),
    Case(f"{SEGMENTS}: integers", segments, ints(9), ints(9, high=3, dtype="uint8")),
    Case(f"{SEGMENTS}: bfloat16", segments, floats(9, 2, dtype="bfloat16"), ints(9), grad=False),
    Case("ops.segment_sum: counted", {}, floats(B, 2), ints(B), like_jax=False, grad=False),
    Case("ops.extract_sequences", {"sequence_length": 4, "sequence_stride": 3}, floats(B, 2, 15)),
    Case("ops.extract_sequences: a length", {"sequence_length": 2, "sequence_stride": 1}, floats(2, B)),
    Case("ops.gammainc", {}, floats(B, 3, low=0.1, high=9), floats(3, low=0.1, high=9), runs="host"),
    Case("ops.view_as_complex", {}, floats(B, 2), runs="host", grad=False),
    Case("ops.view_as_real", {}, np.array([1 + 2j, 3], "complex64"), runs="host", grad=False),
]


def paired(op, **options):
    return lambda real, imaginary: op((real, imaginary), **options)


def framed(**options):
    return {"sequence_length": 6, "sequence_stride": 2, "fft_length": 8} | options


FOURIER = [
    Case("ops.fft", paired(ops.fft), floats(B, 12), floats(B, 12), sample=True),
    Case("ops.fft: in two steps", paired(ops.fft), floats(B, 600), floats(B, 600)),
    Case("ops.fft: a large prime", paired(ops.fft), floats(2, 1031), floats(2, 1031), runs="host"),
    Case("ops.fft2", paired(ops.fft2), floats(B, 3, 4), floats(B, 3, 4)),
    Case("ops.ifft2", paired(ops.ifft2), floats(B, 3, 4), floats(B, 3, 4)),
    Case("ops.rfft", lambda x: [ops.rfft(x, n) for n in (None, 4, 13, 512)], floats(B, 9)),
    Case("ops.rfft: a large prime", {}, floats(2, 1031), runs="host"),
    *(
        Case(f"ops.irfft: {n}", paired(ops.irfft, fft_length=n), floats(B, 5), floats(B, 5))
        for n in (None, 5, 9, 14)
    ),
    *(
        case
        for options in ({}, {"window": "hamming", "center": False}, {"window": None}, {"fft_length": 9})
        for case in (
            Case(f"ops.stft: {options}", framed(**options), floats(B, 21)),
            Case(f"ops.istft: {options}", paired(ops.istft, **framed(**options)), *[floats(B, 7, 5)] * 2),
        )
    ),
    Case("ops.stft: a window", lambda x, w: ops.stft(x, **framed(window=w)), floats(20), floats(6, low=0)),
    Case("ops.istft: a length", paired(ops.istft, **framed(length=7)), floats(7, 5), floats(7, 5)),
]


def regular(x):
    return x + 5 * ops.eye(x.shape[-1])


def positive(x):
    return regular(x @ ops.swapaxes(x, -1, -2))


def squared(parts):
    """The sign of a singular vector or an eigenvector is arbitrary."""
    return [x * x for x in parts]


def sorted_eigenvalues(x):
    values, vectors = ops.eig(x)
    return ops.sort(ops.real(values)), ops.sort(ops.imag(values)), ops.sum(ops.abs(vectors))


def with_aux(x, y, dx, dy):
    return ops.jvp(lambda a, b: ({"p": ops.sin(a) @ b, "q": b}, a * 2), (x, y), (dx, dy), has_aux=True)


def on_host(name, function, *inputs, **options):
    return Case(name, function, *inputs, runs="host", tolerance=2e-4, **options)


SQUARES, TALL, WIDE = floats(B, 3, 3), floats(B, 5, 3), floats(B, 3, 5)

LINEAR = [
    on_host("ops.det", {}, floats(B, 4, 4)),
    on_host("ops.det: singular", {}, SINGULAR),
    on_host("ops.logdet", lambda x: ops.logdet(positive(x)), SQUARES),
    on_host("ops.slogdet", {}, floats(B, 4, 4)),
    on_host("ops.inv", lambda x: ops.inv(regular(x)), SQUARES),
    on_host("ops.inv: twice derived", ops.grad(lambda x: ops.sum(ops.inv(regular(x)) ** 2)), SQUARES),
    on_host("ops.solve", lambda a, b: ops.solve(regular(a), b), SQUARES, floats(B, 3, 2), sample=True),
    on_host("ops.solve: vectors", lambda a, b: ops.solve(regular(a), b), SQUARES, floats(B, 3)),
    on_host("ops.solve_triangular", lambda a, b: ops.solve_triangular(regular(a), b), SQUARES, WIDE),
    on_host(
        "ops.solve_triangular: lower",
        lambda a, b: ops.solve_triangular(regular(a), b, lower=True),
        *(floats(3, 3), floats(3)),
    ),
    on_host("ops.cholesky", lambda x: [ops.cholesky(regular(x / 2), up) for up in (False, True)], SQUARES),
    on_host(
        "ops.cholesky_inverse",
        lambda x: [ops.cholesky_inverse(regular(x), up) for up in (False, True)],
        floats(3, 3),
    ),
    on_host("ops.eig", sorted_eigenvalues, floats(B, 4, 4), grad=False),
    on_host("ops.eigh", lambda x: (ops.eigh(x)[0], ops.eigh(x)[1] ** 2), SQUARES),
    on_host("ops.lu_factor", {}, floats(B, 4, 4)),
    on_host("ops.lu_factor: tall", {}, TALL, grad=False),
    on_host("ops.qr", {}, TALL),
    on_host("ops.qr: wide", {}, WIDE),
    on_host("ops.qr: complete", {"mode": "complete"}, TALL, grad=False),
    on_host("ops.svd", lambda x: squared(ops.svd(x)), SQUARES),
    on_host("ops.svd: tall", lambda x: squared(ops.svd(x, full_matrices=False)), TALL),
    on_host("ops.svd: wide", lambda x: squared(ops.svd(x, full_matrices=False)), WIDE),
    on_host("ops.svd: full", lambda x: squared(ops.svd(x)), floats(B, 4, 3), grad=False),
    on_host("ops.svd: values", {"compute_uv": False}, WIDE),
    on_host("ops.pinv", lambda x, y: (ops.pinv(x), ops.pinv(y)), TALL, WIDE),
    on_host("ops.pinv: singular", lambda x: (ops.pinv(x), ops.pinv(x, 0.5)), SINGULAR, grad=False),
    on_host("ops.lstsq", lambda a, b: (ops.lstsq(a, b), ops.lstsq(a, b[:, 0])), floats(5, 3), floats(5, 2)),
    on_host("ops.matrix_rank", lambda x: (ops.matrix_rank(x), ops.matrix_rank(x, 2.0)), SINGULAR),
    on_host("ops.matrix_power: negative", lambda x: ops.matrix_power(regular(x), -2), SQUARES),
    on_host("ops.norm: spectral", lambda x: [ops.norm(x, n, (2, 1), n == 2) for n in (2, -2, "nuc")], TALL),
    Case("ops.matrix_power", lambda x: [ops.matrix_power(x, n) for n in (0, 1, 3)], SQUARES),
    Case("ops.matrix_power: integers", {"n": 2}, ints(3, 3)),
    Case(
        "ops.norm",
        lambda x: [ops.norm(x, n, 1) for n in (None, 0, 1, 2, 3, -1, np.inf, -np.inf)],
        floats(B, 5),
    ),
    Case(
        "ops.norm: matrices",
        lambda x: [ops.norm(x, n, [1, 2], n == 1) for n in (None, "fro", 1, -1, np.inf, -np.inf)],
        TALL,
    ),
    Case("ops.norm: of all", lambda x, y: (ops.norm(x), ops.norm(y)), TALL, ints(B, 2)),
    Case("ops.jvp", lambda x, dx: ops.jvp(ops.tanh, (x,), (dx,)), floats(B, 3), floats(B, 3), sample=True),
    Case("ops.jvp: nests", with_aux, *[floats(B, 3), floats(3, 2)] * 2),
]

CASES = MATHS + FOURIER + LINEAR
