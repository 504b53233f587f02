"""Every sample in the docs runs, and what they quote from the source stands there. See docs/testing.md."""

import importlib
import itertools
import os
import re
import shlex
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest

import assay
from assay.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
NOT_RUN = {
    "pip install .": "it needs the network, and would replace the package under test",
    "make demo": "it needs the network, for its packages and a model",
    "make test": "it runs this test",
}
BLOCK = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)


def commands(block):
    return [words for line in block.splitlines() if (words := shlex.split(line, comments=True))]


def write_model():
    from onnx import TensorProto, helper, numpy_helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 16]) for name in "xy")
    weights = numpy_helper.from_array(np.random.default_rng(0).random((16, 16), np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "model", [x], [y], [weights])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), "model.onnx")
    np.savez("feed.npz", x=np.ones((8, 16), np.float32))


def run_command(words, monkeypatch):
    """One line of a shell. `assay` runs in this process, which has already paid for the imports."""
    if words[0] == "export":
        for setting in words[1:]:
            monkeypatch.setenv(*setting.split("=", 1))
        return
    with monkeypatch.context() as own:
        settings = list(itertools.takewhile(lambda word: "=" in word, words))
        if settings:
            run_command(["export", *settings], own)
        program, *arguments = words[len(settings) :]
        if program == "assay":
            assert main(arguments) == 0, words
            return
        # As in an active venv. A rank that spins would keep the one that it waits for off a busy machine.
        own.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        own.setenv("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
        own.setenv("MPIEXEC_TIMEOUT", "300")
        done = subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0 and "AssayWarning" not in done.stderr, done.stdout + done.stderr


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if {kind for kind, _ in BLOCK.findall(text)} - {"text"}]
)
def test_samples_run(page, cache_dir, tuning_clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    write_model()
    text, namespace = PAGES[page], {"__name__": "sample"}
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        for block in BLOCK.finditer(text):
            kind, code = block.groups()
            if named := re.match(r"(?:#|//) (\w+\.\w+)\n", code):
                later = [code for kind, code in BLOCK.findall(text, block.end()) if kind != "text"]
                assert named[1] in "".join(later), f"no sample uses {named[1]}"
                Path(named[1]).write_text(code)
            elif kind == "python":
                lines_before = "\n" * text.count("\n", 0, block.start(2))
                exec(compile(lines_before + code, ROOT / page, "exec"), namespace)
            elif kind == "sh":
                for words in commands(code):
                    if shlex.join(words) not in NOT_RUN:
                        run_command(words, monkeypatch)
            else:
                assert kind == "text", f"a block of the kind {kind!r} would not run"


@pytest.mark.parametrize("page", PAGES)
def test_no_sample_escapes(page):
    rest = BLOCK.sub("", PAGES[page])
    assert not re.search(r"```|~~~|<pre|\n\n {4}", rest), "start a block with ``` at the start of a line"


def test_commands_that_are_not_run_are_sound():
    shown = [code for text in PAGES.values() for kind, code in BLOCK.findall(text) if kind == "sh"]
    assert set(NOT_RUN) <= {shlex.join(words) for code in shown for words in commands(code)}
    everything, makefile = "\n".join(PAGES.values()), (ROOT / "Makefile").read_text()
    targets = set(" ".join(re.findall(r"^([\w -]+):", makefile, re.MULTILINE)).split())
    targets |= {f"bench-{path.stem}" for path in (ROOT / "benchmarks").iterdir()}
    assert set(re.findall(r"(?:`|^)make ([\w-]+)(?=`| [A-Z]+=| +#)", everything, re.MULTILINE)) <= targets
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = re.findall(r'(?:extra `|"\.\[)([\w,]+)', everything)
    assert named and set(",".join(named).split(",")) <= set(extras)


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for file, heading in re.findall(r'\]\(([\w./-]*)(?:#([\w-]+))?(?: "\w+")?\)', PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles], file
    paths = re.findall(r"(?<![\w/])(?:src|tests|tools|benchmarks|examples)/[\w/.]*[\w/]", PAGES[page])
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_paths_of_the_architecture_exist():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", PAGES["docs/architecture.md"])
    missing = [
        path for path in paths if not any((base / path).exists() for base in (ROOT, ROOT / "src/assay"))
    ]
    assert paths and missing == []


def test_the_limits_are_those_of_the_source():
    limits = re.findall(r'\[([\d,]+)( MiB)?\]\(\.\./src/([\w/]+)\.py "(\w+)"\)', PAGES["docs/limits.md"])
    assert len(limits) == PAGES["docs/limits.md"].count("../src/")
    for number, in_mebibytes, path, name in limits:
        actual = getattr(importlib.import_module(path.replace("/", ".")), name)
        assert actual == int(number.replace(",", "")) << (20 if in_mebibytes else 0), (path, name)


def test_the_quoted_messages_stand_in_the_source():
    # A long message is written as several literals in a row.
    sources = [re.sub(r'"\n\s*f?"', "", path.read_text()) for path in (ROOT / "src").rglob("*.py")]
    messages = re.findall(r"^\| `([^`]+)` \|", PAGES["docs/troubleshooting.md"], re.MULTILINE)
    source = "\n".join(sources)
    patterns = {message: ".+".join(map(re.escape, message.split("…"))) for message in messages}
    assert messages and [message for message in messages if not re.search(patterns[message], source)] == []


def test_every_setting_is_listed():
    source = "\n".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    listed = re.findall(r"^\| `(ASSAY_\w+)` \|", PAGES["docs/api.md"], re.MULTILINE)
    assert set(listed) == set(re.findall(r'"(ASSAY_\w+)"', source))
