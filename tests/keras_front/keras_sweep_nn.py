"""The ops of `keras.ops.nn`, and the activations."""

import functools

import numpy as np
from keras import activations, ops
from keras_sweep import B, Case, bools, floats, ints, public

FIRST = {"data_format": "channels_first"}
KINKS = np.float32([-90, -20, -6, -3, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 3, 6, 20, 90])
SPECIAL = np.float32([np.nan, np.inf, -0.0, 1e-20, 1e20])
ELEMENTWISE = """
    celu elu gelu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu log_sigmoid relu relu6
    selu sigmoid silu soft_shrink softplus softsign sparse_plus sparse_sigmoid squareplus swish tanh_shrink
""".split()  # noqa: SIM905


def each(names, *xs):
    return [public(name)(x) for name in names for x in xs]


def activation(name):
    names = [f"ops.{name}", f"activations.{name}"]
    function = functools.partial(each, names)
    return Case(
        " ".join(names), function, floats(B, 9, low=-7, high=7), KINKS, sample=name.startswith("relu")
    )


def on_all(remark, x, but=()):
    function = functools.partial(each, [f"ops.{name}" for name in ELEMENTWISE if name not in but])
    return Case(f"ops.relu: every activation, {remark}", function, x, grad=False)


def pools(x, *args, **options):
    return [pool(x, *args, **options) for pool in (ops.max_pool, ops.average_pool)]


def adaptive_pools(x, size, **options):
    return [pool(x, size, **options) for pool in (ops.adaptive_max_pool, ops.adaptive_average_pool)]


def transposed(x, w):
    settings = [(1, "same", None), (2, "same", None), (2, "valid", 1), (2, "same", 0), (4, "valid", None)]
    return [ops.conv_transpose(x, w, *setting) for setting in (*settings, (4, "same", None), (3, "same", 2))]


def attend(q, k, v, mask, bias=None, **options):
    """The second query attends to no key."""
    mask = ops.logical_and(mask, ops.arange(q.shape[1])[:, None] != 1)
    return ops.dot_product_attention(q, k, v, bias=bias, mask=mask, **options)


def entropies(function):
    return lambda target, x: [function(target, x, True), function(target, ops.abs(x) + 0.01)]


def decoded(x, lengths, **options):
    return ops.ctc_decode(x, lengths, **options)


POOLS, ADAPTIVE = "ops.max_pool ops.average_pool", "ops.adaptive_max_pool ops.adaptive_average_pool"
IMAGE, PLANES = floats(B, 7, 8, 4), floats(B, 4, 7, 8)
TIES = np.random.default_rng(0).integers(2, size=(2, 7, 8, 3)).astype(np.float32)
HEADS, KEYS = floats(B, 5, 4, 8), floats(B, 6, 2, 8)
LOGITS, LENGTHS = floats(B, 7, 5), ints(B, low=3, high=8)
HALF_IMAGE = floats(B, 6, 6, 4, dtype="float16")

CASES = [
    *map(activation, ELEMENTWISE),
    on_all("float16", floats(B, 9, dtype="float16")),
    on_all("bfloat16", floats(B, 9, dtype="bfloat16")),
    on_all("int32", ints(B, 9, low=-8, high=8), but=("silu", "swish")),  # JAX refuses those
    on_all("NaN and infinity", SPECIAL),
    Case("ops.relu: uint8 and bool", lambda *xs: each(["ops.relu"], *xs), ints(B, dtype="uint8"), bools(B)),
    Case(
        "activations.tanh activations.mish activations.exponential activations.linear",
        functools.partial(each, [f"activations.{x}" for x in ("tanh", "mish", "exponential", "linear")]),
        floats(B, 9),
    ),
    Case(
        "ops.elu ops.celu ops.leaky_relu ops.gelu ops.soft_shrink ops.hard_shrink: options",
        lambda x: [
            *(f(x, 0.25) for f in (ops.elu, ops.celu, ops.leaky_relu, ops.soft_shrink, ops.hard_shrink)),
            ops.gelu(x, approximate=False),
            activations.relu(x, negative_slope=0.1, max_value=3.0, threshold=0.5),
            activations.relu(x, max_value=6),
        ],
        KINKS,
    ),
    Case("ops.leaky_relu: a learnt slope", ops.leaky_relu, floats(B, 3), floats(3)),
    Case(
        "ops.threshold activations.threshold",
        lambda x, n: [ops.threshold(x, 0.5, -1), activations.threshold(x, 0, 2.5), ops.threshold(n, 2, 0.5)],
        KINKS,
        ints(B, 3),
    ),
    Case("ops.glu activations.glu", lambda x: [ops.glu(x, 1), activations.glu(x)], floats(B, 4, 6)),
    Case(
        "ops.softmax ops.log_softmax activations.softmax activations.log_softmax",
        lambda x: [
            *(f(x, axis) for f in (ops.softmax, ops.log_softmax) for axis in (1, (1, 2), None)),
            *each(["activations.softmax", "activations.log_softmax"], x * 50),
        ],
        floats(B, 3, 5),
    ),
    Case("ops.softmax: dtypes", lambda *xs: each(["ops.softmax"], *xs), ints(B, 3), HALF_IMAGE, grad=False),
    Case(
        "ops.sparsemax activations.sparsemax",
        lambda x: [ops.sparsemax(x, 1), activations.sparsemax(x)],
        floats(B, 3, 6, low=0),
    ),
    # Convolutions
    Case("ops.conv", {"padding": "same", "strides": 2}, IMAGE, floats(3, 3, 4, 5), sample=True),
    Case("ops.conv: 1-D, dilated", {"padding": "same", "dilation_rate": 2}, floats(B, 9, 3), floats(4, 3, 2)),
    Case("ops.conv: groups in planes", {"strides": (2, 1), **FIRST}, PLANES, floats(2, 3, 2, 6)),
    Case("ops.conv: 3-D", {"padding": "same"}, floats(B, 4, 3, 5, 2), floats(2, 3, 2, 2, 3)),
    Case("ops.conv: one channel", {}, floats(B, 9, 9, 1), floats(3, 3, 1, 8)),
    Case("ops.conv: many channels", {"padding": "same"}, floats(B, 12, 9, 32), floats(3, 3, 32, 48)),
    Case("ops.conv: float16", {}, HALF_IMAGE, floats(3, 3, 4, 5, dtype="float16")),
    Case("ops.conv: integer images", {}, ints(B, 5, 5, 2, dtype="uint8"), floats(3, 3, 2, 5)),
    Case("ops.depthwise_conv", {"padding": "same", "strides": 2}, IMAGE, floats(3, 3, 4, 1)),
    Case("ops.depthwise_conv: multiplied", {"dilation_rate": 2, **FIRST}, PLANES, floats(2, 3, 4, 3)),
    Case("ops.separable_conv", {"padding": "same"}, IMAGE, floats(3, 3, 4, 2), floats(1, 1, 8, 3)),
    Case("ops.conv_transpose: 3 taps", transposed, floats(B, 4, 3), floats(3, 2, 3)),
    Case("ops.conv_transpose: 4 taps", transposed, floats(B, 4, 3), floats(4, 2, 3)),
    Case("ops.conv_transpose: 1 tap", transposed, floats(B, 4, 3), floats(1, 2, 3)),
    Case("ops.conv_transpose: planes", {"strides": (2, 3), **FIRST}, PLANES, floats(3, 2, 5, 4)),
    Case("ops.conv_transpose: dilated", {"dilation_rate": 2, "padding": "same"}, IMAGE, floats(3, 2, 5, 4)),
    # Pools and other windows
    Case(POOLS, lambda x: pools(x, 2, 2), IMAGE, sample=True),
    Case(f"{POOLS}: overlapping", lambda x: pools(x, 3, 2, "same") + pools(x, (3, 4), 1, "same"), IMAGE),
    Case(f"{POOLS}: ties", lambda x: pools(x, 2, 2, "same") + pools(x, 3, 1), TIES),
    Case(f"{POOLS}: planes, with gaps", lambda x: pools(x, (2, 1), 3, "same", **FIRST), PLANES),
    Case(
        f"{POOLS}: 1-D and 3-D",
        lambda *xs: [pools(x, 2, 2) for x in xs],
        floats(B, 7, 3),
        floats(B, 4, 5, 2, 3),
    ),
    Case(f"{POOLS}: float16", lambda x: pools(x, 3, 2, "same"), HALF_IMAGE),
    Case(ADAPTIVE, lambda x: [adaptive_pools(x, size) for size in ((3, 5), (1, 4))], IMAGE),
    Case(f"{ADAPTIVE}: planes", lambda x: adaptive_pools(x, 3, **FIRST), PLANES),
    Case(f"{ADAPTIVE}: ties", lambda x: adaptive_pools(x, (3, 4)), TIES),
    Case("ops.unfold", {"kernel_size": (2, 3), "dilation": 2, "padding": 1, "stride": (1, 2)}, PLANES),
    Case(
        "ops.fold",
        {"output_size": (5, 6), "kernel_size": (3, 2), "padding": 1, "stride": 2},
        floats(B, 12, 12),
    ),
    Case(
        "ops.depth_to_space",
        lambda x: [ops.depth_to_space(x, 2, **kw) for kw in ({}, FIRST)],
        floats(B, 8, 3, 12),
    ),
    Case(
        "ops.space_to_depth",
        lambda x: [ops.space_to_depth(x, 2, **kw) for kw in ({}, FIRST)],
        floats(B, 4, 6, 2),
    ),
    # Norms
    Case("ops.moments", lambda x: [ops.moments(x, [0, 1, 2]), ops.moments(x + 9, [1], keepdims=True)], IMAGE),
    Case("ops.moments: float16", lambda x: ops.moments(x * 300, [1, 2]), HALF_IMAGE, grad=False),
    Case(
        "ops.batch_normalization",
        lambda x, m, v, *affine: [
            ops.batch_normalization(x, m, v, *more) for more in ((1,), (-3, *affine, 0.1))
        ],
        PLANES,
        *[floats(4, low=0.1)] * 4,
    ),
    Case("ops.layer_normalization", {"axis": [1, 3]}, IMAGE, floats(7, 4), floats(7, 4)),
    Case("ops.layer_normalization: float16", {}, HALF_IMAGE),
    Case("ops.rms_normalization", {}, IMAGE, floats(4)),
    Case("ops.normalize", lambda x: [ops.normalize(x), ops.normalize(x, axis=1, order=1)], floats(B, 3, 4)),
    Case("ops.polar", {}, floats(B, 3), floats(B, 3), grad=False, runs="host"),
    # Classes and losses
    Case(
        "ops.one_hot ops.multi_hot",
        lambda x: [
            ops.one_hot(x, 4),
            ops.one_hot(x, 4, 1, "int32"),
            ops.multi_hot(x, 4),
            ops.multi_hot(x[0], 4),
        ],
        ints(B, 3, low=-1, high=6),
    ),
    Case(
        "ops.binary_crossentropy",
        entropies(ops.binary_crossentropy),
        floats(B, 5, low=0, high=1),
        floats(B, 5),
    ),
    Case(
        "ops.binary_crossentropy: extremes",
        lambda x: [ops.binary_crossentropy(ops.ones_like(x) / 4, x, flag) for flag in (False, True)],
        KINKS,
    ),
    Case(
        "ops.categorical_crossentropy",
        entropies(ops.categorical_crossentropy),
        floats(B, 5, low=0),
        floats(B, 5),
    ),
    Case("ops.categorical_crossentropy: an inner axis", {"axis": 1}, ints(B, 3, 2), floats(B, 3, 2, low=0)),
    Case(
        "ops.sparse_categorical_crossentropy",
        entropies(ops.sparse_categorical_crossentropy),
        ints(B, 7, low=-1, high=6),
        LOGITS,
        sample=True,
    ),
    Case(
        "ops.sparse_categorical_crossentropy: a column of floats, and certainty",
        {},
        np.float32([[0], [1], [2]]),
        np.float32([[1, 0, 0], [1, 0, 0], [0.2, 0.2, 0.2]]),
    ),
    Case("ops.psnr", {"max_val": 2.0}, floats(B, 5), floats(B, 5)),
    Case("ops.ctc_loss", {}, ints(B, 3, low=1, high=3), LOGITS, ints(B, high=3), LENGTHS, tolerance=1e-4),
    Case(
        "ops.ctc_loss: the blank last",
        {"mask_index": 4},
        ints(B, 2, high=4),
        LOGITS,
        ints(B, high=3),
        LENGTHS,
    ),
    Case("ops.ctc_loss: too short", {}, [[1, 1, 2]], floats(1, 3, 4), [3], [3], grad=False),
    Case(
        "ops.ctc_decode",
        lambda *xs: [decoded(*xs), decoded(*xs, merge_repeated=False, mask_index=4)],
        LOGITS,
        LENGTHS,
    ),
    Case(
        "ops.ctc_decode: beams",
        lambda *xs: [
            decoded(*xs, strategy="beam_search", beam_width=n, top_paths=3, mask_index=1) for n in (3, 12)
        ],
        LOGITS,
        LENGTHS,
        grad=False,
    ),
    # Attention
    Case("ops.dot_product_attention", {"is_causal": True, "scale": 0.3}, HEADS, HEADS, HEADS),
    Case(
        "ops.dot_product_attention: masked groups", attend, HEADS, KEYS, KEYS, bools(B, 1, 5, 6), sample=True
    ),
    Case(
        "ops.dot_product_attention: a causal mask and a bias",
        functools.partial(attend, is_causal=True),
        *(HEADS, KEYS, KEYS, bools(B, 4, 5, 6), floats(1, 4, 5, 6)),
    ),
    Case("ops.dot_product_attention: bfloat16", {}, *[floats(B, 5, 2, 8, dtype="bfloat16")] * 3),
]
