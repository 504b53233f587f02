"""The interface that `jit` is built on."""

import time
import timeit

import numpy as np
import pytest

import assay
from assay.tracing.arrays import Trace, Untraceable, constant, is_constant, numpy_proxy


def traced(function, *arrays, symbolic_axes=()):
    with Trace() as trace:
        return trace.finish([function(*(trace.array(x, symbolic_axes) for x in arrays))])


def test_a_constant_can_not_change():
    source = np.arange(6.0).reshape(2, 3)
    frozen = constant(source)
    source += 1
    assert frozen[0, 0] == 0 and is_constant(frozen.T[1:])
    assert not is_constant(frozen.copy()) and not is_constant(np.broadcast_to(source, (2, 3)))
    for array in (frozen, frozen[0], frozen.base):
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_only_constants_are_frozen():
    table = np.ones(3)
    frozen = constant(table)
    assert len(traced(lambda x: x + frozen, np.ones(3)).graph.inputs) == 1
    with pytest.raises(Untraceable, match="outside the trace"):
        traced(lambda x: x + table, np.ones(3))


@pytest.mark.parametrize(
    "array",
    [
        np.ma.array([1.0]),
        np.array([None]),
        np.zeros(1, "f4,f4"),
        np.zeros(1, ">f4"),
        np.zeros(9, np.uint8)[1:].view(np.float32),
    ],
)
def test_arrays_that_graphs_can_not_hold(array):
    with pytest.raises(Untraceable):
        traced(lambda x: x, array)


def test_catching_a_refusal_does_not_undo_it():
    def function(x):
        try:
            return x * bool(x.sum())
        except BaseException:
            return x

    with pytest.raises(Untraceable, match="array data") as refusal:
        traced(function, np.ones(2))
    assert refusal.value.location == (__file__, function.__code__.co_firstlineno + 2)


def test_a_leaked_array_says_so():
    leaked = []
    traced(leaked.append, np.ones(2))
    for use in (lambda x: x + 1, np.sum, np.asarray, lambda x: traced(lambda y: y + x, np.ones(2))):
        with pytest.raises(assay.AssayError, match="after the jitted function"):
            use(leaked[0])


def test_stand_ins_are_the_real_thing_outside_a_trace():
    assert type(numpy_proxy.zeros(2)) is np.ndarray


def test_each_op_has_the_users_line():
    def function(x):
        y = np.exp(x)
        return y.sum()

    first = function.__code__.co_firstlineno
    assert [node.location.line - first for node in traced(function, np.ones(2)).graph.nodes] == [1, 2]


def test_no_needless_conditions_or_ops():
    recipe = traced(
        lambda x, y: (x * 2 + y).reshape(-1)[::2].sum(), np.ones((3, 4)), np.ones((3, 4)), symbolic_axes=[0]
    )
    assert recipe.signature.conditions == ()
    assert [node.op.label for node in recipe.graph.nodes] == [
        "constant",
        "multiply",
        "add",
        "reshape",
        "slice",
        "sum",
    ]
    assert recipe.graph.inputs[0].type == recipe.graph.inputs[1].type


def test_tracing_time_is_linear():
    def seconds(steps):
        def function(x):
            for _ in range(steps):
                x = x[1:]
                x[0] += x[1]

        # In this thread's own time, and with the collector off.
        return timeit.timeit(
            lambda: traced(function, np.ones(3000), symbolic_axes=[0]), timer=time.thread_time, number=1
        )

    # 8 times if linear, 64 if quadratic. A virtual machine may count a stall as CPU time.
    limit = 30 * seconds(200)
    assert any(seconds(1600) < limit for _ in range(3))


def test_the_limit_on_unrolling(monkeypatch):
    monkeypatch.setattr("assay.tracing.arrays.recorder.NODE_LIMIT", 500)

    def repeated(count):
        def function(x):
            for _ in range(count):
                x = x + x
            return x

        return function

    assert len(traced(repeated(500), np.ones(1)).graph.nodes) == 500
    with pytest.raises(Untraceable, match="unrolls to more than 500"):
        traced(repeated(501), np.ones(1))
