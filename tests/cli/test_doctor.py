import json
import os
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from assay.check import selftest
from assay.cli import doctor
from assay.cli.main import main
from assay.llvm import module
from assay.llvm.machine import host, llvm_version


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "assay", *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


@pytest.fixture
def two_functions(monkeypatch):
    monkeypatch.setattr(doctor, "TESTED_FUNCTIONS", ("exp", "sqrt"))


@pytest.fixture
def faulty_sqrt(two_functions, monkeypatch, tmp_path):
    """Vectors of float32 take the floor in place of the root."""
    original = module.module_text
    monkeypatch.setattr(
        module, "module_text", lambda *a: re.sub(r"sqrt(\.v\d+f32)", r"floor\1", original(*a))
    )
    monkeypatch.setenv("ASSAY_DUMP_DIR", str(tmp_path))
    selftest.forget()
    yield
    selftest.forget()


def test_json_covers_every_function_and_dtype():
    done = command("doctor", "--json", ASSAY_NUM_THREADS="3")
    assert (done.returncode, done.stderr) == (0, "")
    findings = json.loads(done.stdout)
    assert (findings["format_version"], findings["ok"], findings["threads"]) == (1, True, 3)
    assert list(findings["versions"]) == ["Assay", "Python", "NumPy", "llvmlite", "LLVM"]
    results = {(result["function"], result["dtype"]): result["worst_ulp"] for result in findings["self_test"]}
    assert len(results) == 4 * len(selftest.TESTED_FUNCTIONS)
    for (_, dtype), error in results.items():
        assert 0.4 < error <= (0.501 if dtype.endswith("16") else 2)


def test_tables(two_functions, each_target, capsys):
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    for part in (host().cpu, "Features", "Caches", "Threads", np.__version__, llvm_version(), "All 8 passed"):
        assert part in text
    assert re.search(rf"Target +{each_target},", text) and re.search(r"sqrt( +0\.50){4}", text)


def test_a_fault_in_the_tables(faulty_sqrt, capsys, tmp_path):
    assert main(["doctor"]) == 1
    text = capsys.readouterr().out
    (script,) = tmp_path.glob("*.py")
    assert re.search(r"sqrt( +FAULT \S+){3} +0\.50", text)
    for part in ("float32 sqrt failed its check", "one element at a time", str(script), "3 of 8 failed"):
        assert part in text


def test_a_fault_in_json(faulty_sqrt, capsys):
    assert main(["doctor", "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)
    faulty = [(result["function"], result["dtype"]) for result in findings["self_test"] if result["fault"]]
    assert faulty == [("sqrt", "float16"), ("sqrt", "bfloat16"), ("sqrt", "float32")] and not findings["ok"]


@pytest.mark.parametrize("setting", ["ASSAY_CPU", "ASSAY_NUM_THREADS"])
def test_a_bad_setting_is_told_in_one_line(setting):
    done = command("doctor", **{setting: "plenty"})
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(rf"assay: error: {setting}.*plenty.*\n", done.stderr)


@pytest.mark.parametrize(
    ("arguments", "status", "part"),
    [
        (["--help"], 0, "doctor"),
        (["doctor", "--help"], 0, "--json"),
        ([], 2, "usage"),
        (["nurse"], 2, "nurse"),
    ],
)
def test_usage(capsys, arguments, status, part):
    with pytest.raises(SystemExit) as raised:
        main(arguments)
    assert raised.value.code == status and part in "".join(capsys.readouterr())


def test_the_console_script_is_main():
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())["project"]
    assert pkgutil.resolve_name(project["scripts"]["assay"]) is main
