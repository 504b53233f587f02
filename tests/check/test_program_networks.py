"""The program check on deep networks: real verdicts, planted faults, and what must raise no alarm."""

import network_faults as faults
import numpy as np
import pytest
from warning_records import recorded

import assay
from assay import nn
from assay.check.program import evaluator, judging, networks, replay, unrolling
from assay.check.program.cells import OverBudget
from assay.check.program.rough import RoughRun
from assay.ops import Conv, Elementwise, Matmul

pytestmark = pytest.mark.usefixtures("script_folder")

TOKENS, WIDTH = 24, 32


@pytest.fixture(autouse=True)
def _small_networks_count_as_deep(monkeypatch):
    monkeypatch.setattr(judging, "_DEEP_WORK", 0)


def layers(count, shape, dtype):
    rng = np.random.default_rng(count)
    made = [
        (rng.normal(0, (shape[0] / np.prod(shape)) ** 0.5, shape), rng.normal(0, 0.2, shape[0]))
        for _ in range(count)
    ]
    return [[assay.constant(x.astype(dtype)) for x in layer] for layer in made]


def cnn(dtype=np.float32):
    weights = layers(12, (WIDTH, WIDTH, 3, 3), dtype)

    def conv(x, layer):
        return nn.conv(x, layer[0], padding=1) + layer[1][:, None, None]

    def network(x):
        for first in range(0, len(weights), 3):
            a, b, c = weights[first : first + 3]
            x = np.maximum(x + conv(np.maximum(conv(np.maximum(conv(x, a), 0), b), 0), c), 0)
        return x

    return network, np.random.default_rng(0).normal(size=(1, WIDTH, 8, 8)).astype(dtype)


def transformer(dtype=np.float32, hidden=-np.inf, before_layers=lambda x: x):
    weights = layers(15, (WIDTH, WIDTH), dtype)
    mask = assay.constant(np.where(np.arange(TOKENS) < 20, 0, hidden).astype(dtype))

    def dense(x, layer):
        return before_layers(x) @ layer[0] + layer[1]

    def network(x):
        for first in range(0, len(weights), 5):
            q, k, v, up, down = weights[first : first + 5]
            x = nn.layer_norm(x + nn.softmax(dense(x, q) @ dense(x, k).T * 0.2 + mask) @ dense(x, v))
            x = nn.layer_norm(x + dense(np.tanh(dense(x, up)), down))
        return x

    return network, np.random.default_rng(0).normal(size=(TOKENS, WIDTH)).astype(dtype)


def quantised(x):
    scale = np.abs(x).max() / 127
    return np.rint(x / scale) * scale


def then(last, network, x):
    return lambda x: last(network(x)), x


def marked(*values, default):
    return pytest.param(*values, marks=() if default else pytest.mark.full)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        marked(make, fault, default=make is transformer and fault in (faults.wrong_bias, faults.wrong_offset))
        for make in (cnn, transformer)
        for fault in faults.FAULTS
    ],
)
def test_a_fault_in_one_middle_layer_is_found_and_worked_round(monkeypatch, make, fault):
    network, x = make()
    fault(monkeypatch)
    with recorded() as caught:
        result = assay.jit(network)(x)
    (message,) = (str(warning.message) for warning in caught)
    assert "failed its check" in message and faults.FAULTS[fault] in message.split(" at ")[0]
    np.testing.assert_allclose(result, network(x), atol=1e-4 * np.abs(result).max())


HEALTHY = {
    "cnn": cnn,
    "transformer": transformer,
    "lowest": lambda: transformer(hidden=np.finfo(np.float32).min),
    "half cnn": lambda: cnn(np.float16),
    "half transformer": lambda: transformer(np.float16, np.finfo(np.float16).min),
    "probabilities": lambda: then(lambda y: nn.softmax(30 * y), *transformer()),
    "cancelling": lambda: then(lambda y: y * y - (y + 1e-3) * y, *transformer()),
    "argmax": lambda: then(lambda y: (np.rint(y * 1e5), y.argmax(-1)), *transformer()),
    "quantised": lambda: transformer(before_layers=quantised),
}


@pytest.mark.parametrize("name", [marked(name, default=name in ("cnn", "quantised")) for name in HEALTHY])
def test_a_right_network_raises_no_alarm(programs, name):
    network, x = HEALTHY[name]()
    checked = assay.jit(network, strict=True, check="always")
    for seed in range(12):
        checked(np.random.default_rng(seed).permuted(x))
        assert programs[0].verdict.startswith("passed") or name in ("quantised", "argmax")
        assert "too long" not in programs[0].verdict and "raised" not in programs[0].verdict


def test_attention_too_wide_for_memory_is_checked_a_layer_at_a_time(monkeypatch, programs):
    monkeypatch.setattr(evaluator, "WORKING_BYTES", 1 << 20)
    monkeypatch.setattr(replay, "KEPT_BYTES", 0)
    monkeypatch.setattr(unrolling, "BASE_WORK", 1e6)  # too little to compute layers again
    weights = layers(8, (16, 16), np.float32)

    def network(x):
        for mix, out in zip(weights[::2], weights[1::2], strict=True):
            heads = (x @ mix[0] + mix[1]).reshape(-1, 2, 8).swapaxes(0, 1)
            mixed = nn.softmax(heads @ heads.mT * 0.2) @ heads  # each head's scores take 0.6 MB
            x = x + np.tanh(mixed.swapaxes(0, 1).reshape(x.shape) @ out[0])
        return x

    x = np.random.default_rng(0).standard_normal((400, 16), np.float32)
    assay.jit(network, strict=True)(x)
    assert programs[0].verdict.startswith("passed, whole")
    faults.wrong_rewrite(monkeypatch)
    with pytest.raises(assay.AssayError, match="the pass planted"):
        assay.jit(network, strict=True)(x)


def test_what_was_cleared_before_the_budget_ran_out_has_its_tolerance_in_the_verdict(monkeypatch, programs):
    def too_dear(*_):
        raise OverBudget("it would take too long")

    monkeypatch.setattr(networks, "RoughRun", lambda *_: too_dear)
    monkeypatch.setattr(judging, "LastSums", lambda _: None)
    # Only a rough run can clear the second result.
    network, x = then(lambda y: (y, np.rint(y * 1e6).astype(int)), *transformer())
    assay.jit(network, strict=True)(x)
    verdict = programs[0].verdict
    assert verdict.startswith("inconclusive") and "not traced to rounding" in verdict
    assert "arrays were held to" in verdict


def test_the_huge_numbers_of_a_mask_excuse_no_other_element(monkeypatch):
    keep = assay.constant(np.arange(WIDTH) < 4)
    network, x = then(lambda y: np.where(keep, y, np.finfo(np.float32).min), *transformer())
    faults.wrong_rewrite(monkeypatch)
    with pytest.raises(assay.AssayError, match="the pass planted"):
        assay.jit(network, strict=True)(x)


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_rough_noise_is_a_few_times_the_real_error(offset, scale):
    rng = np.random.default_rng(0)
    for op, shapes in (
        (Matmul(), ((40, 700), (700, 50))),
        (Conv((6, 6), (1, 1), (1, 1), (1, 1), 2), ((2, 6, 6, 64), (3, 3, 32, 16))),
    ):
        a, b = (rng.normal(offset, 1, shape).astype(np.float32) for shape in shapes)
        a *= np.float32(scale)
        exact, (noisy,) = op.reference(a.astype(float), b.astype(float)), RoughRun(0, 1)(op, [(a,), (b,)], 0)
        real, noise = (np.abs(x - exact).mean() for x in (op.reference(a, b), noisy))
        assert 2 * real < noise < 100 * real


def test_a_rough_run_leaves_masks_exact():
    mask = np.float32([0, 1, 1]), np.full(3, np.finfo(np.float32).min)
    for loudness in (16, -16):
        (result,) = RoughRun(0, loudness)(Elementwise("multiply"), [(x,) for x in mask], 0)
        np.testing.assert_array_equal(result, mask[0] * mask[1])
