"""The kernel check runs at small sizes, yet it must reach each path that a large product takes."""

import numpy as np
import pytest
import tile_cases  # noqa: F401  it extends the path

# isort: split
from test_fused_attention import causal, plain

import assay
from assay import generate
from assay.gpu.tiles import finish, hidden, places, softmax, staging, tile


def reversed_wide_loads(b, tests, address, dtype, lanes=1):
    value = places.load_if(b, tests, address, dtype, lanes)
    return b.pack([b.lane(value, lane) for lane in reversed(range(lanes))]) if lanes > 1 else value


def reversed_wide_stores(self, own, values, store=finish.Epilogue._store):
    _, is_wide = self._wide(self.stage.target, own)
    store(self, own, [self.b.select(is_wide, x, y) for x, y in zip(values[::-1], values, strict=True)])


def stuck_carry(self):
    self.digits[-1].set((self.digits[-1].get() + self.steps[-1]) % self.sizes[-1])


def hides_too_much(self, keys, maximum):
    return self.are_values_finite & (keys.high > self.queries.high + 1) | (
        keys.low.eq(self.queries.low) & (keys.low > 0)
    )


def conv(x, w):
    return assay.nn.conv(x, w, padding=1)


LARGE, SKINNY = [(2048, 2048)] * 2, [(8, 65536), (65536, 1024)]
FAULTS = {
    "wide loads": (staging, "load_if", reversed_wide_loads, np.matmul, LARGE),
    "wide stores": (finish.Epilogue, "_store", reversed_wide_stores, np.matmul, LARGE),
    "subtotals": (tile.Subtotals, "completed", lambda _, rows: rows, np.matmul, LARGE),
    "subtotals of parts": (tile.Subtotals, "completed", lambda _, rows: rows, np.matmul, SKINNY),
    "taps": (places.Odometer, "advance", stuck_carry, conv, [(8, 16, 28, 28), (16, 16, 3, 3)]),
    "hidden keys": (hidden.Hidden, "vanishes", hides_too_much, causal, [(16, 1024, 16)] * 3),
    "parts of keys": (softmax.Softmax, "merge", lambda *_: None, plain, [(1, 8, 16), *[(1, 4096, 16)] * 2]),
    "the repeat": (
        softmax.Softmax,
        "start_repeat",
        lambda x: x.is_repeat.set(True),
        plain,
        [(16, 512, 16)] * 3,
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(name, monkeypatch):
    *fault, function, shapes = FAULTS[name]
    candidates = generate.candidates
    monkeypatch.setattr(generate, "candidates", lambda *given: candidates(*given)[:1])
    monkeypatch.setattr(*fault)
    arguments = [np.zeros(shape, np.float32) for shape in shapes]
    with pytest.warns(assay.AssayWarning):
        (kernel,) = assay.explain(assay.jit(function, device="gpu-sim"), *arguments).kernels
    assert kernel.candidates[0].status == "wrong_result"
