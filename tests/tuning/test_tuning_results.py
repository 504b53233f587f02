"""Results that last: in the cache, in other processes, and in exported files."""

import json

import pytest
from tuning_helpers import A, B, by_name, keep_candidates, kernel_of, product, right, run_script

import assay
from assay.cache import Key, store
from assay.cli.main import main
from assay.tuning import add_candidate, export_results, import_results
from assay.tuning.records import Record, Subject

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

SCRIPT = """
    from assay import generate
    generate.candidates = lambda *given, every=generate.candidates: every(*given)[:2]
    def crashes(out, a, b):
        open(os.environ["LOG"], "a").write("ran\\n")
        os.abort()
    @assay.jit
    def jitted(a, b):
        return a @ b
    assay.tuning.add_candidate("matmul", "jitted", lambda out, a, b: np.copyto(out, jitted(a, b)))
    assay.tuning.add_candidate("matmul", "crashes", crashes)
    for rows in os.environ["ROWS"].split():
        report = assay.explain(assay.jit(product, tune=True), A[: int(rows)], B)
        (kernel,) = report.kernels
        assert kernel.candidates[-2].status in ("ok", "invalid_timing"), kernel.candidates[-2]
        print(kernel.tuning, kernel.candidates[-1].status, kernel.chosen, kernel.candidates[0].seconds)
    print(assay.tuning.worker._worker.is_running if hasattr(assay.tuning, "worker") else False)
"""


def test_a_second_process_tunes_nothing_and_a_crash_is_not_repeated(cache_dir, tmp_path):
    log = tmp_path / "log"
    first, _ = run_script(tmp_path, SCRIPT, LOG=str(log), ROWS="24")
    assert first.startswith("measured crashed")
    again = [first.replace("measured", "stored"), "False"]
    assert run_script(tmp_path, SCRIPT, LOG=str(log), ROWS="24") == again
    for program in cache_dir.glob("assay-program-*"):
        program.unlink()
    same, other, _ = run_script(tmp_path, "\n\n" + SCRIPT, LOG=str(log), ROWS="24 12")
    assert same == again[0] and other.startswith("measured crashed")
    assert log.read_text() == "ran\n"


@pytest.fixture
def exported(cache_dir, tmp_path, monkeypatch):
    """Gives a function that edits the exported result, and imports it."""
    keep_candidates(monkeypatch, lambda own: own[:2])
    kernel_of()
    path = tmp_path / "results.json"
    assert export_results(path) == 1

    def edit(change):
        document = json.loads(path.read_text())
        change(document["results"][0])
        (edited := tmp_path / "edited.json").write_text(json.dumps(document), "utf-16")
        return import_results(edited)

    edit.path = path
    return edit


def choose(number):
    return lambda result: result.update(chosen=result["candidates"][number]["name"])


def test_an_imported_choice_replaces_a_cached_program_but_steers_no_untuned_one(exported):
    for number in (1, 0, 1):
        assert exported(choose(number)) == 1
        kernel = kernel_of()
        assert (kernel.chosen, kernel.tuning) == (kernel.candidates[number].name, "stored")
        assert kernel.verdict == "passed"
    assert kernel_of(tune=False).chosen == kernel.candidates[0].name


def test_a_choice_that_is_gone_is_tuned_again(exported):
    def rename(result):
        result["candidates"].append(result["candidates"][0] | {"name": "a tile of old"})
        result["chosen"] = "a tile of old"

    exported(rename)
    assert kernel_of().tuning == "measured"


def test_a_denylist_or_a_scratch_limit_overrules_a_stored_choice(exported, deny, monkeypatch):
    exported(lambda result: (choose(1)(result), result["candidates"][1].update(scratch_bytes=1 << 29)))
    with monkeypatch.context() as patch:
        patch.setenv("ASSAY_TUNE_SCRATCH", "1M")
        assert [c.status for c in kernel_of().candidates] == ["ok", "scratch_limit"]
    deny(f'algorithm = "{kernel_of().chosen}"')
    kernel = kernel_of()
    assert [c.status for c in kernel.candidates] == ["ok", "denylisted"] and kernel.tuning == "stored"


def test_results_for_another_cpu_are_noted_and_not_used(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(tmp_path / "other"))
    with pytest.warns(assay.AssayWarning, match="will not be used here.*1 for the CPU pentium"):
        exported(lambda result: result.update(cpu="pentium"))
    assert kernel_of().tuning == "measured"


def test_the_commands_carry_results_to_another_cache(exported, tmp_path, monkeypatch, capsys):
    assert main(["cache", "export", str(file := tmp_path / "fleet.json")]) == 0
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(tmp_path / "other"))
    assert main(["cache", "import", str(file)]) == 0
    assert capsys.readouterr().out.count("1 tuning result ") == 2
    assert kernel_of().tuning == "stored"
    assert main(["cache", "import", str(tmp_path / "missing")]) == 2
    assert main(["cache", "export", str(tmp_path / "missing" / "file")]) == 2
    monkeypatch.setenv("ASSAY_CACHE_SIZE", "0")
    assert main(["cache", "import", str(file)]) == 2
    errors = capsys.readouterr().err
    assert all(words in errors for words in ("can't read", "can't write", "the cache is off"))


def test_a_damaged_or_newer_file_adds_nothing(exported, tmp_path, monkeypatch):
    text = exported.path.read_text()
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(tmp_path / "other"))
    document = json.loads(text)
    for damaged, words in [
        (text[: len(text) // 2], "damaged or is not JSON"),
        ("[]", "holds no tuning results"),
        (text.replace('"version": 1', '"version": 2'), "newer than this Assay reads"),
        (text.replace('"ok"', '"fine"'), "'fine' is not a status"),
        (text.replace('"threads": ', '"threads": -'), "'threads' can't be"),
        (text.replace('"chosen": "', '"chosen": "x'), "not among its candidates"),
        (json.dumps(document | {"results": [*document["results"], {}]}), "in result 2, 'added' is missing"),
    ]:
        exported.path.write_text(damaged)
        with pytest.raises(ValueError, match=words):
            import_results(exported.path)
    assert export_results(exported.path) == 0


def test_a_stored_win_of_a_function_is_checked_before_use(cache_dir, deny, monkeypatch):
    def moody(out, a, b):
        import os

        right(out, a + ("BE_WRONG" in os.environ), b)

    deny('candidate = "* *"')
    add_candidate("matmul", "moody", moody)
    assert kernel_of().chosen == "moody"
    assert not list(cache_dir.glob("assay-program-*"))
    monkeypatch.setenv("BE_WRONG", "1")
    with pytest.warns(assay.AssayWarning, match="moody: wrong_result"):
        assert by_name(kernel_of())["moody"].status == "wrong_result"


def test_results_outlast_the_eviction_of_programs(exported, cache_dir, monkeypatch):
    monkeypatch.setenv("ASSAY_CACHE_SIZE", "200K")
    for threads in range(8):
        store().write(Key.of("program", "filler", Subject("", "", "", "", threads, "", ())), bytes(50_000))
    assert len(list(cache_dir.glob("assay-program-*"))) < 5
    assert kernel_of().tuning == "stored"


def test_the_format_and_the_keys_stay_as_released(exported):
    (result,) = json.loads(exported.path.read_text())["results"]
    assert result["problem"] == "(24,24,24) x0:f32[24,0,1] x1:f32[0,1,24] multiply sum/1 > x2:f32[24,1,0]"
    released = json.loads("""{
        "title": "t", "op": "matmul", "problem": "p", "cpu": "c", "target": "avx2", "threads": 2,
        "llvm": "22.1.0", "added": [], "limits": {"budget": 30.0, "timeout": 0.0, "scratch_bytes": 1},
        "chosen": "x", "candidates":
        [{"name": "x", "status": "ok", "message": "m", "seconds": 0.5, "scratch_bytes": 0, "noise": 0.01}]
    }""")
    record = Record.from_json(released)
    assert json.loads(json.dumps(record.to_json())) == released
    assert record.key.digest[:16] == "352c1f426dff9699"


def test_an_untuned_compile_loads_nothing_of_the_tuner(cache_dir, tmp_path):
    kernel_of(product, A, B)
    source = """
        for name in [name for name in sys.modules if name.startswith("assay.tuning")]:
            del sys.modules[name]
        assay.jit(product)(A, B)
        print([name for name in sys.modules if name.startswith(("assay.tuning", "cloudpickle", "rich"))])
    """
    assert run_script(tmp_path, source) == ["[]"]
