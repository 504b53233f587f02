"""Runs a function under `jit` and as plain NumPy, and compares everything that a caller can see."""

import itertools
import warnings

import numpy as np
import pytest

import assay

IS_NUMPY_2_0 = np.lib.NumpyVersion(np.__version__) < "2.1.0"
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-40, 1e30, np.inf, -np.inf, np.nan]


def numbers(*shape, dtype="float32", seed=0):
    """Signed values in no order. Floats are multiples of 1/8, so that sums and products are mostly exact."""
    values = np.random.default_rng([seed, *shape]).integers(-40, 40, shape)
    kind = np.dtype(dtype).kind
    return np.asarray(values > 0 if kind == "b" else values if kind in "iu" else values / 8).astype(dtype)


def duplicated(arguments):
    """Copies with the same strides, which overlap as the originals do."""
    owners, copies = {}, {}

    def duplicate(x):
        if type(x) is not np.ndarray:
            return x
        if id(x) not in copies:
            owner = x if x.base is None else x.base
            memory = owners.setdefault(id(owner), owner.copy(order="K").ravel(order="K"))
            offset = x.ctypes.data - owner.ctypes.data if x.size else 0
            copies[id(x)] = np.ndarray(x.shape, x.dtype, memory.view(np.uint8), offset, x.strides)
            copies[id(x)].flags.writeable = x.flags.writeable
        return copies[id(x)]

    return [duplicate(x) for x in arguments]


def flattened(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flattened(item)]
    return [result]


def memory_order(x):
    return sorted((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=lambda a: -abs(x.strides[a]))


def assert_same(got, expected, label, ulps=0, layout=True):
    assert type(got) is type(expected), f"{label}: {got!r} is not {expected!r}"
    if not isinstance(expected, np.ndarray | np.generic):
        assert repr(got) == repr(expected), label
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), label
    if isinstance(expected, np.ndarray):
        assert got.flags.writeable == expected.flags.writeable, label
        if layout and expected.size:
            assert memory_order(got) == memory_order(expected), f"{label}: memory order"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected, label)
        return
    is_bfloat = expected.dtype.name == "bfloat16"
    epsilon = 2.0**-7 if is_bfloat else float(np.finfo(expected.dtype).eps)
    smallest = 1e-40 if is_bfloat else float(np.finfo(expected.dtype).smallest_subnormal)
    got, expected = (
        np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, expected)
    )
    np.testing.assert_allclose(got, expected, ulps * epsilon, ulps * smallest, err_msg=label)
    if not ulps and expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(
            np.signbit(got[zeros]), np.signbit(expected[zeros]), f"{label}: sign of 0"
        )


def compare(jitted, function, arguments, ulps=0, layout=True):
    ours, theirs = duplicated(arguments), duplicated(arguments)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        expected = flattened(function(*theirs))
        got = flattened(jitted(*ours))
    assert len(got) == len(expected)
    for position, (a, b) in enumerate(zip(got, expected, strict=True)):
        assert_same(a, b, f"result {position}", ulps, layout)
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        assert_same(a, b, f"argument {position}", ulps)
    pairs = [(a, b) for a, b in zip(got + ours, expected + theirs, strict=True) if type(b) is np.ndarray]
    for (i, (a, b)), (j, (c, d)) in itertools.combinations(enumerate(pairs), 2):
        assert (a is c) == (b is d) or not b.size, f"identity of arrays {i} and {j}"
        assert np.shares_memory(a, c) == np.shares_memory(b, d), f"aliasing of arrays {i} and {j}"


def counted(name, action):
    before = assay.stats()[name]
    action()
    return assay.stats()[name] - before


def agree_on_all(function, calls, *, host=False, **tolerance):
    """One jitted function gets each tuple of arguments in turn. Gives the number of compiles."""
    jitted, before = assay.jit(function, strict=not host), assay.stats()
    for arguments in calls:
        compare(jitted, function, arguments, **tolerance)
    after = assay.stats()
    if host:
        assert after["fallbacks"] == before["fallbacks"], "it ran as plain Python"
        assert after["host_calls"] > before["host_calls"]
    return after["compiles"] - before["compiles"]


def agree(function, *arguments, **options):
    agree_on_all(function, [arguments], **options)


def falls_back(function, *arguments, reason):
    with pytest.raises(assay.AssayError, match=reason):
        assay.jit(function, strict=True)(*duplicated(arguments))
    assert counted("fallbacks", lambda: compare(assay.jit(function), function, arguments)) == 1


def raises_alike(function, *arguments, jitted=None):
    """The error is NumPy's, and names a line of the function's file."""
    with pytest.raises(Exception) as expected:
        function(*duplicated(arguments))
    with warnings.catch_warnings(), pytest.raises(expected.type) as got:
        warnings.simplefilter("ignore", assay.AssayWarning)
        (jitted or assay.jit(function, strict=True))(*duplicated(arguments))
    assert isinstance(got.value, assay.AssayError)
    assert f"{function.__code__.co_filename}:" in str(got.value)
