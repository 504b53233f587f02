import contextlib
import io
import json
import os
import pty
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

from assay.cli.main import main

W = np.random.default_rng(0).standard_normal((8, 16), np.float32)
X = np.random.default_rng(1).standard_normal((5, 8), np.float32)


def save(name, nodes, inputs, outputs):
    arguments = [
        helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, shape) for x, shape in inputs.items()
    ]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph(nodes, "g", arguments, results, [numpy_helper.from_array(W, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), name)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_CHECK", "off")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "dense"),
        helper.make_node("Add", ["a", "b"], ["../y"]),
    ]
    save("m.onnx", nodes, {"x": ["batch", 8], "b": ["batch", 1]}, ["../y"])
    np.save("x.npy", X)


@pytest.fixture
def command(capsys):
    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_run_reads_files_writes_outputs_and_compares(command):
    np.savez("b.npz", b=X[:, :1])
    status, out, err = command("run m.onnx -i x=x.npy -i b.npz -o out.npz --runs 20 --compare --json")
    assert (status, err) == (0, "")
    assert zipfile.ZipFile("out.npz").namelist() == ["..%2Fy.npy"]
    assert_allclose(np.load("out.npz")["..%2Fy"], X @ W + X[:, :1], atol=1e-5)
    found = json.loads(out)
    assert found["outputs"] == [{"name": "../y", "dtype": "float32", "shape": [5, 16]}]
    assert (found["format_version"], found["host_calls"], found["compare"]["agrees"]) == (1, 0, True)
    times = found["latency_seconds"]
    assert times["runs"] == 20
    assert 0 < times["min"] <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]


@pytest.mark.parametrize(
    ("options", "rows"), [("", 1), ("-s batch=3", 3), ("-s x=4x8", 4), ("-i x=x.npy", 5)]
)
def test_random_inputs_take_the_sizes_given(command, options, rows):
    status, out, _ = command(f"run m.onnx --runs 1 {options}")
    assert status == 0
    assert all(
        text in out for text in (f"b: float32 [{rows}, 1], random", f"../y: float32 [{rows}, 16]", "p99")
    )


@pytest.mark.filterwarnings("ignore:.*host call")
def test_strings_are_compared_and_written(command):
    save("text.onnx", [helper.make_node("Cast", ["i"], ["y"], to=onnx.TensorProto.STRING)], {"i": [2]}, ["y"])
    np.save("i.npy", np.float32([1.5, -0.25]))
    assert command("run text.onnx -i i.npy -o out.npz --runs 1 --compare --threads 9999999999")[0] == 0
    assert np.load("out.npz")["y"].tolist() == ["1.5", "-0.25"]
    assert "0 kernels, 1 host call" in command("explain text.onnx")[1]


def test_a_difference_from_onnx_runtime_gives_status_1(command):
    save("noise.onnx", [helper.make_node("RandomNormalLike", ["x"], ["y"])], {"x": [50]}, ["y"])
    status, out, _ = command("run noise.onnx --runs 1 --compare")
    assert (status, "y DIFFERS" in out) == (1, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("explain x.npy", "no ONNX model, but a NumPy array"),
        ("run m.onnx -i x.npy", "2 inputs, so write NAME=x.npy"),
        ("run m.onnx -i z=x.npy", "no input 'z'"),
        ("run m.onnx -i b=x.npy", "input 'b': expected the shape [batch, 1], but got [5, 8]"),
        ("run m.onnx -i x=absent.npy", "can't read absent.npy: No such file"),
        ("run m.onnx -i x=m.onnx", "no .npy or .npz file"),
        ("run m.onnx -i x=x.npy -i x=x.npy", "given twice"),
        ("run m.onnx -s batsh=2", "did you mean 'batch'"),
        ("run m.onnx -s batch=two", "--size takes"),
        ("run m.onnx -s batch=100000000000000", "GB, and this machine has"),
        ("run m.onnx -s x=0x9999999999999x9999999999999", "GB, and this machine has"),
        ("run m.onnx -i x=x.npy -s x=7x8", "all that have 'x' come from files"),
        pytest.param(f"run m.onnx -o {'a' * 300}.npz", "can't write", id="a long name"),
        ("run m.onnx -o out.txt", "must end in .npz"),
        ("run m.onnx -o absent/out.npz", "no such writable folder"),
        ("run m.onnx --runs 0", "from 1 up"),
        ("tune m.onnx --budget nan", "a positive number"),
        ("tune m.onnx", "the cache is off"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(command, line, words):
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert words in err


def test_an_input_file_is_not_overwritten_and_a_missing_peer_is_named(command, monkeypatch):
    np.savez("in.npz", x=X)
    assert "would be overwritten" in command("run m.onnx -i in.npz -o in.npz")[2]
    assert list(np.load("in.npz")) == ["x"]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in command("run m.onnx --compare")[2]


def test_explain_gives_each_kernel_a_time(command):
    status, out, _ = command("explain m.onnx -s batch=64 --json")
    (kernel,) = json.loads(out)["kernels"]
    assert (status, kernel["ops"]) == (0, ["matmul", "add"])
    assert kernel["seconds"] > 0
    assert "'dense'" in kernel["source"][0]
    assert "100.0%" in command("explain m.onnx -s batch=64")[1]


def test_explain_for_a_gpu_that_is_not_here(command):
    line = "explain m.onnx -s batch=64 --device gpu-sim:gfx906"
    (kernel,) = json.loads(command(f"{line} --json")[1])["kernels"]
    assert kernel["seconds"] is None and "s_endpgm" in kernel["assembly"]
    status, out, _ = command(line)
    (used,), row = kernel["functions"], out.splitlines()[-1].split()
    assert (status, row[2:5]) == (0, [str(used["registers"]), "0", f"{used['shared_bytes']:,}"])
    status, _, message = command("explain m.onnx --device gpu-sim:sm_10")
    assert status == 2 and "'sm_10' is not a GPU target" in message


def test_tune_stores_what_it_measures(command, cache_dir, tuning_clock):
    status, out, _ = command("tune m.onnx -s batch=64 --export tuned.json --json")
    (kernel,) = json.loads(out)["kernels"]
    assert (status, kernel["tuning"]) == (0, "measured")
    assert json.loads(Path("tuned.json").read_text())["results"][0]["chosen"] == kernel["chosen"]
    (stored,) = json.loads(command("explain m.onnx -s batch=64 --tune --json")[1])["kernels"]
    assert (stored["tuning"], stored["chosen"]) == ("stored", kernel["chosen"])
    assert stored.keys() == kernel.keys()


@pytest.mark.parametrize("name", ["run", "explain", "tune"])
def test_help_gives_the_exit_status(command, name):
    status, out, _ = command(f"{name} --help")
    assert (status, "exit status" in out, "--json" in out) == (0, True, True)


def test_a_terminal_gets_progress_and_the_json_stays_clean():
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "assay", "run", "m.onnx", "--runs", "1", "--json"]
    process = subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = io.BytesIO()
    with contextlib.suppress(OSError):  # as a terminal ends
        while shown.write(os.read(ours, 4096)):
            pass
    os.close(ours)
    assert json.loads(process.communicate()[0])["compiles"] == 1
    assert b"compiling and checking" in shown.getvalue()
