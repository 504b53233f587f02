"""Builds small ONNX models, and compares Assay's answers with ONNX Runtime's or those of ONNX's reference.

feeds = [{"x": sample((n, 3))} for n in (2, 5, 7)]
nodes = [node("Relu", "x", "y"), node("Add", ["y", "w"], "z")]
assert compare(nodes, feeds, weights={"w": sample(3)}).compiles == 2
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

import assay
import assay.onnx

NEWEST = onnx.defs.onnx_opset_version()


class Compared(NamedTuple):
    compiles: int
    results: dict  # of the last feed, by name
    session: object


def sample(shape, dtype=np.float32, seed=0, low=None, high=None):
    """Floats are normal, and integers from -9 or 0 to 9, unless a range is given."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":
        least = -9 * (kind == "i") if low is None else low
        return np.asarray(rng.integers(least, 10 if high is None else high, shape, dtype))
    return np.asarray(rng.standard_normal(shape) if low is None else rng.uniform(low, high, shape)).astype(
        dtype
    )


def code_of(dtype):
    """The number of a dtype in `TensorProto`."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def node(op, inputs, outputs, domain=None, **attributes):
    """Names are a list, or one string with spaces between them. An attribute may be an array."""
    inputs, outputs = (x.split() if isinstance(x, str) else x for x in (inputs, outputs))
    attributes = {
        k: numpy_helper.from_array(x) if isinstance(x, np.ndarray) else x for k, x in attributes.items()
    }
    return helper.make_node(op, inputs, outputs, domain=domain, **attributes)


def model_of(nodes, feeds, weights=None, outputs=None, opset=21):
    """The bytes of a model for one feed or a list of them. An axis that differs among them is dynamic.

    By default its outputs are all that no node reads.
    """
    feeds, inputs, axes = [feeds] if isinstance(feeds, dict) else feeds, [], {}
    for name, x in feeds[0].items():
        sizes = zip(*(feed[name].shape for feed in feeds), strict=True)
        shape = [n[0] if len(set(n)) == 1 else axes.setdefault(n, f"n{len(axes)}") for n in sizes]
        inputs.append(helper.make_tensor_value_info(name, code_of(x.dtype), shape))
    if outputs is None:
        read = {name for each in nodes for name in each.input}
        outputs = [name for each in nodes for name in each.output if name and name not in read]
    graph = helper.make_graph(
        nodes,
        "test",
        inputs,
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    version = max(helper.find_min_ir_version_for(opsets), 4)
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({each.domain for each in nodes} - {""})]
    return helper.make_model(graph, opset_imports=opsets, ir_version=version).SerializeToString()


def runtime(model):
    """An oracle: ONNX Runtime, without the rewrites that may change its answers."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def reference(model):
    """An oracle: ONNX's reference."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(onnx.load_from_string(model))


def assert_same(got, expected, rtol=1e-5, atol=1e-6, name=""):
    """Floats are close; dtypes, shapes and all else are equal."""
    if isinstance(expected, list):
        assert isinstance(got, list), name
        for x, y in zip(got, expected, strict=True):
            assert_same(x, y, rtol, atol, name)
    elif expected is None:
        assert got is None, name
    else:
        expected = np.asarray(expected)
        assert (name, type(got), got.dtype, got.shape) == (name, np.ndarray, expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got, expected, name)


def session_of(model, **options):
    """Without the checks, which would mend a wrong answer, and without host calls."""
    return assay.onnx.InferenceSession(model, **{"check": "off", "strict": True, **options})


def compare(
    nodes, feeds, weights=None, outputs=None, opset=21, oracle=runtime, rtol=1e-5, atol=1e-6, **options
):
    """Runs each feed in one session. `nodes` may also be a model's bytes."""
    feeds = [feeds] if isinstance(feeds, dict) else feeds
    model = nodes if isinstance(nodes, bytes) else model_of(nodes, feeds, weights, outputs, opset)
    theirs, before = oracle(model), assay.stats()["compiles"]
    session = session_of(model, **options)
    names = [x.name for x in session.get_outputs()]
    for feed in feeds:
        with np.errstate(all="ignore"):
            expected = theirs.run(None, feed)
        results = dict(zip(names, session.run(None, feed), strict=True))
        for name, wanted in zip(names, expected, strict=True):
            assert_same(results[name], wanted, rtol, atol, name)
    return Compared(assay.stats()["compiles"] - before, results, session)
