"""The layers for products, embeddings, activations, convolutions, pools, norms and attention."""

from keras import layers, ops
from keras_sweep import B, Layer, bools, floats, ints

FIRST = {"data_format": "channels_first"}
IMAGES = {1: floats(B, 9, 4), 2: floats(B, 6, 7, 4), 3: floats(B, 4, 5, 4, 2)}
QUERIES, KEYS = floats(B, 5, 8), floats(B, 6, 8)
HEADS = {"num_heads": 2, "key_dim": 4, "use_bias": False}  # the gradient of the keys' bias is only rounding


def in_ranks(names, *settings):
    """A case for each number of spatial axes, whose digit goes into the names."""
    return [
        Layer(" ".join(f"layers.{name.format(rank)}" for name in names.split()), options, IMAGES[rank])
        for rank, options in enumerate(settings, 1)
    ]


def with_masks(**options):
    def call(layer, q, v, q_mask, v_mask):
        if hasattr(layer, "score_mode"):
            return layer([q, v], mask=[q_mask, v_mask], **options)
        return layer(q, v, query_mask=q_mask, value_mask=v_mask, **options)

    return call


def masked_attention(name, settings, **options):
    return Layer(name, settings, QUERIES, KEYS, bools(B, 5), bools(B, 6), call=with_masks(**options))


def there_and_back(layer, tokens):
    return layer(layer(tokens), reverse=True)


CASES = [
    Layer("layers.Dense", {"units": 4, "activation": "relu"}, QUERIES),
    Layer("layers.Dense: low-rank", {"units": 4, "lora_rank": 2, "kernel_regularizer": "l2"}, QUERIES),
    Layer("layers.Dense: mixed", {"units": 4, "dtype": "mixed_bfloat16"}, QUERIES, tolerance=3e-2),
    Layer("layers.TernaryDense", {"units": 4}, QUERIES),
    Layer(
        "layers.EinsumDense",
        {"equation": "abc,cde->abde", "output_shape": (None, 2, 3), "bias_axes": "de"},
        QUERIES,
    ),
    Layer("layers.Embedding", {"input_dim": 5, "output_dim": 3, "mask_zero": True}, ints(B, 6), sample=True),
    Layer("layers.ReversibleEmbedding", {"input_dim": 5, "output_dim": 3}, ints(B, 6), call=there_and_back),
    Layer("layers.Activation", {"activation": "gelu"}, QUERIES),
    Layer("layers.ELU", {"alpha": 0.5}, QUERIES),
    Layer("layers.LeakyReLU", {}, QUERIES),
    Layer("layers.PReLU", {"shared_axes": [1]}, QUERIES),
    Layer("layers.ReLU", {"max_value": 1.0, "negative_slope": 0.1, "threshold": 0.25}, QUERIES),
    Layer("layers.Softmax", {}, QUERIES, bools(B, 5, 8), call=lambda layer, x, mask: layer(x, mask=mask)),
    Layer("layers.Softmax: two axes", {"axis": (1, 2)}, QUERIES),
    *in_ranks(
        "Conv{}D Convolution{}D",
        {"filters": 3, "kernel_size": 3, "padding": "causal", "dilation_rate": 2},
        {"filters": 6, "kernel_size": 3, "padding": "same", "groups": 2, "activation": "relu"},
        {"filters": 3, "kernel_size": 2, "strides": (1, 2, 1), **FIRST},
    ),
    *in_ranks(
        "Conv{0}DTranspose Convolution{0}DTranspose",
        {"filters": 3, "kernel_size": 3, "strides": 2, "output_padding": 1, **FIRST},
        {"filters": 3, "kernel_size": 4, "strides": 2, "padding": "same"},
        {"filters": 2, "kernel_size": 2, "strides": (2, 1, 2)},
    ),
    *in_ranks(
        "DepthwiseConv{}D", {"kernel_size": 2, "depth_multiplier": 2}, {"kernel_size": 5, "padding": "same"}
    ),
    *in_ranks(
        "SeparableConv{}D SeparableConvolution{}D",
        {"filters": 3, "kernel_size": 2, "dilation_rate": 2},
        {"filters": 3, "kernel_size": 3, "strides": 2, "depth_multiplier": 2, **FIRST},
    ),
    *(
        case
        for names in ("MaxPooling{}D MaxPool{}D", "AveragePooling{}D AvgPool{}D")
        for case in in_ranks(
            names, {"pool_size": 3, **FIRST}, {"pool_size": 2, "padding": "same"}, {"pool_size": 2}
        )
    ),
    *in_ranks("GlobalMaxPooling{}D GlobalMaxPool{}D", FIRST, {}, {"keepdims": True}),
    *in_ranks("GlobalAveragePooling{}D GlobalAvgPool{}D", FIRST, {"keepdims": True}, {}),
    Layer(
        "layers.GlobalAveragePooling1D: masked",
        {},
        QUERIES,
        bools(B, 5),
        call=lambda layer, x, mask: layer(x, mask=ops.logical_or(mask, ops.arange(5) == 0)),
    ),
    *(
        case
        for name in ("AdaptiveMaxPooling{}D", "AdaptiveAveragePooling{}D")
        for case in in_ranks(name, {"output_size": 4}, {"output_size": (4, 3), **FIRST}, {"output_size": 2})
    ),
    Layer("layers.BatchNormalization", {}, IMAGES[2]),
    Layer("layers.BatchNormalization: training", {"momentum": 0.5}, IMAGES[2], training=True, sample=True),
    Layer(
        "layers.BatchNormalization: bare", {"axis": 1, "center": False, "scale": False}, KEYS, training=True
    ),
    Layer("layers.BatchNormalization: renorm", {"renorm": True}, KEYS, training=True, tolerance=2e-4),
    Layer(
        "layers.BatchNormalization: mixed", {"dtype": "mixed_float16"}, KEYS, training=True, tolerance=4e-3
    ),
    Layer(
        "layers.BatchNormalization: masked",
        {},
        QUERIES,
        bools(B, 5),
        call=lambda layer, x, mask: layer(x, mask=mask, training=True),
    ),
    Layer("layers.GroupNormalization", {"groups": 2}, IMAGES[2]),
    Layer("layers.GroupNormalization: planes", {"groups": 3, "axis": 1}, IMAGES[2]),
    Layer("layers.LayerNormalization", {}, QUERIES),
    Layer("layers.LayerNormalization: two axes", {"axis": (1, 3)}, IMAGES[2]),
    Layer("layers.RMSNormalization", {}, QUERIES),
    Layer("layers.UnitNormalization", {"axis": (1, 2)}, QUERIES),
    Layer(
        "layers.SpectralNormalization",
        lambda: layers.SpectralNormalization(layers.Dense(3)),
        KEYS,
        training=True,
    ),
    masked_attention("layers.Attention", {"use_scale": True}, use_causal_mask=True),
    masked_attention("layers.Attention: concat", {"score_mode": "concat"}, return_attention_scores=True),
    masked_attention("layers.AdditiveAttention", {}),
    masked_attention("layers.MultiHeadAttention", HEADS),
    masked_attention("layers.MultiHeadAttention: causal", HEADS, use_causal_mask=True),
    masked_attention(
        "layers.MultiHeadAttention: scores",
        {**HEADS, "value_dim": 3},
        return_attention_scores=True,
    ),
    Layer(
        "layers.MultiHeadAttention: over an image",
        {**HEADS, "use_bias": True},
        IMAGES[2],
        tolerance=1e-3,
        call=lambda layer, x: layer(x, x),
    ),
    masked_attention(
        "layers.GroupQueryAttention layers.GroupedQueryAttention",
        {"head_dim": 4, "num_query_heads": 4, "num_key_value_heads": 2, "use_bias": False},
    ),
]
