"""Branches, loops, sequences, and the ops that ONNX defines by a function."""

import numpy as np
import pytest
from onnx import helper
from onnx_cases import assert_same, code_of, compare, model_of, node, sample, session_of

import assay
from assay.onnx.ops.table import table
from assay.onnx.reference import is_known
from assay.onnx.runner import steps_taken

NUMBERS = {
    "zero": np.array(0),
    "one": np.array(1),
    "v0": np.array([0]),
    "v1": np.array([1]),
    "yes": np.array(True),
}
FLOAT, INT, BOOL = map(code_of, (np.float32, np.int64, bool))


def graph(nodes, inputs, outputs):
    """`i` is a loop's turn, a name with `go` in it a condition, and any other a tensor of floats."""

    def typed(name):
        if name == "i" or "go" in name:
            return helper.make_tensor_value_info(name, INT if name == "i" else BOOL, [])
        if "list" in name:
            return helper.make_tensor_sequence_value_info(name, FLOAT, None)
        return helper.make_tensor_value_info(name, FLOAT, None)

    return helper.make_graph(nodes, "inner", *(list(map(typed, x.split())) for x in (inputs, outputs)))


def loop(inputs, outputs, nodes, state, results):
    if not any("go_on" in each.output for each in nodes):
        nodes = [*nodes, node("Identity", "go", "go_on")]
    return node("Loop", inputs, outputs, body=graph(nodes, f"i go {state}", f"go_on {results}"))


def choice(condition, output, yes, no):
    branches = (graph(nodes, "", nodes[-1].output[0]) for nodes in (yes, no))
    return node(
        "If", [condition], [output], **dict(zip(("then_branch", "else_branch"), branches, strict=True))
    )


def is_positive(name, output):
    return [
        node("ReduceSum", [name], [f"{output}_sum"], keepdims=0),
        node("Greater", [f"{output}_sum", "nought"], [output]),
    ]


def steps_of(compared, feed):
    with steps_taken() as steps:
        compared.session.run(None, feed)
    return len(steps)


WEIGHTS = NUMBERS | {"nought": np.float32(0), "w": sample((3, 3), seed=5) / 2}


def test_sizes_decide_a_branch_without_a_cut():
    nodes = [
        node("Size", "x", "size"),
        node("Greater", "size seven", "is_large"),
        choice("is_large", "y", [node("MatMul", "x w", "a")], [node("Concat", "x x", "b", axis=0)]),
    ]
    feeds = [{"x": sample((n, 3))} for n in (2, 4, 9, 2)]
    compared = compare(nodes, feeds, WEIGHTS | {"seven": np.array(7)}, ["y"])
    assert (compared.compiles, steps_of(compared, feeds[1])) == (2, 1)


def test_data_decides_a_branch_that_needs_a_cut():
    counted = [
        node("NonZero", "x", "at"),
        node("Shape", "at", "shape"),
        node("ConstantOfShape", "shape", "a"),
    ]
    nodes = [*is_positive("x", "test"), choice("test", "y", counted, [node("Gather", "x far", "b")])]
    feeds = [{"x": np.array(x, np.float32)} for x in ([1, 0, 2], [3, 3, 3])]
    session = compare(nodes, feeds, WEIGHTS | {"far": np.array([1, 5])}, ["y"]).session
    with pytest.raises(IndexError, match="'b', 'Gather'"):
        session.run(None, {"x": -feeds[0]["x"]})


def test_a_counted_loop_is_one_native_call():
    body = [
        node("Unsqueeze", "i v0", "start"),
        node("Add", "start v1", "end"),
        node("Slice", "x start end v0", "row"),
        node("Transpose", "w", "turned"),
        node("MatMul", "h turned", "mixed"),
        *is_positive("row", "test"),
        choice("test", "term", [node("MatMul", "row turned", "a")], [node("Neg", "row", "b")]),
        node("Add", "mixed term", "total"),
        node("Tanh", "total", "next"),
    ]
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "n"),
        loop(["n", "", "first"], "last totals", body, "h", "next total"),
        node("Transpose", "w", "again"),
        node("MatMul", "last again", "y"),
    ]
    feeds = [{"x": sample((n, 3)), "first": sample((1, 3))} for n in (40, 50, 3)]
    compared = compare(nodes, feeds, WEIGHTS, ["y", "totals"], atol=1e-5)
    assert (compared.compiles, steps_of(compared, feeds[0])) == (2, 1)


@pytest.mark.parametrize("most", ["", "most"])
def test_the_data_ends_a_loop(most):
    body = [node("Sub", "h step", "next"), *is_positive("next", "go_on"), node("Neg", "h", "seen")]
    nodes = [*is_positive("x", "starts"), loop([most, "starts", "x"], "last all", body, "h", "next seen")]
    feeds = [{"x": np.full(2, start, np.float32)} for start in (3.5, 90, 0.5)]
    compared = compare(nodes, feeds, WEIGHTS | {"step": np.float32(1), "most": np.array(50)})
    assert compared.compiles == 1
    never = {"x": np.full(2, -1, np.float32)}
    assert_same(compared.session.run(None, never), [never["x"], np.empty((0, 2), np.float32)])


def growing(count):
    body = [
        node("MatMul", "h w", "more"),
        node("Concat", "h x", "next", axis=0),
        node("Slice", "more v0 v1", "row"),
    ]
    return [loop([count, "yes", "x"], "last rows", body, "h", "next row")]


def test_a_short_loop_with_growing_state_is_written_out():
    assert compare(growing("n"), {"x": sample((2, 3))}, WEIGHTS | {"n": np.array(3)}).compiles == 1


def test_a_constant_optional_reaches_a_loop_that_python_drives():
    nodes = [
        node("Optional", "w", "maybe"),
        node("OptionalGetElement", "maybe", "start"),
        loop("n yes start", "y", [node("Concat", "h x", "next", axis=0)], "h", "next"),
    ]
    with pytest.warns(assay.AssayWarning, match="Loop as a host call"):
        compare(nodes, {"x": sample((2, 3))}, WEIGHTS | {"n": np.array(40)}, outputs=["y"], strict=False)


def test_python_drives_a_long_loop_with_growing_state():
    feeds = [{"x": sample((2, 3)), "n": np.array(n)} for n in (40, 70)]
    with pytest.warns(assay.AssayWarning, match="Loop as a host call.*its state changes"):
        compared = compare(growing("n"), feeds, WEIGHTS, strict=False)
    assert compared.compiles == 2
    assert [call.name for call in compared.session.explain(feeds[0]).host_calls] == ["Loop"]
    last, _ = compared.session.run(None, feeds[0] | {"n": np.array(0)})
    assert not np.shares_memory(last, feeds[0]["x"])
    with pytest.raises(RuntimeError, match="strict=True"):
        compare(growing("n"), feeds, WEIGHTS)


@pytest.mark.full
def test_a_growing_sequence_stops_recompiling():
    body = [node("Neg", "h", "next"), node("SequenceInsert", "list next", "longer_list")]
    nodes = [
        node("SequenceEmpty", [], "empty"),
        loop("n yes x empty", "last all", body, "h list", "next longer_list"),
        node("ConcatFromSequence", "all", "y", axis=0),
    ]
    with pytest.warns(assay.AssayWarning, match="Loop as a host call"):
        compared = compare(nodes, {"x": sample(2), "n": np.array(100)}, WEIGHTS, strict=False)
    assert compared.compiles <= 11  # eight lengths, then any length, and the nodes on each side of the loop


SCANNED = [node("Add", "h a", "partial"), node("Mul", "partial b", "next"), node("Neg", "next", "out")]


def test_a_scan_takes_any_axis_and_direction():
    attributes = {"scan_input_axes": [1, -2], "scan_input_directions": [0, 1], "scan_output_axes": [-1]}
    body = graph(SCANNED, "h a b", "next out")
    nodes = [
        node(
            "Scan", "s x z", "last y", body=body, num_scan_inputs=2, scan_output_directions=[1], **attributes
        )
    ]
    feeds = [{"s": sample(3), "x": sample((3, n)), "z": sample((n, 3), seed=1)} for n in (4, 6, 11)]
    assert compare(nodes, feeds).compiles == 2


@pytest.mark.parametrize("lengths", ["", "lengths"])
def test_the_first_scan_had_a_batch(lengths):
    body = graph(SCANNED, "h a b", "next out")
    nodes = [
        node("Scan", [lengths, "s", "x", "x"], "last y", body=body, num_scan_inputs=2, directions=[0, 1])
    ]
    feed = {"s": sample((2, 3)), "x": sample((2, 4, 3))}
    if not lengths:
        return compare(nodes, feed, opset=8) and None
    with pytest.warns(assay.AssayWarning, match="Scan as a host call"):
        compare(nodes, feed | {"lengths": np.array([4, 2])}, opset=8, strict=False)


def test_sequences_and_optionals_need_no_step():
    nodes = [
        node("SplitToSequence", "x", "rows", keepdims=0),
        node("SequenceErase", "rows one", "fewer"),
        node("SequenceAt", "rows minus", "final"),
        node("SequenceInsert", "fewer final minus", "more"),
        node("SequenceMap", "more final", "mapped", body=graph([node("Mul", "a b", "c")], "a b", "c")),
        node("Optional", "mapped", "maybe"),
        node("OptionalHasElement", "maybe", "has"),
        node("OptionalGetElement", "maybe", "got"),
        node("ConcatFromSequence", "got", "y", axis=-1, new_axis=1),
        node("SequenceLength", "fewer", "count"),
        node("SplitToSequence", "x two", "parts", axis=1),
    ]
    feeds = [{"x": sample((4, 5))}]
    compared = compare(nodes, feeds, NUMBERS | {"minus": np.array(-1), "two": np.array(2)})
    assert steps_of(compared, feeds[0]) == 1


def test_a_decoder_under_a_branch_generates_with_two_programs():
    def attention(prefix, keys):
        return [
            node("Transpose", [keys], [f"{prefix}turned"]),
            node("MatMul", ["x", f"{prefix}turned"], [f"{prefix}scores"]),
            node("Shape", [keys], [f"{prefix}shape"]),
            node("Gather", [f"{prefix}shape", "zero"], [f"{prefix}total"]),
            node("Range", ["zero", f"{prefix}total", "one"], [f"{prefix}places"]),
            node("Gather", ["bias", f"{prefix}places"], [f"{prefix}biases"]),
            node("Add", [f"{prefix}scores", f"{prefix}biases"], [f"{prefix}biased"]),
            node("Softmax", [f"{prefix}biased"], [f"{prefix}shares"]),
            node("MatMul", [f"{prefix}shares", keys], [f"{prefix}y"]),
        ]

    later = [node("MatMul", "x w", "new"), node("Concat", "past new", "all", axis=0), *attention("a", "all")]
    first = [node("MatMul", "x w", "keys"), *attention("b", "keys")]
    nodes = [
        node(
            "If",
            "cached",
            "y present",
            then_branch=graph(later, "", "ay all"),
            else_branch=graph(first, "", "by keys"),
        )
    ]
    feeds = [{"x": sample((4, 3)), "past": sample((0, 3)), "cached": np.array([False])}]
    feeds += [
        {"x": sample((1, 3), seed=n), "past": sample((n, 3)), "cached": np.array([True])}
        for n in range(4, 20)
    ]
    compared = compare(nodes, feeds, WEIGHTS | {"bias": sample(20)})
    assert (compared.compiles, steps_of(compared, feeds[-1])) == (2, 1)


@pytest.fixture
def without(monkeypatch):
    return lambda *ops: [monkeypatch.delitem(table(), ("", op), raising=False) for op in ops]


def test_a_function_body_stands_in_for_a_lowering(without):
    without("Selu", "LeakyRelu", "Gelu", "Clip", "LayerNormalization")
    nodes = [
        node("Selu", "x", "a", gamma=2.0),
        node("LeakyRelu", "x", "b"),
        node("Gelu", "x", "c", approximate="tanh"),
        node("Clip", ["x", "", "nought"], "d"),
        node("LayerNormalization", "x scale", ["e", "", "inverse"], epsilon=0.1),
    ]
    feeds = [{"x": sample((n, 3))} for n in (2, 5, 4)]
    assert compare(nodes, feeds, WEIGHTS | {"scale": sample(3)}, atol=1e-5).compiles == 2


def test_a_function_body_may_need_steps_of_its_own(without, monkeypatch):
    """`Range`'s counts its turns in floats, which is followed only for small vectors from the feed."""
    without("CenterCropPad")
    monkeypatch.setattr("assay.onnx.trace._MOST_PATTERNS", 0)
    feeds = [{"x": sample((4, 5)), "shape": np.array(shape)} for shape in ([2, 8], [3, 7])]
    compared = compare([node("CenterCropPad", "x shape", "y")], feeds)
    assert steps_of(compared, feeds[0]) > 1


def test_a_host_calls_results_are_the_callers_own():
    text = np.array(["a", "b"], object)
    nodes = [node("Identity", "x", "y"), node("Reshape", "x shape", "z"), node("Reshape", "fixed shape", "f")]
    with pytest.warns(assay.AssayWarning, match="strings"):
        session = session_of(model_of(nodes, {"x": text}, {"shape": [2, 1], "fixed": text}), strict=False)
        for result in session.run(None, {"x": text}):
            result[...] = "changed"
    assert [x.ravel().tolist() for x in session.run(None, {"x": text})] == [["a", "b"]] * 3


def test_which_ops_are_known():
    known = [("", "Add", 7), ("", "AffineGrid", 20), ("", "TfIdfVectorizer", 9), ("ai.onnx.ml", "Scaler", 1)]
    unknown = [("", "Unheard", 20), ("", "StringSplit", 13), ("ai.onnx.ml", "Unheard", 1), ("mine", "Add", 1)]
    assert [is_known(*op) for op in known + unknown] == [True] * 4 + [False] * 4
