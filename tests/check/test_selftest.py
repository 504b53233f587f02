"""The self-test finds faults planted in the LLVM text of a maths function, and steps only that one down."""

import itertools
import math
import multiprocessing
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from warning_records import recorded, warned

import assay
from assay.check import selftest
from assay.check.selftest import TESTED_FUNCTIONS, trusted_target
from assay.check.selftest import reference as selftest_reference
from assay.check.selftest.inputs import operands
from assay.check.selftest.trial import Subject, run_trials
from assay.errors import Location
from assay.ir.dtypes import BF16, C64, F16, F32, F64, I32
from assay.llvm import module
from assay.llvm.instructions import number_text
from assay.llvm.machine import host, llvm_version
from assay.loops.maths.coefficients import NUMBERS
from assay.ops import FUNCTIONS
from assay.target import choose_target

HERE = Location("model.py", 7)
COEFFICIENT = number_text(float(np.float32(NUMBERS["exp", 32][1])), F32)  # of float32 exp's polynomial
WRONG = number_text(9.0, F32)


@pytest.fixture
def target(each_target):
    return choose_target(host(), each_target)


@pytest.fixture
def best():
    return choose_target(host())


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """`plant(change)` passes all LLVM text through `change`, and gives the list of texts that come out."""
    original = module.module_text

    def install(change):
        texts = []

        def changed(*args):
            texts.append(change(original(*args)))
            return texts[-1]

        monkeypatch.setattr(module, "module_text", changed)
        return texts

    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path))
    selftest.forget()
    yield install
    selftest.forget()


def only_lane_0_right(*widths):
    def spoil(match):
        lanes = int(match[2])
        vector = f"<float {COEFFICIENT}{f', float {WRONG}' * (lanes - 1)}>"
        return match[1] + vector if lanes in widths else match[0]

    return lambda text: re.sub(rf"(<(\d+) x float>.*)splat \(float {COEFFICIENT}\)", spoil, text)


def wrong_in_vectors(text):
    return text.replace(f"splat (float {COEFFICIENT})", f"splat (float {WRONG})")


def wrong_everywhere(text):
    return text.replace(COEFFICIENT, WRONG)


def wrong_in_tail(text):
    return WRONG.join(text.rsplit(COEFFICIENT, 1))


def wrong_for_huge_angles(text):
    return text.replace(number_text(2.0**-43, F64), number_text(2.0**-42, F64))


def one_fault(target, function="exp", dtype=F32):
    """The most lanes that the function is trusted with, and its fault."""
    trusted, (fault,) = trusted_target(target, {(function, dtype): HERE})
    return trusted.most_lanes(function, dtype.name), fault


def test_a_sound_machine_is_left_alone(target):
    uses = dict.fromkeys(itertools.product(FUNCTIONS, (F32, F64, I32, C64)))
    assert trusted_target(target, uses) == (target, [])


def test_every_function_that_rounds_is_tested():
    costly = {name for name, function in FUNCTIONS.items() if function.cost > 10 and "f" in function.kinds}
    assert set(TESTED_FUNCTIONS) == costly - {"floor_divide", "remainder", "fmod"} | {"sqrt"}


def test_new_functions_share_a_module_and_are_tested_once(plant, best):
    texts = plant(str)
    trusted_target(
        best, dict.fromkeys([("exp", F32), ("exp", F16), ("log", F64), ("add", F32), ("power", I32)])
    )
    trusted_target(best, dict.fromkeys([("exp", BF16), ("sqrt", F32)]))
    trusted_target(best, dict.fromkeys([("log", F64)]))
    assert [re.findall(r"@selftest_(\w+)", text) for text in texts] == [["exp_f32", "log_f64"], ["sqrt_f32"]]


def test_only_lane_0_right_at_full_width(plant, target):
    lanes = target.vector_bytes // 4
    plant(only_lane_0_right(lanes))
    uses = {("exp", F16): None, ("exp", F32): HERE, ("exp", F64): None, ("log", F32): None}
    trusted, (fault,) = trusted_target(target, uses)
    assert trusted.stepped_down == (("exp", "f32", lanes // 2),)
    assert (fault.subject, fault.location) == ("float32 exp", HERE)
    assert fault.mismatch.pattern == f"lanes 1-{lanes - 1} of {lanes}"
    assert fault.mismatch.index == (1,) and fault.mismatch.expected == np.float32(math.exp(-1))
    assert f"{lanes // 2} lanes at a time" in fault.remedy


@pytest.mark.parametrize(
    ("change", "most_lanes", "pattern", "remedy"),
    [
        (wrong_in_vectors, 1, "most elements", "one element at a time"),
        (wrong_everywhere, 0, "most elements", "C library for each element"),
        (wrong_in_tail, 0, "only the tail", "C library for each element"),
        (lambda text: wrong_everywhere(text).replace("@exp(", "@exp2("), 0, "most elements", "No other form"),
    ],
)
def test_it_steps_down_as_far_as_it_must(plant, target, change, most_lanes, pattern, remedy):
    plant(change)
    lanes, fault = one_fault(target)
    assert (lanes, fault.mismatch.pattern) == (most_lanes, pattern)
    assert remedy in fault.remedy


@pytest.mark.parametrize(("function", "dtype"), [("sin", F32), ("tan", F64)], ids=str)
def test_a_wrong_rare_path(plant, best, function, dtype):
    plant(wrong_for_huge_angles)
    lanes, fault = one_fault(best, function, dtype)
    assert lanes == 0 and fault.mismatch.pattern is None
    assert abs(float(re.search(r"\((.*)\)", fault.mismatch.where)[1])) > 1e5


def test_an_error_of_a_few_ulp_is_a_fault(plant, best):
    slightly_wrong = number_text(float(np.float32(NUMBERS["exp", 32][1] + 4e-6)), F32)
    plant(lambda text: text.replace(COEFFICIENT, slightly_wrong))
    (trial,) = run_trials(best, [Subject("exp", F32)])
    assert trial.failure and 2 < trial.worst_ulp < 5


def test_a_fault_is_remembered_and_told_to_each_use(plant, best):
    texts = plant(wrong_in_vectors)
    first, compiles = one_fault(best), len(texts)
    assert one_fault(best) == first and len(texts) == compiles
    assert trusted_target(best, {("log", F32): HERE}) == (best, [])


def test_a_faulty_numpy_is_overruled(monkeypatch, best):
    real, calls = np.exp, []
    monkeypatch.setattr(np, "exp", lambda x: calls.append(x) or real(x) * 1.001)
    trials = run_trials(
        best, [Subject(function, dtype) for function in ("exp", "expit") for dtype in (F32, F64)]
    )
    assert calls and not any(trial.failure for trial in trials)


@pytest.mark.parametrize("function", TESTED_FUNCTIONS)
def test_the_two_references_agree(function):
    cases = operands(function, F32)
    with np.errstate(all="ignore"):
        quick = selftest_reference.by_numpy(function, cases).astype(np.float32)
        exact = selftest_reference.by_scalars(function, cases)
        assert selftest_reference.errors(function, F32, cases, quick, exact).max() < 0.501


def test_no_false_alarm_where_long_double_is_a_double(monkeypatch, best):
    monkeypatch.setattr(selftest_reference, "_LONG_DOUBLE_IS_LONGER", False)
    evaluate = selftest_reference._evaluate

    def in_float64(call, function, wide):
        return evaluate(selftest_reference._call_numpy, function, [x.astype(np.float64) for x in wide])

    monkeypatch.setattr(selftest_reference, "_evaluate", in_float64)
    trials = run_trials(best, [Subject(function, F64) for function in TESTED_FUNCTIONS])
    assert not [trial.failure.mismatch for trial in trials if trial.failure]


@pytest.mark.parametrize("most_lanes", [0, 1, 2])
def test_every_stepped_down_form_is_right(best, most_lanes):
    subjects = [Subject(function, dtype) for function in TESTED_FUNCTIONS for dtype in (F32, F64)]
    for function, dtype in subjects:
        best = best.step_down(function, dtype.name, most_lanes)
    assert not [trial.failure.mismatch for trial in run_trials(best, subjects) if trial.failure]


def test_the_script_shows_the_fault_and_only_the_fault(plant, best):
    plant(wrong_in_vectors)
    _, (fault,) = trusted_target(best, dict.fromkeys([("log", F32), ("exp", F32), ("tan", F64)]))
    source = fault.script()
    assert not re.search("import assay|from assay|selftest_log|selftest_tan", source)
    for text, status in ((source, 1), (source.replace(WRONG, COEFFICIENT), 0)):
        done = subprocess.run([sys.executable, "-"], input=text, capture_output=True, text=True)
        got = fault.mismatch.got if status else fault.mismatch.expected
        assert (done.returncode, done.stderr) == (status, "")
        assert f"got {got!s}, expected {fault.mismatch.expected!s}" in done.stdout


def test_threads_agree(plant, best):
    plant(wrong_in_vectors)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(one_fault, [best] * 4)
    assert first[0] == 1 and others == [first] * 3


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_self_test_can_run_it(plant, best):
    began, go_on = threading.Event(), threading.Event()

    def stall_the_first(text):
        if not began.is_set():
            began.set()
            go_on.wait(240)
        return text

    plant(stall_the_first)
    arguments = best, {("exp", F32): None}
    child = multiprocessing.get_context("fork").Process(target=trusted_target, args=arguments, daemon=True)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(trusted_target, *arguments)
        began.wait(60)
        child.start()
        child.join(120)
        go_on.set()
    assert child.exitcode == 0


def exp_and_log(x):
    return np.exp(x), np.log(x + 2)


def test_exp_of_ones_is_right_with_one_warning(plant, target, tmp_path):
    lanes = target.vector_bytes // 4
    plant(only_lane_0_right(lanes))
    function, x = assay.jit(exp_and_log), np.ones((3, 3), np.float32)
    with recorded() as caught:
        for _ in range(2):
            np.testing.assert_allclose(function(x), exp_and_log(x), rtol=3e-7)
    (warning,) = caught
    (script,) = tmp_path.glob("assay-fault-*.py")
    line = f"{__file__}:{exp_and_log.__code__.co_firstlineno + 1}"
    assert warning.category is assay.AssayWarning
    for part in ("float32 exp", line, target.name, llvm_version(), "index 1", "0.36787945", str(script)):
        assert part in str(warning.message)
    assert f"lanes 1-{lanes - 1} of {lanes}" in str(warning.message)


@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize("change", [wrong_in_vectors, wrong_everywhere])
def test_other_functions_of_the_kernel_stay_vectorised(plant, target, change, dtype):
    def mixed(x):
        return np.exp(x) + np.sqrt(x)

    texts, x = plant(change), np.linspace(0, 3, 203).astype(dtype.numpy)
    with warned("float32 exp") as caught:
        result = assay.jit(mixed)(x)
    np.testing.assert_allclose(result, mixed(x), rtol=3 * np.finfo(x.dtype).eps)
    (kernel,) = (text for text in texts if "llvm.sqrt" in text and "@selftest_" not in text)
    assert len(caught) == 1 and WRONG not in kernel
    assert f"llvm.sqrt.v{target.vector_bytes // 4}f32" in kernel
    assert ("@exp(" in kernel) == (change is wrong_everywhere)


@pytest.mark.parametrize("spoiled", ["splat (float {})", "{}"], ids=["vectors", "everywhere"])
def test_stepped_down_power_of_constants_and_scalars(plant, spoiled):
    def powers(x, y):
        return x**2.5, 3**x, x**y, x**x, x ** x[3], (-x) ** 5

    coefficient = number_text(float(np.float32(NUMBERS["expm1", 32][1])), F32)
    plant(lambda text: text.replace(spoiled.format(coefficient), spoiled.format(WRONG)))
    x = np.linspace(0, 3, 50, dtype=np.float32)
    with warned("float32 power") as caught:
        np.testing.assert_allclose(assay.jit(powers)(x, 1.75), powers(x, 1.75), rtol=4e-7)
    assert len(caught) == 1 and str(caught[0].message).count("failed its check") == 1


def test_strict_raises(plant):
    plant(wrong_in_vectors)
    with pytest.raises(assay.AssayError, match=r"float32 exp at .* failed its check"):
        assay.jit(exp_and_log, strict=True)(np.ones((3, 3), np.float32))
