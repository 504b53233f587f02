"""The tracer reads bytecode, which changes with each version of Python."""

import dis

import numpy as np

import assay


def test_a_scalar_type_is_traced_though_instructions_have_no_hash(monkeypatch):
    monkeypatch.setattr(dis.Instruction, "__hash__", None)  # as on Python 3.15, where they hold lists

    def function(x):
        return x * np.float32(x[0]) if x.dtype.type is np.float64 else x

    x = np.array([0.1, 2, 3])
    np.testing.assert_array_equal(assay.jit(function, strict=True)(x), function(x), strict=True)
