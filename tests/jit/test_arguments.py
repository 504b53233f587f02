import dataclasses
import enum
from collections import OrderedDict, namedtuple
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from warning_records import warned

import assay
from assay.tracing import dispatch

X = np.arange(4.0)
strict = assay.jit(strict=True)
Pair = namedtuple("Pair", "left right")


class Vector(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def square(self):
        return self.x * self.x + self.y * self.y


@dataclasses.dataclass
class State:
    position: np.ndarray
    time: float = 0.0
    notes: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.doubled = self.position * 2


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    weight: np.ndarray
    depth: int = 1


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2


def test_positional_keyword_and_default():
    def f(x, /, y=1.0, *rest, z=2.0, **named):
        return x * y + z + sum(rest) + sum(named.values()), list(named)

    fast = strict(f)
    calls = [((), {}), ((3.0,), {}), ((), {"y": 4.0}), ((1.0, X), {"z": X}), ((), {"a": X, "b": 1.0})]
    for args, kwargs in [*calls, ((), {"b": 1.0, "a": X}), ((), {"x": X}), *calls]:
        assert_equal(fast(X, *args, **kwargs), f(X, *args, **kwargs))


def test_nested_containers_in_and_out(counted):
    def f(tree):
        (a, b), pair = tree["list"], tree["pair"]
        return {"sum": [a + b, (pair.left * pair.right, None)], 3: Pair(a, "text"), "o": OrderedDict(k=-a)}

    fast = strict(f)
    for shift in (0.0, 1.0):
        tree = {"list": [X + shift, X * 2], "pair": Pair(X - shift, 2.0 + shift)}
        result = fast(tree)
        assert_equal(result, f(tree))
        assert (type(result["sum"]), type(result[3]), type(result["o"])) == (list, Pair, OrderedDict)
        assert result[3].left is tree["list"][0]
    assert counted("compiles") == 1


def test_dataclasses_in_and_out(counted):
    def f(state, frozen):
        return State(state.position + 1, state.time + 0.5), dataclasses.replace(frozen, weight=-frozen.weight)

    fast = strict(f)
    state, frozen = fast(*fast(State(X), Frozen(X + 1, 3)))
    assert (type(state), type(frozen), type(state.time)) == (State, Frozen, float)
    assert_equal(vars(state), vars(State(X + 2, 1.0)))
    assert_equal((frozen.weight, frozen.depth), (X + 1, 3))
    assert counted("compiles") == 1


def test_named_tuple_with_methods():
    result = strict(lambda v: Vector(v.square(), y=sum(v) + v[0]))(Vector(X, X + 1))
    assert type(result) is Vector
    assert_equal(result, (X * X + (X + 1) ** 2, 3 * X + 1))


def test_results_are_fresh_unless_they_came_from_outside():
    def f(x, items, settings):
        made = [x + 1]
        return made, made, items, settings, SimpleNamespace(y=-x), np.float32, float

    fast, items, settings = strict(f), [1, 2], SimpleNamespace()
    first, second = fast(X, items, settings), fast(X, items, settings)
    assert first[0] is first[1] and first[0] is not second[0]
    assert first[2] is items and first[3] is settings
    assert type(first[4].y) is np.ndarray and first[5] is np.float32 and first[6] is float


def test_class_tests_see_the_real_classes():
    def f(x, state, items, table, rate, count):
        return (
            [isinstance(state, State), isinstance(state, Frozen), isinstance(State, type), callable(state)],
            [type(state) is State, state.__class__ is State, type(state).__name__, issubclass(State, object)],
            [type(items) is list, isinstance(items, (tuple, list)), type(table) is dict],
            [isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(x, float), hasattr(state, "other")],
            [dataclasses.is_dataclass(state), [field.name for field in dataclasses.fields(state)]],
            [hasattr(x, "__len__"), hasattr(x.sum(), "__len__"), hasattr(rate, "__array__")],
            [type(rate) is float, isinstance(rate, int | float), isinstance(count, int), type(count) is int],
        )

    arguments = X, State(X), [1], {}, 0.5, 3
    assert strict(f)(*arguments) == f(*arguments)


def test_list_and_dict_operations():
    def f(a, b, table):
        local = [0]
        local += a
        joined = [9] + a + b, a * 2, 2 * b, a[::-1], sorted(b), a == b, [1, 2] == a, 2 in a, len(b), a[-1]  # noqa
        return local, joined, {**table}, dict(table), table | {"z": 0}, {"p": 1} == table, table.get("q", 5)  # noqa

    arguments = [1, 2], [5, 3], {"p": 1}
    assert strict(f)(*arguments) == f(*arguments)


def test_floats_are_run_time_values(counted):
    fast = strict(lambda x, rate: x * rate)
    for rate in (1.0, 2.0, 3.0):
        assert_array_equal(fast(X, rate), X * rate)
    assert counted("compiles") == 1


def test_an_int_that_keeps_changing_becomes_a_run_time_value(counted):
    fast = strict(lambda x, step: x + step)
    for step in range(20):
        assert_array_equal(fast(X, step), X + step)
    assert counted("compiles") == 2


def test_scalars_that_compare_equal_are_told_apart():
    def f(x, value):
        return x * value

    fast, x = strict(f), np.arange(3, dtype=np.int8)
    for value in (1, True, 1.0, np.float32(1), np.int64(1)):
        assert fast(x, value).dtype == f(x, value).dtype
    fixed = assay.jit(f, strict=True, static="value")
    for value in (0.0, -0.0, float("nan"), float("nan")):
        assert_equal(fixed(X[1:], value)[0], f(X[1:], value)[0])


def test_a_scalar_that_python_needs_has_eight_values(counted):
    def f(x, times):
        return x + len("-" * times)

    fast = assay.jit(f)
    for times in range(8):
        assert_array_equal(fast(X, times), X + times)
    with warned("`times`.*over 8 values") as seen:
        for times in range(30):
            assert_array_equal(fast(X, times), X + times)
    assert (len(seen), counted("compiles"), counted("traces"), counted("fallbacks")) == (1, 8, 9, 22)


def test_a_branch_on_a_float():
    def f(x, rate):
        return x * rate if rate > 0 else -x

    fast = strict(f)
    for rate in (0.5, 0.0, 0.25, -1.0, float("nan")):
        assert_array_equal(fast(X, rate), f(X, rate))


def test_strings_enums_dtypes_slices_and_sets():
    def f(x, name, mode, dtype, part, names):
        x = x + 1 if mode is Mode.ADD else x * mode.value
        return (x if name in names else -x).astype(dtype)[part]

    fast = strict(f)
    for case in [
        ("a", Mode.ADD, np.float32, slice(1, 3), {"a"}),
        ("a", Mode.SCALE, np.float32, slice(1, 3), {"a"}),
        ("b", Mode.SCALE, np.dtype("i4"), slice(0, 3), {"a"}),
        ("b", Mode.SCALE, np.dtype("i4"), slice(0, 3), {"b"}),
        ("b", Mode.SCALE, float, slice(None), {"b"}),
    ]:
        np.testing.assert_array_equal(fast(X, *case), f(X, *case), strict=True)


def test_a_list_of_numbers_is_a_run_time_array(counted):
    def f(x, picks, weights):
        return x[picks] * weights + np.array(weights, dtype=np.float32)

    fast = strict(f)
    for shift in range(12):
        picks, weights = [shift % 4, 0, -1], [shift, 2, 3]
        assert_array_equal(fast(X, picks, weights), f(X, picks, weights))
    assert counted("compiles") == 1
    long = [float(i) for i in range(20_000)]
    assert strict(lambda items: np.asarray(items).sum())(long) == sum(long)


def test_static_arguments(counted):
    fast = assay.jit(lambda x, times: x + len("-" * times), strict=True, static=("times",))
    for times in [*range(10), *range(10)]:
        assert_array_equal(fast(X, times), X + times)
    assert counted("compiles") == 10
    with pytest.raises(TypeError, match="'times' must be hashable"):
        fast(X, times=[1])


def test_a_second_size_compiles_once_more(counted):
    fast = strict(lambda x: x.sum(axis=1) / len(x))
    for rows in (4, 6, 9, 100, 4):
        x = np.arange(rows * 3.0).reshape(rows, 3)
        np.testing.assert_allclose(fast(x), x.sum(axis=1) / rows)
    assert counted("compiles") == 2


def test_strides_that_vary_compile_once_more(counted):
    fast, base = strict(lambda x: x + 1), np.arange(100.0)
    for step in (2, 3, 4, 5, 6):
        assert_array_equal(fast(base[::step][:8]), base[::step][:8] + 1)
    assert counted("compiles") == 2


def test_variants_are_bounded(monkeypatch, counted):
    monkeypatch.setattr(dispatch, "VARIANT_LIMIT", 3)
    fast = assay.jit(lambda x: x + x)
    with warned("limit of 3 variants") as seen:
        for dtype in "fdilbB":
            assert_array_equal(fast(X.astype(dtype)), X * 2)
    assert (len(seen), counted("traces"), counted("fallbacks")) == (1, 3, 3)


def test_odd_text_is_never_code():
    key = "'] + 1/0 #\n\"\\{x}\ud800"
    settings = SimpleNamespace(**{key: 2.0, "class": 3.0})

    def f(x, table, **named):
        return {key: x * table[key] * getattr(settings, key) * getattr(settings, "class") * named[key]}

    f.__qualname__ = key
    assert_array_equal(strict(f)(X, {key: 5.0}, **{key: 7.0})[key], X * 210)
