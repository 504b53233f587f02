"""`jit` with the cache on. A new `jit` of a function starts from nothing, as a new process would."""

import ctypes
import dataclasses
import json
import os
import resource
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from cache_helpers import COMPILED, HIT, Child, counted, files, python, told

import assay
import assay.programs.description
import assay.programs.making
from assay import ops
from assay.cache import sources
from assay.check import selftest
from assay.check.build import Avoid
from assay.check.faults import CheckError
from assay.check.program import CheckedProgram
from assay.compile import compile_graph
from assay.dump import Dump
from assay.ir.dtypes import F64
from assay.ir.graph import GraphBuilder, Op, TensorType, rewrite
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Condition, Symbol, symbol
from assay.ir.text import parse_graph
from assay.llvm import module
from assay.llvm.machine import host
from assay.llvm.toolchain import toolchain
from assay.ops.native import C_FUNCTION, NativeFunction
from assay.programs.description import Description
from assay.programs.making import make_image
from assay.programs.stored import StoredProgram
from assay.runtime.shared import runtime
from assay.target import choose_target
from assay.tuning.records import Limits
from assay.tuning.terms import Terms

pytestmark = [pytest.mark.usefixtures("cache_dir"), pytest.mark.filterwarnings("error::assay.AssayWarning")]

X = np.linspace(1, 2, 24).reshape(4, 6)


@pytest.fixture(autouse=True)
def usual_settings(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for the scripts that show a fault
    for name in ("ASSAY_CHECK", "ASSAY_DUMP_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def program_checks(monkeypatch):
    """A list that grows with each program check."""
    calls, real = [], CheckedProgram.__call__
    monkeypatch.setattr(CheckedProgram, "__call__", lambda *args: calls.append(1) or real(*args))
    return calls


def difference(x):
    return x - 0.5 * x[::-1]


def run(function=difference, *args, **options):
    """How a first call came by its code. The result must be NumPy's."""
    args = args or (X,)
    result, counts = counted(lambda: assay.jit(function, **{"strict": True} | options)(*args))
    np.testing.assert_allclose(result, function(*args), rtol=1e-12)
    return counts


# The key


def leaves(value, path=()):
    if type(value).__name__ == "Graph" or not dataclasses.is_dataclass(value):
        return [".".join(path)]
    fields = dataclasses.fields(value)
    return [leaf for f in fields for leaf in leaves(getattr(value, f.name), (*path, f.name))]


def changed(owner, path, change):
    name, _, rest = path.partition(".")
    old = getattr(owner, name)
    return dataclasses.replace(owner, **{name: changed(old, rest, change) if rest else change(old)})


def graph_of(function):
    return parse_graph(f"def main(x: f32[n]):\n y = elementwise(x, function={function!r})\n return y")


CHANGES = {
    "graph": lambda _: graph_of("absolute"),
    "signature.parameters": lambda _: (Parameter(strides=(2,)),),
    "signature.results": lambda _: (Result(into=0),),
    "signature.sizes": lambda _: (Symbol("m"),),
    "signature.conditions": lambda _: (Condition(symbol("n") - 3, ">="),),
    "signature.hints": lambda _: {Symbol("n"): 1000},
    **{
        path: lambda text: text + "x"
        for path in [
            *(f"target.{name}" for name in ("name", "triple", "cpu", "features")),
            *(f"toolchain.{name}" for name in ("assay", "llvm", "llvmlite", "numpy", "python")),
            *(f"toolchain.host.{name}" for name in ("triple", "cpu")),
        ]
    },
    **{f"target.{name}": lambda n: 2 * n for name in ("vector_bytes", "registers", "l1_bytes", "l2_bytes")},
    **dict.fromkeys(
        ["target.has_fma", "target.has_half", "checked", "avoid.fusion", "avoid.sharing"],
        lambda flag: not flag,
    ),
    **dict.fromkeys(
        ["toolchain.host.features", "toolchain.numpy_features", "avoid.passes", "avoid.kernels"],
        lambda names: names | {"x"},
    ),
    "target.masks_from": lambda _: 8,
    "target.stepped_down": lambda _: (("exp", "f32", 1),),
    "toolchain.libc": lambda _: "another",
    "threads": lambda count: count + 1,
    "terms": lambda _: Terms(limits=Limits(1.0, 1.0, 1)),
    "device": lambda _: "gpu-sim:sm_80:0",
    "model": lambda _: "another card",
    "choose": lambda _: min,
}


def test_each_field_changed_in_turn_gives_a_rebuild():
    graph = graph_of("negative")
    usual = Description(graph, Signature.plain(graph), choose_target(host()), 2, False, toolchain(), Avoid())
    assert sorted(CHANGES) == sorted(leaves(usual)), "every field needs a case"
    built = make_image(usual, Dump("main"))

    def is_hit(description):
        stored = StoredProgram.find(description, "main")
        return bool(stored) and stored.image(description.graph, lambda: built)[2]

    assert not is_hit(usual) and is_hit(changed(usual, "graph", lambda _: graph_of("negative")))
    for path, change in CHANGES.items():
        assert not is_hit(changed(usual, path, change)), path
        assert is_hit(changed(usual, path, change)) == (path != "choose"), path


def test_settings_reach_the_key(monkeypatch):
    assert [run(), run()] == [COMPILED, HIT]
    assert [run(check="off"), run(check="off")] == [COMPILED, HIT]
    with monkeypatch.context() as patch:
        patch.setattr(runtime().pool, "threads", 77)
        assert counted(lambda: assay.explain(difference, X))[1] == COMPILED
    real = assay.programs.description.choose_target
    monkeypatch.setattr(
        assay.programs.description, "choose_target", lambda *a: dataclasses.replace(real(*a), l2_bytes=99999)
    )
    assert [run(), run()] == [COMPILED, HIT]


def returning(array):
    """The bits of a constant, by way of a program."""
    builder = GraphBuilder()
    graph = builder.finish([builder.add(ops.Constant(array))])
    return counted(lambda: compile_graph(graph).call()[0].tobytes())


def test_constants_are_told_apart_by_bits_and_layout():
    nans = [np.array(struct.unpack("<d", struct.pack("<Q", 0x7FF8 << 48 | bit))[0]) for bit in (0, 1)]
    square = np.arange(900.0).reshape(30, 30)
    arrays = [np.array(0.0), np.array(-0.0), np.array(0), *nans, square, square.T, square.T.copy()]
    arrays += [square[::-1], square[:, ::2], square[:, 1::2], np.broadcast_to(square[0], (30, 30))]
    arrays += [np.where(square == 450, -1, square), square[:0], square.view(np.int64)]
    for expected in (COMPILED, HIT):
        assert [returning(array) for array in arrays] == [(array.tobytes(), expected) for array in arrays]


def test_large_constants_are_referred_to_and_packed_ones_come_back(cache_dir):
    def layer(seed):
        rng = np.random.default_rng(seed)
        table, weights = (assay.constant(rng.random(shape)) for shape in [(400, 300), (6, 40)])
        return lambda x: (x @ weights).sum() * table[::-1, 5:].T

    assert [run(layer(0)), run(layer(0)), run(layer(1)), run(layer(1))] == [COMPILED, HIT] * 2
    assert max(file.stat().st_size for file in files(cache_dir)) < 100_000


def test_what_a_callable_computes_is_not_stored():
    def calling(*functions):
        builder, type = GraphBuilder(), TensorType(F64, ())
        one = builder.add(ops.Constant.scalar(1, F64))
        graph = builder.finish([builder.add(ops.HostCall(f, "f", (type,)), one) for f in functions])
        return counted(lambda: [float(x) for x in compile_graph(graph, check="first").call()])

    def adding(number):
        return lambda x: [x + number]

    assert calling(*[adding(1)] * 2) == ([2, 2], COMPILED)
    assert calling(*[adding(2)] * 2) == ([3, 3], HIT)
    assert calling(adding(3), adding(4)) == ([4, 5], COMPILED)
    assert calling(adding(5), adding(6)) == ([6, 7], HIT)


def test_a_native_function_is_called_at_its_present_address():
    def calling(number):
        def write(buffers, sizes, stream):
            ctypes.c_double.from_address(buffers[1]).value = number
            return 0

        callback, builder = C_FUNCTION(write), GraphBuilder()
        function = NativeFunction(ctypes.cast(callback, ctypes.c_void_p).value)
        op = ops.NativeCall(function, "write", "digest", (TensorType(F64, ()),))
        graph = builder.finish([builder.add(op, builder.add(ops.Constant.scalar(1, F64)))])
        return counted(lambda: float(compile_graph(graph, check="first").call()[0])), callback

    first, second = calling(1), calling(2)
    assert (first[0], second[0]) == ((1, COMPILED), (2, HIT))


def test_no_other_op_with_a_callable_could_be_folded():
    """`fold_constants` leaves these alone, and any op with regions."""

    def holds(kind, word):
        return any(word in str(field.type) for field in dataclasses.fields(kind))

    risky = {kind for kind in Op.registry.values() if holds(kind, "Callable") and not holds(kind, "Graph")}
    assert risky <= {ops.HostCall, ops.NativeCall, ops.Exchange}


def defined(source, file):
    scope = {"np": np}
    exec(compile(source, file, "exec"), scope)
    return scope["f"]


def test_a_moved_function_hits_and_names_its_present_lines():
    source = "def f(x):\n    y = x @ x.T\n    return np.linalg.cholesky(y - 1)\n"
    for file, blank_lines, expected in [("a.py", 0, COMPILED), ("b.py", 10, HIT)]:
        function = defined("\n" * blank_lines + source, file)
        with told() as messages:
            assert run(function, 3 * np.eye(4, 6), strict=False) == expected
            with pytest.raises(np.linalg.LinAlgError) as raised:
                assay.jit(function)(np.zeros((4, 6)))
        place, report = f"{file}:{blank_lines + 3}", assay.explain(function, 3 * np.eye(4, 6))
        assert place in messages[0] and place in str(raised.value)
        assert (
            report.host_calls[0].source == place
            and report.kernels[0].source[0] == f"{file}:{blank_lines + 2}"
        )


def test_an_error_from_cached_code_names_the_present_line():
    for blank_lines, expected in [(0, COMPILED), (5, HIT)]:
        jitted = assay.jit(
            defined("\n" * blank_lines + "def f(x, n):\n    return x ** n", "a.py"), strict=True
        )
        assert counted(lambda f=jitted: f(np.arange(3), np.arange(3)))[1] == expected
        with pytest.raises(ValueError, match=rf"negative.*a\.py:{blank_lines + 2}"):
            jitted(np.arange(3), -np.arange(3))


def test_lines_that_are_split_differently_are_not_confused():
    for body, lines in [("y = x + 1; return y * y", [2]), ("y = x + 1\n    return y * y", [2, 3])]:
        report = assay.explain(defined(f"def f(x):\n    {body}", "a.py"), X)
        assert report.kernels[0].source == [f"a.py:{line}" for line in lines]


# The checks


def test_the_program_check_is_skipped_only_once_it_has_passed(program_checks):
    assert not assay.explain(difference, X).cached  # stores the code, but makes no call
    assert (run(), len(program_checks)) == (HIT, 1)
    assert (run(), len(program_checks)) == (HIT, 1)
    always = assay.jit(difference, check="always")
    assert counted(lambda: (always(X), always(X)))[1] == HIT and len(program_checks) == 3


def test_a_verdict_does_not_pass_to_a_rebuilt_image(cache_dir, program_checks):
    run()
    files(cache_dir, "program")[0].unlink()
    assay.explain(difference, X)
    assert (run(), len(program_checks)) == (HIT, 2)


def test_unchecked_code_never_serves_a_checked_call(program_checks):
    assert [run(check="off"), run(), len(program_checks)] == [COMPILED, COMPILED, 1]


def test_explain_shows_the_stored_verdicts():
    jitted = assay.jit(difference)
    cold = assay.explain(jitted, X)
    jitted(X)
    warm = assay.explain(difference, X)
    assert (cold.cached, warm.to_dict()["cached"]) == (False, True) and "read from the cache" in str(warm)
    assert warm.kernels == cold.kernels and warm.kernels[0].verdict == "passed"
    assert warm.program_checks == ["passed, whole: 24 elements (from the cache)"]


def told_every_time(cache_dir, culprit):
    for _ in range(2):
        with told() as messages:
            run(strict=False)
        assert culprit in messages[0] and files(cache_dir, "program") == files(cache_dir, "verdict") == []
        with pytest.raises(CheckError, match=culprit):
            run()
        assert files(cache_dir, "program") == []


def test_a_faulty_kernel_is_not_stored(monkeypatch, cache_dir):
    real = module.module_text

    def spoiled(*args):
        text = real(*args)
        return text.replace("5.000000e-01", "0.25").replace("fneg", "freeze") if "@kernel0(" in text else text

    monkeypatch.setattr(module, "module_text", spoiled)
    told_every_time(cache_dir, "kernel0")


def test_an_image_that_fails_its_program_check_is_removed(monkeypatch, cache_dir):
    def planted(graph):
        wrong = ops.Elementwise("add")
        return rewrite(graph, lambda b, node, xs: b.add(wrong, *xs) if node.op.label == "subtract" else None)

    monkeypatch.setattr(assay.programs.making, "GRAPH_PASSES", (planted, *assay.programs.making.GRAPH_PASSES))
    assay.explain(difference, X)
    assert len(files(cache_dir, "program")) == 1
    told_every_time(cache_dir, "the pass planted")


def test_a_self_test_that_passed_is_not_run_again(monkeypatch):
    tested, real = [], selftest.run_trials
    monkeypatch.setattr(selftest, "run_trials", lambda target, new: tested.extend(new) or real(target, new))
    for function in (lambda x: np.exp(x), lambda x: np.exp(x) + np.log(x)):
        selftest.forget()
        assert run(function) == COMPILED
    assert list(map(str, tested)) == ["float64 exp", "float64 log"]


def test_a_dump_is_written_despite_the_cache(monkeypatch, tmp_path):
    run()
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path / "dump"))
    assert run() == COMPILED and list(tmp_path.glob("dump/*/*kernels.ll"))


# Bad folders, and other processes


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:20] + b"?" * 9 + data[29:]])
def test_damaged_entries_are_rebuilt(cache_dir, damage, program_checks):
    run()
    for file in cache_dir.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert [run(), run(), len(program_checks)] == [COMPILED, HIT, 2]


def test_a_full_disk_costs_a_warning_and_no_result():
    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with told() as messages:
            return run(), run(), messages

    first, second, (message,) = Child(on_a_full_disk).result()
    assert first == second == COMPILED and "can't write to the cache folder" in message


def test_a_refused_folder_costs_a_warning_and_no_result(cache_dir):
    run()
    cache_dir.chmod(0o777)
    with told() as messages:
        assert run() == run() == COMPILED
    assert len(messages) == 1 and "is refused: it is writable by other users" in messages[0]


def test_one_of_eight_processes_compiles():
    assert sorted(child.result() for child in [Child(run) for _ in range(8)]) == [HIT] * 7 + [COMPILED]


def test_code_outlives_its_entry(cache_dir):
    run()
    jitted = assay.jit(difference)
    jitted(X)
    shutil.rmtree(cache_dir)
    np.testing.assert_allclose(jitted(X), difference(X))


WARM_START = """
import json, sys, warnings
import numpy as np
import assay
from llvmlite.binding import TargetMachine

emitted, emit = [], TargetMachine.emit_object
TargetMachine.emit_object = lambda *args: emitted.append(1) or emit(*args)
def f(x, w):
    return np.linalg.inv(np.exp(x @ w) / x.sum(axis=1, keepdims=True))
warnings.simplefilter("ignore")
x, w = np.random.default_rng(0).random((2, 9, 9))
before = set(sys.modules)
result = assay.jit(f)(x, w)
assert np.allclose(result, f(x, w))
print(json.dumps([len(emitted), assay.stats(), sorted(set(sys.modules) - before), result.tobytes().hex()]))
"""


def test_a_warm_start_generates_no_code_and_loads_no_check():
    cold, warm = (json.loads(python(WARM_START, PYTHONHASHSEED=seed)) for seed in "12")
    assert cold[0] >= 3 and {"assay.check.kernel", "assay.check.program"} < set(cold[2])
    assert (warm[0], warm[1], warm[3]) == (0, cold[1] | {"compiles": 0, "cache_hits": 1}, cold[3])
    assert all(name.startswith("assay.tracing.") for name in warm[2])


@pytest.mark.full
def test_random_programs_give_the_same_bits_from_the_cache():
    code = "import cache_sweep; cache_sweep.main(20)"
    cold, warm = (json.loads(python(code, PYTHONHASHSEED=seed)) for seed in "12")
    assert warm["outcomes"] == cold["outcomes"]
    assert cold["compiles"] > 40 and cold["host_calls"] > 0
    assert (warm["compiles"], warm["cache_hits"]) == (0, cold["compiles"] + cold["cache_hits"])


@pytest.mark.full
def test_many_random_programs_give_the_same_bits_from_the_cache():
    code = "import cache_sweep; cache_sweep.main(400)"
    cold, warm = (json.loads(python(code, PYTHONHASHSEED=seed)) for seed in "12")
    assert warm["outcomes"] == cold["outcomes"] and warm["compiles"] == 0


EDITING = """
import pathlib, sys
import numpy as np
import assay
if len(sys.argv) > 1:
    with pathlib.Path(assay.__file__).with_name("check").joinpath("kernel", "trials.py").open("a") as file:
        file.write("# edited\\n")
assay.jit(lambda x: x + 1, check="off")(np.ones(3))
print(assay.stats()["compiles"])
"""


def test_assays_own_code_is_in_the_key(tmp_path, cache_dir):
    package = Path(assay.__file__).parent
    shutil.copytree(package, tmp_path / "assay", ignore=shutil.ignore_patterns("__pycache__"))
    copy = {"PYTHONPATH": str(tmp_path)}
    assert python(EDITING) == "1\n"
    assert python(EDITING, "edit after the import", **copy) == "0\n"  # only the content counts
    assert python(EDITING, **copy) == "1\n"


def test_nothing_is_stored_once_the_source_has_changed_under_a_process(monkeypatch, tmp_path, cache_dir):
    (source := tmp_path / "source" / "lazy.py").parent.mkdir()
    source.write_text("a = 1")
    monkeypatch.setattr(sources, "_ROOT", str(source.parent))
    assert sources._read()[0] is None, "it was written after the import began"
    monkeypatch.setattr(sources, "_STAMPS", sources._stamps())
    assert run(check="off") == COMPILED and len(files(cache_dir, "program")) == 1
    source.write_text("a = 2")
    os.utime(source, (1, 1))
    assert [run(check="off"), run(), run()] == [HIT, COMPILED, COMPILED]
