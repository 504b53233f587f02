"""What the user sees when a kernel fails its check."""

import base64
import dataclasses
import re
import subprocess
import sys
import tracemalloc
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
from mutant_programs import FIRST_SIZE, PROGRAMS, SIZES, Example, make_arguments
from warning_records import recorded

import assay
from assay import generate
from assay.check import kernel as kernel_check
from assay.check import program, selftest
from assay.llvm import module
from assay.llvm.machine import host, llvm_version
from assay.ops import FUNCTIONS
from assay.target import choose_target

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

TARGET = choose_target(host())
LANES = TARGET.vector_bytes // 4
X, Y = np.random.default_rng(0).standard_normal((2, 8 * LANES + 3)).astype(np.float32)


def difference(x, y):
    return x - y


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """`plant(change)` changes the text of each kernel's first candidate, or of `every` candidate."""
    original = module.module_text
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path))
    for name in ("ASSAY_CHECK", "ASSAY_CPU"):
        monkeypatch.delenv(name, raising=False)

    def install(change, every=False):
        def changed(*args):
            text = original(*args)
            return change(text) if re.search(r"@kernel\d+" + ("" if every else r"\("), text) else text

        monkeypatch.setattr(module, "module_text", changed)

    return install


def adds(text):
    return text.replace("= fsub ", "= fadd ")


def only_lane_0_subtracts(text):
    def spoil(found):
        name, type, operands = found.groups()
        picks = ", ".join(f"i32 {lane and LANES + lane}" for lane in range(LANES))
        return (
            f"{name}.right = fsub {type} {operands}\n{name}.wrong = fadd {type} {operands}\n"
            f"{name} = shufflevector {type} {name}.right, {type} {name}.wrong, <{LANES} x i32> <{picks}>"
        )

    return re.sub(rf"(%v\d+) = fsub (<{LANES} x float>) (.*)", spoil, text)


def drops_the_tail(text):
    return re.sub(r"  (call void @llvm\.masked\.store|store float .*align).*", "", text)


def clears_an_input(text):
    return re.sub(r"= load <\d+ x float>, ptr (%v\d+), align 4", r"\g<0>\nstore float 0.0, ptr \1", text)


def stores_too_early(text):
    store = r"store (<\d+ x float> %v\d+), ptr (%v\d+), align 4"
    early = r"%early = getelementptr float, ptr \2, i64 -1000\nstore \1, ptr %early, align 4\n\g<0>"
    return re.sub(store, early, text, count=1)


def does_nothing(text):
    return re.sub(r"define i64 @kernel.*", r"\g<0>\nat_once:\n  ret i64 0", text)


def with_one_warning(function, *args):
    with recorded() as seen:
        result = function(*args)
    assert [warning.category for warning in seen] == [assay.AssayWarning]
    return result, seen[0]


def test_the_warning_says_what_went_wrong_and_where(plant):
    plant(only_lane_0_subtracts)
    compiled = assay.jit(difference)
    result, warning = with_one_warning(compiled, X, Y)
    np.testing.assert_array_equal(result, X - Y)
    line, message = difference.__code__.co_firstlineno + 1, str(warning.message)
    assert (warning.filename, warning.lineno) == (__file__, line)
    assert message.startswith(f"difference: kernel0 (subtract) at {__file__}:{line} failed its check")
    assert f"on {TARGET.name} with LLVM {llvm_version()}" in message
    index, got, expected = re.search(r"holds (\S+) at index (\d+), where (\S+) is right", message).group(
        2, 1, 3
    )
    assert 0 < int(index) < LANES and float(got) != float(expected)
    assert f"wrong are lanes 1-{LANES - 1} of {LANES}" in message
    np.testing.assert_array_equal(compiled(Y, X), Y - X)  # and no second warning


@pytest.mark.parametrize(
    ("fault", "words", "status"),
    [
        (drops_the_tail, f"holds nothing new at index {8 * LANES}, .*only the tail", "wrong_result"),
        (does_nothing, "holds nothing new at index 0, .*all elements", "wrong_result"),
        (clears_an_input, "an input holds 0.0", "redzone_modified"),
        (stores_too_early, "the memory around its result holds .* at index -1000", "redzone_modified"),
    ],
)
def test_each_kind_of_damage_is_named_and_kept_from_the_user(plant, fault, words, status):
    plant(fault)
    x, y = X.copy(), Y.copy()
    result, warning = with_one_warning(assay.jit(difference), x, y)
    np.testing.assert_array_equal([result, x, y], [X - Y, X, Y])
    assert re.search(words, str(warning.message))
    with warnings.catch_warnings(action="ignore"):
        assert assay.explain(difference, x, y).kernels[0].candidates[0].status == status


def test_only_the_faulty_kernel_steps_down_to_its_next_candidate(plant):
    def two_kernels(x, y, table):
        return x - y, table.max(axis=1)

    args = X, Y, np.arange(35.0).reshape(5, 7)
    before = {kernel.ops[0]: kernel for kernel in assay.explain(two_kernels, *args).kernels}
    plant(adds)
    report, warning = with_one_warning(assay.explain, two_kernels, *args)
    after = {kernel.ops[0]: kernel for kernel in report.kernels}
    assert after["max"] == before["max"]
    first, second, *_ = before["subtract"].candidates
    rejected, taken, *others = after["subtract"].candidates
    assert (rejected.name, rejected.status) == (first.name, "wrong_result")
    assert (taken.name, taken.status, after["subtract"].chosen) == (second.name, "ok", second.name)
    assert {other.status for other in others} == {"not_tried"}
    assert after["subtract"].verdict == "passed"
    assert f"`{second.name}` passed, and runs in its place" in str(warning.message)
    assert f"rejected {first.name}: {rejected.message}" in " ".join(str(report).split())


def test_a_fault_in_every_wide_vector_leaves_narrower_code(plant):
    plant(only_lane_0_subtracts, every=True)
    report, _ = with_one_warning(assay.explain, difference, X, Y)
    narrower = f"vectors of {2 * LANES} bytes" if LANES > 4 else "no vectors"
    assert narrower in report.kernels[0].chosen


def test_explain_lists_every_rejected_candidate_when_numpy_runs(plant):
    plant(adds, every=True)
    report, _ = with_one_warning(assay.explain, difference, X, Y)
    (kernel,) = report.kernels
    assert (kernel.verdict, kernel.chosen) == ("replaced", "NumPy reference")
    assert {candidate.status for candidate in kernel.candidates[:-1]} == {"wrong_result"}
    assert "no vectors" in kernel.candidates[-2].name


_KINDS = ["branches", "in place", "transposed", "column sums", "argmax", "softmax", "row scan", "epilogue"]


@pytest.mark.parametrize(
    ("name", "size"),
    [
        pytest.param(name, size, marks=() if name in _KINDS else pytest.mark.full)
        for name in PROGRAMS
        for size in SIZES
    ],
)
def test_numpy_stands_in_when_every_candidate_is_wrong(plant, monkeypatch, name, size):
    subject = PROGRAMS[name]
    compiled = assay.jit(subject.function)
    if size == "symbolic":
        compiled(*make_arguments(subject, FIRST_SIZE))
    every = generate.candidates
    monkeypatch.setattr(generate, "candidates", lambda *args: every(*args)[-1:])  # to save compiling them all
    plant(does_nothing, every=True)
    first, *later = (Example(subject, shape, data) for shape in SIZES[size] for data in ("ordinary", "rare"))
    is_right, warning = with_one_warning(first.is_right, compiled)
    assert is_right and "No candidate passed, so NumPy runs in its place" in str(warning.message)
    assert all(example.is_right(compiled) for example in later)


@pytest.mark.parametrize("function", [lambda x, y: np.abs(x - y).max(axis=1), lambda x, y: (x * y + 1).sum()])
def test_the_stand_in_works_in_pieces(plant, function):
    args = [np.random.default_rng(0).random(shape, np.float32) for shape in [(8000, 1), (4000,)]]
    plant(does_nothing, every=True)
    compiled = assay.jit(function)
    with_one_warning(compiled, *args)
    tracemalloc.start()
    try:
        result = compiled(*args)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(result, function(*args), rtol=1e-5)
    assert 1 << 20 < peak < 64 << 20  # one whole intermediate would take 122 MiB


def test_strict_raises_and_leaves_the_arguments_alone(plant):
    def update(x, y):
        x -= y

    plant(adds)
    compiled, x = assay.jit(update, strict=True), X.copy()
    for _ in range(2):
        with pytest.raises(assay.AssayError, match=r"kernel0 \(subtract.* failed its check") as raised:
            compiled(x, Y)
        assert isinstance(raised.value, RuntimeError)
    np.testing.assert_array_equal(x, X)


def test_explain_says_how_each_kernel_was_checked():
    def check_of(length, **options):
        x = np.ones(length, np.float32)
        report = assay.explain(assay.jit(difference, **options), x, x)
        (kernel,) = report.kernels
        assert f"check {kernel.verdict}, {kernel.checked}" in " ".join(str(report).split())
        return kernel.verdict, kernel.checked.partition(":")[0]

    assert check_of(100, check="first") == ("passed", "whole")
    assert check_of(3_000_000, check="first") == ("passed", "at a smaller size")
    assert check_of(100, check="off") == ("unchecked", "checks are off")


def test_a_result_with_no_digits_left_is_inconclusive():
    def only_noise(x):
        return np.exp(x) - np.exp(x)

    (kernel,) = assay.explain(assay.jit(only_noise, check="first"), X).kernels
    assert kernel.verdict == "inconclusive"
    assert kernel.candidates[0].status == "ok"


def _constant_product(x, weights=assay.constant(np.full((64, 48), 1234.5, np.float32))):  # noqa: B008
    return x @ weights - x[:, :48]


@pytest.mark.parametrize(
    ("function", "shapes"), [(difference, [(100,), (100,)]), (_constant_product, [(40, 64)])]
)
def test_the_script_shows_the_fault_without_assay_or_the_users_data(plant, tmp_path, function, shapes):
    plant(lambda text: re.sub(r"(%v\d+) = fsub (.*)", r"\1 = fadd \2 ; planted", text))
    secret = np.float32(1234.5)
    _, warning = with_one_warning(assay.jit(function), *(np.full(shape, secret) for shape in shapes))
    script = Path(re.search(r"the script (\S+\.py)", str(warning.message))[1])
    source = script.read_text()

    def run(source):
        script.write_text("import sys; sys.modules['assay'] = None\n" + source)
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
        assert done.stdout.startswith("got "), done.stderr  # a traceback exits with 1 too
        return done.returncode

    assert run(source) == 1
    assert run(re.sub(r"fadd (.*) ; planted", r"fsub \1", source)) == 0
    packed = re.findall(r"\(\d+, '([\w+/=]+)'", source)
    assert len(packed) >= 3
    assert not any(secret.tobytes() in zlib.decompress(base64.b64decode(data)) for data in packed)
    assert "1234.5" not in source and __file__ not in source


@pytest.mark.parametrize(
    ("variable", "option", "is_checked"),
    [(None, "off", False), ("off", None, False), ("off", "first", True), ("always", None, True)],
)
def test_the_option_comes_before_the_environment(plant, monkeypatch, variable, option, is_checked):
    plant(adds)
    if variable:
        monkeypatch.setenv("ASSAY_CHECK", variable)
    compiled = assay.jit(difference, check=option)
    result = with_one_warning(compiled, X, Y)[0] if is_checked else compiled(X, Y)
    np.testing.assert_array_equal(result, X - Y if is_checked else X + Y)


def test_always_finds_a_fault_that_only_one_later_input_shows(plant):
    def spoil(found):
        name, type, x, y = found.groups()
        needle = "1234.5" if type == "float" else "splat (float 1234.5)"
        mask = type.replace("float", "i1")
        return (
            f"{name}.right = fsub {type} {x}, {y}\n{name}.rare = fcmp oeq {type} {x}, {needle}\n"
            f"{name} = select {mask} {name}.rare, {type} {y}, {type} {name}.right"
        )

    plant(lambda text: re.sub(r"(%v\d+) = fsub (.*float>?) (%v\d+), (%v\d+)", spoil, text))
    rare = np.where(np.arange(len(X)) == 5, np.float32(1234.5), X)
    first, always = (assay.jit(difference, check=check) for check in ("first", "always"))
    first(X, Y), always(X, Y)
    assert first(rare, Y)[5] == Y[5]  # no seeded data can find this one
    result, warning = with_one_warning(always, rare, Y)
    np.testing.assert_array_equal(result, rare - Y)
    assert "kernel0 (subtract)" in str(warning.message) and "at index 5" in str(warning.message)


@pytest.mark.parametrize(("check", "later"), [("first", []), ("always", ["Examination"] * 3)])
def test_later_calls_check_no_kernel_again(monkeypatch, check, later):
    calls = []
    for owner, name in ((kernel_check, "check_kernel"), (program, "Examination")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, n=name, real=real: calls.append(n) or real(*args))
    compiled = assay.jit(difference, check=check)
    for length in (50, 60):  # the second length compiles for all others
        compiled(X[:length], Y[:length])
    assert calls == ["check_kernel", "Examination"] * 2
    for length in (60, 7, 33):
        np.testing.assert_array_equal(compiled(X[:length], Y[:length]), (X - Y)[:length])
    assert calls[4:] == later


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_wrong_numpy_function_gets_no_right_kernel_rejected(monkeypatch, dtype):
    spoiled = []

    def wrong_exp(x):
        if x.dtype != np.float64:
            return np.exp(x)
        spoiled.append(x.size)
        return np.exp(x) * 1.001

    monkeypatch.setitem(FUNCTIONS, "exp", dataclasses.replace(FUNCTIONS["exp"], reference=wrong_exp))
    selftest.forget()
    compiled, x = assay.jit(lambda x: np.exp(x) * 2, check="first"), X.astype(dtype)
    (kernel,) = assay.explain(compiled, x).kernels
    assert spoiled and (kernel.verdict, kernel.candidates[0].status) == ("passed", "ok")
    np.testing.assert_allclose(compiled(x), np.exp(x) * 2, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "function",
    [
        lambda y: np.cumsum(np.broadcast_to(y, (5000, 40)), axis=0),
        lambda y: np.broadcast_to(y[:, None], (40, 5000)) @ np.broadcast_to(y, (5000, 40)),
    ],
)
def test_long_sums_of_equal_terms_are_no_fault(function, dtype):
    y = np.linspace(0.1, 1, 40, dtype=dtype)
    np.testing.assert_allclose(assay.jit(function, check="first", strict=True)(y), function(y), rtol=1e-3)


def test_a_fault_on_subnormals_other_than_the_least_is_found(plant):
    def flush(found):
        name, kind, operand = found.groups()
        whole, mask = kind.replace("double", "i64"), kind.replace("double", "i1")
        return (
            f"{name}.bits = bitcast {kind} {operand} to {whole}\n"
            f"{name}.from2 = sub {whole} {name}.bits, splat (i64 2)\n"
            f"{name}.faint = icmp ult {whole} {name}.from2, splat (i64 {2**48})\n"
            f"{name}.kept = select {mask} {name}.faint, {kind} zeroinitializer, {kind} {operand}\n"
        ) + found[0].replace(f" {operand})", f" {name}.kept)")

    plant(lambda text: re.sub(r"(%\w+) = call (<\d+ x double>) @llvm\.fabs\.\w+\(.*? (%\w+)\)", flush, text))
    fast, x = assay.jit(lambda x: np.log(np.abs(x))), np.ones(200)
    with pytest.warns(assay.AssayWarning, match="failed its check"):
        fast(x)
    np.testing.assert_allclose(fast(x * 3e-320), np.log(x * 3e-320), 1e-15)
