import gzip
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import compare, model_of, node, sample, session_of

import assay
from assay.onnx import InferenceSession

X, W = sample((2, 300)), sample(300, seed=1)
FEED = {"x": X}
GOOD = model_of([node("Add", "x w", "a"), node("Relu", "a", "y")], FEED, {"w": W})


def refused(model, words, kind=ValueError):
    with pytest.raises(kind, match=words) as caught:
        InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    assert isinstance(caught.value, assay.AssayError)
    return str(caught.value)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (GOOD[:700], r"is truncated: it has 700 bytes, and its graph alone needs 1,2\d\d"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 90\n",
            "Git LFS pointer.*git lfs pull",
        ),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (b"PK\x03\x04\x00\x00", "a zip archive"),
        (gzip.compress(GOOD), "gzip"),
        (b"\x14\x00\x00\x00ORTM", r"\.ort format"),
        (b"a shopping list\n", "no ONNX model"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_model_is_named(tmp_path, data, words):
    (path := tmp_path / "m.onnx").write_bytes(data)
    refused(path, f"m.onnx.*{words}")


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    refused(tmp_path / "absent.onnx", "absent.onnx", FileNotFoundError)
    refused(tmp_path, "folder", OSError)


def test_every_truncation_is_called_one():
    for length in range(1, len(GOOD)):
        refused(GOOD[:length], "truncated")


def test_a_damaged_byte_gives_a_clear_error_or_a_session():
    inner = helper.make_graph([node("Neg", "x", "n")], "g", [], [helper.make_empty_tensor_value_info("n")])
    nodes = [
        node("Constant", [], "c", value=np.array(True)),
        node("If", "c", "a", then_branch=inner, else_branch=inner),
        node("LeakyRelu", "a", "b", alpha=0.5),
        node("Twice", "b", "d", "local"),
        node("Add", "d w", "y"),
    ]
    model = with_functions(nodes, [function("Twice", [node("Add", "in in", "out")])], {"w": W[:1]})
    rng, outcomes = np.random.default_rng(0), set()
    for place in range(len(model)):
        for byte in (model[place] ^ 1, 0xFF, rng.integers(128)):
            try:
                InferenceSession(model[:place] + bytes([byte]) + model[place + 1 :])
                outcomes.add("loaded")
            except assay.AssayError:
                outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}


def test_a_cycle_is_shown():
    nodes = [
        node("Add", "x c", "a", name="first"),
        node("Relu", "a", "b"),
        node("Neg", "b", "c", name="last"),
    ]
    message = refused(model_of(nodes, FEED, outputs=["c"]), "has a cycle")
    assert all(name in message for name in ("'first'", "'b'", "'last'"))
    refused(model_of([node("Add", "x y", "y")], FEED, outputs=["y"]), "has a cycle")


def test_nodes_may_come_in_any_order():
    compare([node("Relu", "b", "y"), node("Add", "a a", "b"), node("Neg", "x", "a")], FEED)


def test_a_malformed_graph_is_refused():
    refused(
        model_of([node("Add", "x z", "y", name="adder")], FEED), "'adder'.*reads 'z', but nothing defines"
    )
    refused(model_of([node("Neg", "x", "y")], FEED, outputs=["z"]), "the output 'z', but nothing defines")
    refused(model_of([node("Neg", "x", "y"), node("Abs", "x", "y")], FEED), "defines 'y' twice")
    refused(model_of([node("Add", "x", "y")], FEED), "malformed.*input size 1")
    refused(model_of([node("Relu", "x", "y", slope=2)], FEED), "malformed.*slope")
    for change, words in [
        ({"dims": [10**6, 10**6]}, "damaged tensor 'w'.*doesn't fit"),
        ({"dims": [-3]}, "impossible shape"),
        ({"data_type": 999}, "unknown data type 999"),
    ]:
        model = onnx.load_from_string(GOOD)
        model.graph.initializer[0].MergeFrom(TensorProto(**change))
        refused(model, words)


def test_opsets_out_of_range_are_refused():
    model = onnx.load_from_string(GOOD)
    for version, words in ((6, "oldest that runs is 7"), (1000, "upgrade onnx")):
        model.opset_import[0].version = version
        refused(model, words, NotImplementedError)


def test_all_unknown_ops_are_listed_with_their_nodes():
    inner = helper.make_graph(
        [node("Hidden", "x", "n", name="deep")], "g", [], [onnx.ValueInfoProto(name="n")]
    )
    nodes = [
        node("Mystery", "x", "a", "org.example", name="one"),
        node("Mystery", "a", "b", "org.example", name="two"),
        node("Gelu", "b", "c", name="early"),
        node("If", "c", "y", then_branch=inner, else_branch=inner),
    ]
    message = refused(model_of(nodes, FEED, opset=13), "unknown ops", NotImplementedError)
    assert "'org.example.Mystery' of opset 1: nodes 'one', 'two'" in message
    assert "'Hidden' of opset 13: nodes 'deep'" in message


def function(name, nodes, opset=21, **more):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["in"], ["out"], nodes, opsets, **more)


def with_functions(nodes, functions, weights=None):
    model = onnx.load_from_string(model_of(nodes, FEED, weights, ["y"]))
    model.functions.extend(functions)
    return model.SerializeToString()


def test_functions_nest_and_take_attributes():
    leaky = node("LeakyRelu", "in", "w")  # a name that the graph has too
    leaky.attribute.append(onnx.AttributeProto(name="alpha", ref_attr_name="slope", type="FLOAT"))
    functions = [
        function("Outer", [node("Inner", "in", "t", "local", slope=0.25), node("Abs", "t", "out")], opset=20),
        function(
            "Inner", [leaky, node("Neg", "w", "out")], attribute_protos=[helper.make_attribute("slope", 3.0)]
        ),
    ]
    nodes = [node("Outer", "x", "a", "local"), node("Inner", "x", "b", "local"), node("Sum", "a b w", "y")]
    (result,) = session_of(with_functions(nodes, functions, {"w": W})).run(None, FEED)
    assert_array_equal(result, abs(np.where(X < 0, X / 4, X)) - np.where(X < 0, X * 3, X) + W)


def test_functions_that_never_end_are_refused():
    call = [node("F0", "x", "y", "local")]
    refused(with_functions(call, [function("F0", [node("F0", "in", "out", "local")])]), "cycle of functions")
    doubling = [
        function(f"F{n}", [node(f"F{n + 1}", "in", "t", "local"), node(f"F{n + 1}", "t", "out", "local")])
        for n in range(60)
    ]
    refused(with_functions(call, doubling), "expand to over")
    refused(
        with_functions(call, [function("F0", [node("Softmax", "in", "out")], opset=11)]),
        "Softmax of opset 11",
    )


def test_a_sparse_initializer_is_made_dense():
    model = onnx.load_from_string(GOOD)
    values, places = numpy_helper.from_array(W[:2], "w"), numpy_helper.from_array(np.array([3, 7]))
    del model.graph.initializer[:]
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [300]))
    compare(model.SerializeToString(), FEED)
    model.graph.sparse_initializer[0].dims[0] = 10**15
    refused(model, "would take 4,000,000,000,000,000 bytes", MemoryError)


@pytest.fixture
def external(tmp_path):
    nodes = [node("Constant", [], "c", value=2 * W), node("Sum", "x w c", "y")]
    model = onnx.load_from_string(model_of(nodes, FEED, {"w": W}))
    options = {"location": "m.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **options)
    return tmp_path / "m.onnx"


def test_external_data_is_read(external):
    assert external.stat().st_size < W.nbytes
    assert_array_equal(session_of(external).run(None, FEED)[0], X + W + 2 * W)
    refused(external.read_bytes(), "'m.data'; give the model by its path")


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("offset", "9999", "'m.data', which is truncated"),
        ("offset", "-4", "no sizes"),
        ("length", "8", r"in 8 bytes, but its shape \[300\] takes 1,200"),
        ("location", "", "no usable location"),
        ("location", "absent.data", "absent.data"),
        ("location", "../m.data", "outside"),
    ],
)
def test_external_data_that_does_not_fit_is_refused(external, key, value, words):
    model = onnx.load(external, load_external_data=False)
    next(x for x in model.graph.initializer[0].external_data if x.key == key).value = value
    external.write_bytes(model.SerializeToString())
    refused(external, words, Exception)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "assay.onnx.reading", raising=False)
    refused(GOOD, "extra `onnx`", ImportError)
