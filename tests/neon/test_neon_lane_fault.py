"""`exp`, `hypot` and `sigmoid` of `ones((3, 3))`: sound, and with only lane 0 of each vector right."""

import re

import numpy as np
import pytest
from scipy.special import expit
from warning_records import warned

import assay
from assay.check import selftest
from assay.llvm import module

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

FUNCTIONS = {
    "exp": lambda x: np.exp(x),
    "hypot": lambda x: np.hypot(x, x),
    "expit": lambda x: expit(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
ONES = np.ones((3, 3), np.float32)
WRONG = [1, 2, 3, 5, 6, 7]  # two vectors, and then a scalar tail


def wrong_elements(name, x=ONES, **options):
    actual, exact = assay.jit(FUNCTIONS[name], **options)(x), FUNCTIONS[name](x.astype(np.longdouble))
    assert (actual.shape, actual.dtype) == (x.shape, x.dtype)
    return np.flatnonzero(~(abs(actual - exact) <= 2 * np.spacing(exact.astype(x.dtype)))).tolist()


def only_lane_0_right(text):
    """Clears the other lanes after each fused multiply-add and square root of four floats."""
    vector = "<4 x float>"
    clear = (
        f"shufflevector {vector} \\1.sound, {vector} zeroinitializer, <4 x i32> <i32 0, i32 5, i32 6, i32 7>"
    )
    call = rf"(%v\d+) = (call {vector} @llvm\.(?:fma|fmuladd|sqrt)\..*)"
    return re.sub(call, rf"\1.sound = \2\n  \1 = {clear}", text)


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """`plant(when)` spoils each module for whose text `when` is true."""
    original = module.module_text

    def install(when=bool):
        def spoiled(*arguments):
            text = original(*arguments)
            return only_lane_0_right(text) if when(text) else text

        monkeypatch.setattr(module, "module_text", spoiled)

    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path))
    selftest.forget()
    yield install
    selftest.forget()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_sound_build_is_right_in_every_lane(neon, name, dtype):
    assert wrong_elements(name, ONES.astype(dtype), strict=True) == []
    assert neon.launches


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_fault_is_silent_without_checks(neon, plant, name):
    plant()
    assert wrong_elements(name, check="off") == WRONG


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_selftest_finds_it_and_keeps_two_lanes(neon, plant, name):
    plant()
    with warned() as caught:
        assert wrong_elements(name, check="first") == []
    (warning,) = caught
    subject = "exp" if name == "sigmoid" else name
    told = rf"float32 {subject} at .* on neon .* lanes 1-3 of 4\. It now is computed 2 lanes at a time"
    assert re.search(told, str(warning.message)), warning.message
    assert neon.launches
    assert [(kernel.outcome.verdict, kernel.rejected) for kernel in neon.kernels] == [("passed", [])]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_kernel_check_finds_it_where_the_selftest_is_sound(neon, plant, name):
    plant(lambda text: "@selftest_" not in text)
    with warned() as caught:
        assert wrong_elements(name, check="first") == []
    (warning,) = caught
    assert re.search(r"kernel0 .* on neon .* lanes 1-3 of 4\.", str(warning.message)), warning.message


def test_strict_raises(neon, plant):
    plant()
    with pytest.raises(assay.AssayError, match="lanes 1-3 of 4"):
        wrong_elements("exp", check="first", strict=True)
