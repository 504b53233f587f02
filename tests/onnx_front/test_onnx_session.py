import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import model_of, node, runtime, sample, session_of
from warning_records import warned

import assay
import assay.onnx
from assay.runtime.shared import runtime as shared_runtime

X, IDS, W = sample((2, 3)), np.array([4, 5]), sample(3, seed=1)
FEED = {"x": X, "ids": IDS}


def two_outputs():
    graph = helper.make_graph(
        [node("Add", "x w", "sum"), node("Neg", "ids", "negated")],
        "the graph",
        [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3]),
            helper.make_tensor_value_info("ids", TensorProto.INT64, [None]),
            helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]),
        ],
        [
            helper.make_tensor_value_info("sum", TensorProto.FLOAT, ["batch", 3]),
            helper.make_tensor_value_info("negated", TensorProto.INT64, [None]),
        ],
        [numpy_helper.from_array(W, "w")],
        "of the graph",
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org", "of all", 7
    helper.set_model_props(model, {"labels": "cat, dog"})
    return model.SerializeToString()


@pytest.fixture(scope="module")
def session():
    return session_of(two_outputs())


def test_it_describes_a_model_as_onnx_runtime_does(session):
    theirs = runtime(two_outputs())
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        ours, expected = (
            [(x.name, x.type, x.shape) for x in getattr(s, method)()] for s in (session, theirs)
        )
        assert ours == expected != []
    for name, value in vars(session.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert session.get_providers() == theirs.get_providers() == assay.onnx.get_available_providers()
    session.get_inputs()[0].shape[0] = 1  # as users do, to make a feed
    assert session.get_inputs()[0].shape == ["batch", 3]


def test_outputs_come_in_the_order_asked_for(session):
    total, negated = session.run(None, FEED)
    assert_array_equal(total, X + W)
    assert_array_equal(negated, -IDS)
    compiles = assay.stats()["compiles"]
    assert [x.dtype for x in session.run(["negated", "sum"], FEED)] == [np.int64, np.float32]
    assert len(session.run([], FEED)) == 2
    assert assay.stats()["compiles"] == compiles
    assert_array_equal(session.run(["negated"], FEED), [-IDS])


def test_an_initializer_that_is_an_input_can_be_fed(session):
    assert_array_equal(session.run(None, {**FEED, "w": 2 * W})[0], X + 2 * W)
    assert_array_equal(session.run(None, FEED)[0], X + W)


def test_a_feed_may_have_any_layout_or_be_a_list(session):
    unaligned = np.ndarray(X.shape, X.dtype, bytearray(X.nbytes + 1), 1)
    unaligned[:] = X
    for x in (np.asfortranarray(X), X.astype(">f4"), unaligned, np.repeat(X, 2, 1)[:, ::2], X.tolist()):
        assert_array_equal(session.run(None, {"x": x, "ids": [4, 5]})[0], X + W)


@pytest.mark.parametrize(
    ("names", "feed", "kind", "words"),
    [
        (None, {"x": X}, ValueError, r"lacks the input 'ids' \(int64, \[\?\]\)"),
        (None, {**FEED, "idz": IDS}, ValueError, "no input 'idz'; did you mean 'ids'"),
        (
            None,
            {**FEED, "x": X.astype(float)},
            TypeError,
            "input 'x': expected the dtype float32, but got float64",
        ),
        (
            None,
            {**FEED, "x": X.T},
            ValueError,
            r"input 'x': expected the shape \[batch, 3\], but got \[3, 2\]",
        ),
        (None, {**FEED, "x": X[0]}, ValueError, r"expected the shape \[batch, 3\], but got \[3\]"),
        (None, {**FEED, "x": None}, TypeError, "input 'x': expected an array of float32, but got None"),
        (None, {**FEED, "ids": [1.5]}, ValueError, "input 'ids': expected an array of int64.*don't fit"),
        (None, {**FEED, "ids": [[1], [2, 3]]}, ValueError, "input 'ids': expected an array of int64"),
        (None, [X, IDS], TypeError, "must be a dict"),
        (["total"], FEED, ValueError, "no output 'total'; its outputs are 'sum', 'negated'"),
        ("sum", FEED, TypeError, "a list of names, not a str"),
    ],
)
def test_a_wrong_feed_is_named(session, names, feed, kind, words):
    with pytest.raises(kind, match=words) as caught:
        session.run(names, feed)
    assert isinstance(caught.value, assay.AssayError)


def test_sizes_that_clash_name_the_node():
    feeds = [{"a": sample(n), "b": sample(n)} for n in (2, 3)]
    session = session_of(model_of([node("Add", "a b", "c", name="adder")], feeds))
    with pytest.raises(ValueError, match=r"\(2,\) \(3,\).*adder") as caught:
        session.run(None, {"a": sample(2), "b": sample(3)})
    assert isinstance(caught.value, assay.AssayError)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_every_plain_option_of_onnx_runtime_is_there(kind):
    ours, theirs = getattr(assay.onnx, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        if name[0] != "_" and not callable(default := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(default, "value", default)
    with pytest.raises(AttributeError):
        ours.log_severity = 3


def test_options_are_accepted_or_refused_clearly(session):
    options = assay.onnx.SessionOptions()
    options.graph_optimization_level = assay.onnx.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with warnings.catch_warnings(action="error"):
        for given in (options, onnxruntime.SessionOptions()):
            assert assay.onnx.InferenceSession(two_outputs(), given, providers).get_session_options() is given
    with pytest.warns(assay.AssayWarning, match="runs on the CPU.*CUDAExecutionProvider"):
        assay.onnx.InferenceSession(two_outputs(), providers=providers[:1])
    with pytest.raises(NotImplementedError, match="add_initializer"):
        options.add_initializer("w", W)
    with pytest.raises(RuntimeError, match="terminate"):
        session.run(None, FEED, assay.onnx.RunOptions(terminate=True))
    for arguments, words in [
        ({"sess_options": ["CPUExecutionProvider"]}, "must be a SessionOptions"),
        ({"sess_options": assay.onnx.SessionOptions(intra_op_num_threads=-1)}, "intra_op_num_threads"),
        ({"check": "never"}, "check must be"),
        ({"tune": "yes"}, "tune must be"),
        ({"path_or_bytes": onnx.ModelProto()}, "SerializeToString"),
    ]:
        with pytest.raises(assay.AssayError, match=words):
            assay.onnx.InferenceSession(**{"path_or_bytes": two_outputs(), **arguments})


def layers():
    weights = {"w": sample((256, 256)) / 16, "v": sample((256, 8))}
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "a w", "b"), node("MatMul", "b v", "y")]
    feeds = [{"x": sample((n, 256), seed=n)} for n in (600, 64, 70, 7)]
    return model_of(nodes, feeds, weights), feeds


def test_a_session_uses_no_more_threads_than_it_asks_for(tmp_path):
    model, feeds = layers()
    (tmp_path / "m.onnx").write_bytes(model)
    np.save(tmp_path / "x.npy", feeds[0]["x"])
    code = """
import os, numpy as np, assay.onnx as rt
feed, before, results = {"x": np.load("x.npy")}, len(os.listdir("/proc/self/task")), []
for threads in (1, 2, 0, 2):
    session = rt.InferenceSession("m.onnx", rt.SessionOptions(intra_op_num_threads=threads), check="off")
    results += [session.run(None, feed)[0].tobytes() for _ in range(20)]
    print(len(os.listdir("/proc/self/task")) - before)
print(len(set(results)))
"""
    environment = {**os.environ, "ASSAY_NUM_THREADS": "4"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert printed.split() == ["0", "1", "3", "3", "1"]
    assert shared_runtime().pool.share(10**6) == shared_runtime().pool.threads


def test_threads_run_one_session_while_it_compiles():
    model, feeds = layers()
    session, theirs = session_of(model, check="first"), runtime(model)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed)[0], feeds * 12))
    for result, feed in zip(results, feeds * 12, strict=True):
        assert_allclose(result, theirs.run(None, feed)[0], atol=2e-4)


def test_explain_times_each_use_of_a_kernel():
    model, feeds = layers()
    # With one thread, since a launch may wait long for a worker that has lost its core.
    session = session_of(model, sess_options=assay.onnx.SessionOptions(intra_op_num_threads=1))
    assert {kernel.seconds for kernel in session.explain(feeds[0]).kernels} == {None}
    first, second, thin = session.explain(feeds[0], timed=True).kernels
    assert min(first.seconds, second.seconds) > thin.seconds > 0  # it has a 32nd of the work
    assert "'b'" in second.source[0]


def test_a_host_call_is_warned_of_listed_and_counted():
    feed = {"text": np.array(["a", "b"], object), "x": X}
    nodes = [node("Neg", "x", "y"), node("StringConcat", "text text", "twice", name="joiner")]
    model = model_of(nodes, feed)
    session, before = assay.onnx.InferenceSession(model), assay.stats()["host_calls"]
    with warned("StringConcat as a host call.*joiner") as caught:
        results = [session.run(None, {**feed, "text": np.array(["a", "b"])}) for _ in range(2)]
    assert (len(caught), assay.stats()["host_calls"] - before) == (1, 2)
    assert_array_equal(results[1][0], -X)
    assert_array_equal(results[1][1], np.array(["aa", "bb"], object), strict=True)
    assert [call.name for call in session.explain(feed).host_calls] == ["StringConcat"]
    with pytest.raises(RuntimeError, match="strict=True forbids"):
        session_of(model).run(None, feed)


def test_names_from_a_model_stay_text(tmp_path, monkeypatch):
    names = [
        "../../up",
        'a"b\n}\ndefine void @entry() {',
        "'); raise SystemExit #",
        "{0}%s\\",
        "_t_in0",
        "\x1b[2J",
    ]
    feed = {names[0]: X, names[4]: np.array([1])}
    nodes = [
        node("Add", [names[0], names[1]], [names[2]], name=names[1]),
        node("Gather", [names[2], names[4]], [names[3]], name=names[5] + names[3]),
    ]
    dump = tmp_path / "a" / "b" / "dump"
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(dump))
    session = session_of(model_of(nodes, feed, {names[1]: W}), check="first")
    assert_array_equal(session.run([names[3]], feed)[0], (X + W)[[1]])
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(dump in path.parents for path in files)
    code = "".join(path.read_text() for path in files if path.suffix in (".ll", ".s"))
    assert "define" in code
    assert not any(name in code for name in names)
    assert "\x1b" not in str(session.explain(feed))
    with pytest.raises(IndexError) as caught:
        session.run(None, {**feed, names[4]: np.array([7])})
    assert "{0}%s" in str(caught.value)
