"""The ops that make shapes, move data and index it."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_cases import NEWEST, assert_same, code_of, compare, model_of, node, reference, sample, session_of

import assay
from assay.onnx.ops.table import table

LAST, FIRST = 2**63 - 1, -(2**63)


def ints(**vectors):
    return {name: np.array(numbers, np.int64) for name, numbers in vectors.items()}


SMALL = ints(zero=0, one=1, two=2, v0=[0], v1=[1], v2=[2], minus=[-1], last=[LAST], first=[FIRST])


def test_views_keep_their_sizes_symbolic():
    nodes = [
        node("Reshape", "x copy", "reshaped"),
        node("Flatten", "x", "flat", axis=-1),
        node("Flatten", "x", "row", axis=0),
        node("Transpose", "x", "reversed"),
        node("Unsqueeze", "x ends", "padded"),
        node("Squeeze", "padded", "squeezed"),
        node("Expand", "x wide", "expanded"),
        node("Tile", "x repeats", "tiled"),
        node("Slice", "x v1 last v1", "tail"),
        node("Slice", "x minus first v1 minus", "backwards"),
        node("Slice", "x far first v0 minus", "clamped"),
        node("Slice", "x v0 minus v1 v2", "strided"),
        node("Split", "x", "left right", axis=1, num_outputs=2),
        node("Concat", "x tail x", "joined", axis=-2),
        node("Trilu", "reversed one", "upper"),
        node("Trilu", "x", "lower", upper=0),
        node("EyeLike", "flat", "eye", k=-1, dtype=code_of(np.int32)),
        node("Size", "x", "size"),
        node("Shape", "x", "shape", start=-2),
        *(node("Pad", ["x", "pads", "", "v1"], mode, mode=mode) for mode in ("edge", "reflect", "wrap")),
        node("Pad", "x cuts fill", "filled"),
        node("CenterCropPad", "x window", "centred", axes=[0, 2]),
    ]
    weights = ints(
        copy=[0, -1, 2], ends=[0, -1], wide=[2, 1, 1, 1], repeats=[2, 1, 3], far=[-99], pads=[2, 1]
    )
    weights |= SMALL | ints(cuts=[1, -1, 0, 0, 2, -3], window=[9, 1]) | {"fill": np.float32(7)}
    feeds = [{"x": sample((a, b, 4))} for a, b in [(2, 5), (3, 6), (6, 9), (4, 4)]]
    assert compare(nodes, feeds, weights, rtol=0, atol=0).compiles == 2


def test_shape_arithmetic_needs_no_kernel_and_no_cut():
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "n"),
        node("Slice", "shape v0 v1", "batch"),
        node("Div", "n two", "half"),
        node("Sub", "n one", "end"),
        node("Gather", "x end", "column", axis=1),
        node("Unsqueeze", "half v0", "halves"),
        node("Concat", "batch halves minus", "wanted", axis=0),
        node("Equal", "wanted minus", "is_open"),
        node("Where", "is_open v2 wanted", "closed"),
        node("Reshape", "x closed", "pairs"),
        node("Range", "zero n one", "all"),
        node("Gather", "x all", "same", axis=1),
        node("Cast", "halves", "real", to=code_of(np.float32)),
        node("Mul", "real scale", "scaled"),
        node("Ceil", "scaled", "rounded"),
        node("Cast", "rounded", "length", to=code_of(np.int64)),
        node("Slice", "x v0 length v1", "start"),
    ]
    feeds = [{"x": sample(shape)} for shape in [(2, 6), (3, 8), (5, 14), (2, 30)]]
    compared = compare(nodes, feeds, SMALL | {"scale": np.float32(0.7)}, rtol=0, atol=0)
    assert compared.compiles == 2
    kernels = compared.session.explain(feeds[-1]).kernels
    assert len(kernels) <= len(compared.results)
    assert not {op for kernel in kernels for op in kernel.ops} & {"max", "min", "less", "where", "ceil"}


def test_operands_from_the_feed_turn_symbolic():
    nodes = [
        node("Reshape", "x shape", "reshaped"),
        node("ConstantOfShape", "shape", "filled", value=np.array([3], np.int32)),
        node("Slice", "x start end", "part"),
        node("Range", "low high step", "numbers"),
        node("Range", "step zero back", "down"),
    ]
    feeds = [
        {"x": sample(24), "low": np.float32(low)[...], "high": np.float32(high)[...]}
        | {"step": np.float32(0.5)[...]}
        | ints(shape=shape, start=[start], end=[-start])
        for shape, start, low, high in [
            ((2, 12), 2, 0, 3),
            ((3, 8), 3, 1, 5),
            ((6, 4), 7, -2, 0.2),
            ((4, 6), 5, 3, 1),
        ]
    ]
    assert compare(nodes, feeds, {"zero": np.float32(0), "back": np.float32(-0.125)}).compiles == 2


def test_the_forms_of_old_opsets():
    nodes = [
        node("Slice", "x", "part", starts=[1, -3], ends=[99, -1], axes=[0, 2]),
        node("Pad", "x", "padded", pads=[0, 1, 0, 0, 0, 2], value=1.5),
        node("Unsqueeze", "x", "more", axes=[0, 3]),
        node("Squeeze", "more", "fewer", axes=[3]),
        node("Split", "x", "a b", axis=2, split=[1, 3]),
        node("Split", "x", "c d", axis=2),
    ]
    compare(nodes, {"x": sample((2, 3, 4))}, opset=7)


def test_constants_in_each_form():
    sparse = onnx.helper.make_sparse_tensor(
        *map(onnx.numpy_helper.from_array, (sample(2), np.array([1, 4]))), [6]
    )
    forms = {"value_int": 3, "value_ints": [1, 2], "value_float": 0.5, "value_floats": [0.5, 2.0]}
    nodes = [
        node("Constant", [], name, **{name: x}) for name, x in (forms | {"sparse_value": sparse}).items()
    ]
    nodes += [node("Identity", each.output, f"{each.output[0]}_out") for each in nodes]
    dense = np.zeros(6, np.float32)
    dense[[1, 4]] = sample(2)
    expected = [np.array(3), np.array([1, 2]), np.float32(0.5), np.array([0.5, 2], np.float32), dense]
    assert_same(session_of(model_of(nodes, {})).run(None, {}), expected)


def indexing_feed(rows, columns):
    picks = np.argsort(sample((rows, columns)), 1)[:, :2] - columns * sample((rows, 2), bool)
    pairs = np.stack([np.arange(rows) - rows, picks[:, 0]], 1)
    return {
        **{"x": sample((rows, columns)), "new": sample((rows, 2), seed=1), "line": sample(rows, seed=2)},
        **{"picks": picks, "pairs": pairs, "same": np.zeros_like(picks), "lengths": picks[:, 0] % columns},
    }


def test_gathers_and_scatters():
    kinds = ("add", "mul", "max", "min")
    nodes = [
        node("Gather", "x picks", "taken", axis=-1),
        node("Gather", "x minus", "last_row"),
        node("GatherElements", "x picks", "elements", axis=1),
        node("GatherND", "x pairs", "points"),
        node("Unsqueeze", "picks minus", "nested"),
        node("GatherND", "x nested", "batched", batch_dims=1),
        node("ScatterElements", "x picks new", "written", axis=1),
        node("ScatterND", "x pairs line", "placed"),
        *(node("ScatterElements", "x same new", kind, axis=1, reduction=kind) for kind in kinds),
        node("ScatterND", "x pairs line", "summed", reduction="add"),
        node("OneHot", "picks four off_on", "hot", axis=1),
        node("ReverseSequence", "x lengths", "reversed", batch_axis=0, time_axis=1),
    ]
    weights = SMALL | {"four": np.float32(4), "off_on": np.array([-1, 2], np.float32)}
    assert (
        compare(nodes, [indexing_feed(*sizes) for sizes in [(3, 5), (4, 7), (9, 3)]], weights).compiles == 2
    )


def test_results_whose_size_the_data_decides():
    nodes = [
        node("NonZero", "x", "places"),
        node("Transpose", "places", "pairs"),
        node("GatherND", "x pairs", "found"),
        node("Compress", "x keep", "kept", axis=0),
        node("Unique", "x", "values firsts inverse counts", sorted=0),
    ]
    feeds = [
        {"x": sample((4, 3), np.int64, seed, 0, high), "keep": sample(4, bool, seed)}
        for seed, high in enumerate([4, 1, 9])
    ]
    assert compare(nodes, feeds).compiles == 1


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_a_cache_is_written_at_each_rows_own_place(mode):
    feeds = [
        {"cache": sample((2, 2, 6, 3)), "new": sample((2, 2, length, 3), seed=1), "at": np.array(at)}
        for length, at in [(2, [0, 4]), (3, [3, 1]), (4, [2, 0] if mode == "linear" else [5, 17])]
    ]
    nodes = [node("TensorScatter", "cache new at", "y", mode=mode)]
    assert compare(nodes, feeds, opset=24, oracle=reference).compiles == 2


def test_blocks_move_between_depth_and_space():
    nodes = [
        *(node("DepthToSpace", "x", mode, blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
        node("SpaceToDepth", "CRD", "back", blocksize=2),
        node("Col2Im", "columns image block", "folded", pads=[1, 0, 0, 1], strides=[1, 2], dilations=[2, 1]),
    ]
    feed = {"x": sample((2, 8, 3, 2)), "columns": sample((2, 8, 12))}
    compare(nodes, feed, ints(image=[5, 5], block=[2, 2]), ["DCR", "CRD", "back", "folded"])


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_scattered_mean_does_not_overflow(dtype):
    large = (np.iinfo if dtype is np.int64 else np.finfo)(dtype).max
    feed = {"x": np.array([large, -7, 5], dtype), "new": np.array([large, large, 2], dtype)}
    nodes = [node("ScatterElements", "x at new", "y", reduction="mean")]
    compare(nodes, feed, ints(at=[0, 0, 1]), opset=NEWEST, oracle=reference)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_narrow_types_move(dtype):
    nodes = [
        node("Transpose", "x", "turned"),
        node("Reshape", "turned minus", "flat"),
        node("Pad", "flat pads", "padded"),
        node("Shape", "x", "shape"),
        node("ConstantOfShape", "shape", "filled", value=np.array([3], dtype)),
    ]
    x = sample((2, 3), np.int8, low=-7, high=7).astype(np.float32).astype(dtype)
    results = session_of(model_of(nodes, {"x": x}, SMALL | ints(pads=[1, 0]), opset=NEWEST)).run(
        None, {"x": x}
    )
    expected = [np.concatenate([np.zeros(1, dtype), x.T.ravel()]), np.full((2, 3), 3, dtype)]
    assert [(y.dtype, y.shape, y.tobytes()) for y in results] == [
        (y.dtype, y.shape, y.tobytes()) for y in expected
    ]


@pytest.mark.parametrize(
    ("op", "inputs", "bad"),
    [
        ("Gather", "x at", 3),
        ("GatherElements", "x at", -4),
        ("GatherND", "x at", 2**40),
        ("ScatterElements", "x at new", 3),
        ("ScatterND", "x at x1", -4),
    ],
)
def test_an_index_out_of_range_names_the_node(op, inputs, bad):
    feed = {"x": sample((3, 1)), "at": np.array([[2]])}
    weights = {"new": sample((1, 1)), "x1": sample((1, 1))}
    nodes, wrong = [node(op, inputs, "culprit")], np.array([[bad]])
    session = compare(nodes, feed, weights).session
    constant = session_of(model_of(nodes, {"x": feed["x"]}, weights | {"at": wrong}))
    for run in (
        lambda: session.run(None, feed | {"at": wrong}),
        lambda: constant.run(None, {"x": feed["x"]}),
    ):
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds.*'culprit', '{op}'") as raised:
            run()
        assert isinstance(raised.value, assay.AssayError)


@pytest.mark.parametrize(
    ("op", "operand", "message"),
    [
        ("Reshape", [4, -1], "cannot reshape"),
        ("Reshape", [0, 0, 0], "copies axis 2"),
        ("Expand", [5], "broadcast"),
        ("Tile", [1, -1], "negative"),
        ("Squeeze", [0], "squeeze"),
        ("Pad", [1, 1], "2 pads for 2 axes"),
        ("Split", [1], "1 elements in all"),
    ],
)
def test_a_wrong_operand_names_the_node(op, operand, message):
    feed = {"x": sample((2, 3))} | ints(operand=operand)
    with pytest.raises(ValueError, match=f"{message}.*'culprit', '{op}'"):
        session_of(model_of([node(op, "x operand", "culprit")], feed)).run(None, feed)


def test_every_lowering_is_of_an_op_that_exists():
    standard = {op for domain, op in table() if not domain} - {"SimplifiedLayerNormalization"}
    assert standard <= {schema.name for schema in onnx.defs.get_all_schemas_with_history()}


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4))
def test_random_slices_and_pads_from_the_feed(seed):
    rng, mode = np.random.default_rng(seed), ["constant", "edge", "wrap", "reflect"][seed]
    feeds, bounds = [], [*range(-9, 10), FIRST, 2**40]
    for _ in range(40):
        pads = rng.integers(-(seed < 2), 3, 2)
        feeds.append(
            {"x": sample((rng.integers(3, 8), 2))}
            | ints(start=rng.choice(bounds, 1), end=rng.choice(bounds, 1), step=rng.choice([1, 2, -1, -3], 1))
            | ints(pads=pads)
        )
    nodes = [
        node("Slice", "x start end v0 step", "part"),
        node("Pad", ["x", "pads", "", "v0"], "y", mode=mode),
    ]
    compare(nodes, feeds, SMALL)
