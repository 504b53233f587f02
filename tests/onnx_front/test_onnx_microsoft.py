"""The ops of ONNX Runtime's own domain, against ONNX Runtime."""

import functools

import numpy as np
import onnx
import pytest
from onnx_cases import assert_same, compare, runtime, sample, session_of
from onnx_layers import MICROSOFT, agree, form, model_with, some_then_all, weight

import assay

fused = functools.partial(form, domain=MICROSOFT)
WIDTH, HEADS, SIZE = 32, 2, 16


def feed(batch, length, past):
    total = length + past
    shapes = dict.fromkeys(["x", "y", "z"], (batch, length, WIDTH)) | {"other": (batch, total, WIDTH)}
    shapes |= dict.fromkeys(["pk", "pv"], (batch, HEADS, past, SIZE)) | {
        "past": (2, batch, HEADS, past, SIZE)
    }
    shapes |= {"bias": (1, HEADS, length, length), "long_bias": (batch, 1, length, total)}
    shapes |= {"rows": (length, WIDTH), "image": (batch, 3, length, 5)}
    ends, starts = np.arange(batch) + length - batch + 1, np.arange(batch)
    integers = {
        "ends": ends,
        "ends_and_starts": np.concatenate([ends, starts]),
        "packed_ends": np.concatenate([ends, np.zeros(2 * batch + 2)]),
        "mask": np.arange(length) < ends[:, None],
        "left_mask": np.arange(total) >= starts[:, None] * past,
        "full_mask": sample((batch, length, length), bool) | np.eye(length, dtype=bool),
        "dummy_mask": np.zeros((batch, 1)),
        "ids": sample((batch, length), np.int32, low=0, high=20),
    }
    return {
        **{name: sample(shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())},
        **{name: x.astype(np.int32) for name, x in integers.items()},
        "positions": integers["ids"].astype(np.int64),
    }


FEEDS = [feed(2, 9, 3), feed(3, 12, 7), feed(4, 10, 5)]
PROJECTION, BIAS = weight(WIDTH, 3 * WIDTH, scale=0.2), weight(3 * WIDTH)
COS, SIN = weight(40, SIZE // 2), weight(40, SIZE // 2, seed=2)


def attention(*rest, **attributes):
    return fused("Attention", "x", PROJECTION, BIAS, *rest, num_heads=HEADS, **attributes)


def multi_head(*operands, **attributes):
    return fused("MultiHeadAttention", "x", *operands, num_heads=HEADS, **attributes)


ATTENTIONS = [
    attention("ends"),
    attention(),
    attention("ends_and_starts", scale=0.1),
    attention("packed_ends"),
    attention("mask", None, "bias", mask_filter_value=-2.0),
    attention("full_mask", unidirectional=1),
    attention(None, "past", outputs=2, unidirectional=1),
    attention("left_mask", "past", outputs=2, unidirectional=1, mask_filter_value=-3.0),
    fused("Attention", "x", weight(WIDTH, 40), weight(40), num_heads=HEADS, qkv_hidden_sizes=[8, 8, 24]),
    multi_head("y", "z", BIAS, "mask", "bias"),
    multi_head("y", "z", None, "ends", scale=0.3),
    multi_head("y", "z", None, "full_mask", mask_filter_value=-1.0),
    multi_head(
        "y", "z", BIAS, "left_mask", None, "pk", "pv", outputs=3, unidirectional=1, mask_filter_value=-3.0
    ),
    multi_head("y", "z", None, None, "long_bias", "pk", "pv", outputs=3),
    multi_head("other", "other", outputs=3),
    multi_head("other", "other", None, "left_mask"),
    multi_head("pk", "pv", BIAS),
    multi_head("y", "z", unidirectional=1),
    multi_head("other", "other", unidirectional=1),
    attention("dummy_mask"),
]
ROWS = [weight(WIDTH, seed=seed) for seed in (2, 3, 4)]
TABLES = [weight(20, WIDTH, seed=seed) for seed in (5, 6, 7)]
OTHERS = [
    fused("SkipLayerNormalization", "x", "y", *ROWS, outputs=[1, 0, 0, 1]),
    fused("SkipLayerNormalization", "x", "rows", ROWS[0], epsilon=0.1),
    fused("SkipSimplifiedLayerNormalization", "x", "y", *ROWS[:2], outputs=[1, 0, 0, 1]),
    form("SimplifiedLayerNormalization", "x", ROWS[0], outputs=2, epsilon=0.1),
    fused("EmbedLayerNormalization", "ids", "mask", *TABLES, *ROWS[:2], "mask", outputs=3),
    fused("EmbedLayerNormalization", "ids", None, *TABLES[:2], None, *ROWS[:2], None, "ids", outputs=2),
    fused("Gelu", "x"),
    fused("BiasGelu", "x", ROWS[0]),
    fused("FastGelu", "x", ROWS[0]),
    fused("QuickGelu", "x"),
    fused("FusedMatMul", "x", "y", transB=1, alpha=0.3),
    fused("FusedMatMul", "x", "y", transA=1),
    fused("FusedMatMul", "x", "y", transB=1, transBatchA=1, transBatchB=1),
    fused("FusedGemm", "rows", PROJECTION, BIAS, activation="LeakyRelu", activation_alpha=0.2),
    fused(
        "FusedGemm",
        "rows",
        TABLES[0],
        transB=1,
        activation="HardSigmoid",
        activation_alpha=0.3,
        activation_beta=0.4,
    ),
    fused(
        "FusedConv", "image", weight(4, 3, 3, 3), weight(4), activation="Clip", activation_params=[-0.5, 1.0]
    ),
    fused("FusedConv", "image", weight(3, 3, 3, 3), weight(3), "image", activation="Relu", pads=[1] * 4),
    fused("RotaryEmbedding", "x", "positions", COS, SIN),
    fused("RotaryEmbedding", "pk", np.array([4]), COS, SIN, interleaved=1),
    fused(
        "RotaryEmbedding", "x", "positions", COS[:, :4], SIN[:, :4], num_heads=HEADS, rotary_embedding_dim=8
    ),
]


@some_then_all("forms", ATTENTIONS, 12)
def test_attention(forms):
    assert agree(forms, FEEDS).compiles == 2


@some_then_all("forms", OTHERS, 4)
def test_other_ops(forms):
    assert agree(forms, FEEDS).compiles == 2


def answers(forms, given, oracle):
    return oracle(model_with(forms, given)).run(None, given)


@pytest.mark.full
def test_forms_that_onnx_runtime_runs_only_on_a_gpu():
    """Each is compared with other nodes that mean the same."""
    given = feed(2, 9, 3)
    big_mask = sample((2, 1, 20, 20), bool).astype(np.int32) | np.eye(20, dtype=np.int32)
    packed = np.stack([given[name].reshape(2, 9, HEADS, SIZE) for name in "xyz"], 3)
    buffer = np.concatenate([given["past"], np.zeros((2, 2, HEADS, 9, SIZE), np.float32)], 3)
    given |= {"big_mask": big_mask, "part": big_mask[:, 0, 3:12, :12].copy(), "buffer": buffer}
    given |= {"qkv": packed, "kv": packed[:, :, :, 1:].copy()}
    angles = np.arange(20)[:, None] * 10000 ** -np.linspace(0, 1, SIZE // 2, endpoint=False)
    tables = [function(angles).astype(np.float32) for function in (np.cos, np.sin)]
    q, k, v = (
        form("Add", form("MatMul", "x", w), b)
        for w, b in zip(np.split(PROJECTION, 3, 1), np.split(BIAS, 3), strict=True)
    )
    turned = [fused("RotaryEmbedding", item, np.array([0]), *tables) for item in (q, k)]
    shared = attention(None, "buffer", None, np.array([3], np.int32), outputs=2, past_present_share_buffer=1)
    ours, theirs = zip(
        (attention("big_mask", "past", outputs=2), attention("part", "past", outputs=2)),
        (shared, attention(None, "past", outputs=2)),
        (attention(do_rotary=1), fused("MultiHeadAttention", *turned, v, num_heads=HEADS)),
        (fused("MultiHeadAttention", "qkv", num_heads=HEADS), multi_head("y", "z")),
        (multi_head("kv"), multi_head("y", "z")),
        strict=True,
    )
    assert_same(answers(ours, given, session_of), answers(theirs, given, runtime), 1e-4, 1e-5)


def step(lengths, queries, room, dtype=np.float32):
    """For sequences that have these lengths afterwards. The cache has `room` rows before."""
    batch, total = len(lengths), max(*lengths, queries)
    shapes = {
        "q": (batch, queries, 4 * SIZE),
        "qkv": (batch, queries, 8 * SIZE),
        "bias": (batch, 4, queries, total),
    }
    shapes |= dict.fromkeys("kv", (batch, queries, WIDTH)) | dict.fromkeys(
        ["pk", "pv"], (batch, HEADS, room, SIZE)
    )
    return {
        **{name: sample(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())},
        "last": np.array(lengths, np.int32) - 1,
        "total": np.array(total, np.int32),
        "positions": sample((batch, queries), np.int64, low=0, high=20),
    }


def grouped(*rest, heads=("q", "k", "v"), outputs=3, **attributes):
    operands = *heads, "pk", "pv", "last", "total", *rest
    return fused(
        "GroupQueryAttention", *operands, outputs=outputs, num_heads=4, kv_num_heads=HEADS, **attributes
    )


GROUPED = [
    grouped(COS, SIN, do_rotary=1, local_window_size=3),
    grouped(scale=0.4, softcap=1.5),
    grouped(COS, SIN, heads=("qkv", None, None), do_rotary=1, rotary_interleaved=1),
    grouped(COS, SIN, "positions", "bias", do_rotary=1),
    grouped(smooth_softmax=1),
    grouped(None, None, None, None, weight(4)),
    grouped(causal=0),
    *(grouped(None, None, None, "bias", outputs=4, qk_output=n, softcap=2.0) for n in (1, 2)),
]


def test_group_query_attention_generates_without_compiling_for_each_token():
    assert agree(GROUPED[:1], [step([9], 9, 0), *(step([n], 1, n - 1) for n in range(10, 16))]).compiles <= 3


@pytest.mark.full
@pytest.mark.parametrize(
    "given",
    [
        step([9, 9], 9, 0),
        step([9, 9], 9, 16),
        step([10, 7], 1, 9),
        step([5, 11], 1, 16),
        step([14], 9, 5),
        step([14], 9, 20),
    ],
    ids=["prompt", "prompt-buffer", "token", "token-buffer", "more", "more-buffer"],
)
def test_group_query_attention(given):
    agree(GROUPED, given)


@pytest.mark.full
def test_group_query_attention_on_a_padded_prompt():
    agree(GROUPED[:3], step([9, 4], 9, 0))


@pytest.mark.full
def test_group_query_attention_on_padded_chunks():
    given = {**step([12, 5], 9, 20), "counts": np.array([4, 2], np.int32)}
    forms = [grouped(COS, SIN, *[None] * 7, "counts", do_rotary=1)]
    ours, theirs = (answers(forms, given, oracle) for oracle in (session_of, runtime))
    for item, (length, count) in enumerate([(12, 4), (5, 2)]):  # the other rows are unspecified
        assert_same(ours[0][item, :count], theirs[0][item, :count], 1e-4, 1e-5)
        assert_same([x[item, :, :length] for x in ours[1:]], [x[item, :, :length] for x in theirs[1:]])


@pytest.mark.full
def test_float16():
    tables = (table.astype(np.float16) for table in (COS, SIN))
    rows = (row.astype(np.float16) for row in ROWS)
    forms = [
        grouped(*tables, do_rotary=1),
        fused("SkipLayerNormalization", "k", "v", *rows),
        fused("FastGelu", "q"),
    ]
    agree(forms, step([14], 9, 5, np.float16), rtol=4e-3, atol=4e-3)


def test_data_out_of_range_is_an_error():
    given = step([9], 9, 0)
    with pytest.raises(ValueError, match="lengths don't fit"):
        answers([grouped()], {**given, "last": np.array([9], np.int32)}, session_of)
    with pytest.raises(ValueError, match="position_ids lies outside"):
        answers(
            [fused("RotaryEmbedding", "k", "positions", COS, SIN)],
            {**given, "positions": given["positions"] - 20},
            session_of,
        )


@pytest.mark.filterwarnings("ignore::assay.AssayWarning")
@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (grouped(k_quant_type="PER_TENSOR"), "quantised cache"),
        (grouped(an_attribute_of_tomorrow=1), "an_attribute_of_tomorrow"),
        (fused("FusedGemm", COS.T.copy(), SIN, activation="Mish"), "activation 'Mish'"),
    ],
)
def test_a_form_without_a_lowering_is_refused(wrong, problem):
    with pytest.raises(assay.AssayError, match=problem):
        answers([wrong], step([9], 9, 0), functools.partial(session_of, strict=False))


@pytest.mark.full
@pytest.mark.parametrize("way", ["transformers", "extended"])
def test_optimised_minilm(way, tmp_path):
    import onnxruntime
    from onnxruntime.transformers import optimizer

    from benchmarks.model_files import MODELS

    model, path = MODELS["xenova_minilm"], tmp_path / "optimised.onnx"
    if way == "transformers":
        optimizer.optimize_model(str(model.path()), "bert", 12, 384, opt_level=0).save_model_to_file(
            str(path)
        )
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(model.path(), options, providers=["CPUExecutionProvider"])
    assert any(each.domain == MICROSOFT for each in onnx.load(path).graph.node)
    feeds = [model.feed(2, tokens) for tokens in (16, 37, 50)]
    for given in feeds:
        given["attention_mask"][1, -5:] = 0
    assert compare(path.read_bytes(), feeds, rtol=1e-3, atol=1e-4).compiles == 2
