"""What the page holds. test_page_in_browser.py tests what it shows."""

import html.parser
import pickle
import sys
import time
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from page_cases import MARKUP, W, X, data_of, named_with_markup, plan

import assay
from assay.cli.main import main
from assay.llvm.machine import host
from assay.passes.fusion import refusals
from assay.report import limits, page_data
from assay.target import choose_target


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setenv("ASSAY_CHECK", "off")
    monkeypatch.setattr(page_data, "TIMED_SECONDS", 1e-3)
    monkeypatch.setattr(page_data, "limits", lambda target, threads: limits.Limits(1e11, 1e10))


def elements(text):
    found, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(text)
    return found


def test_source_graph_work_and_reasons(tmp_path):
    report, start = named_with_markup(), time.perf_counter()
    data = data_of(report, tmp_path)
    tanh, matmul, total, call = data["steps"]
    assert [line[2].split()[0] for line in data["lines"]] == ["def", "hidden", "return"]
    assert [step["lines"] for step in data["steps"]] == [[1], [1], [2], [2]]
    assert data["edges"] == [[0, 1], [1, 2], [2, 3]]
    assert (call["name"], call["reason"]) == ("numpy.fft.rfft", report.host_calls[0].reason)
    assert (matmul["operations"], matmul["bytes"]) == (2 * 64 * 48 * 32, X.nbytes + W.nbytes + 64 * 32 * 4)
    assert (tanh["bytes"], total["operations"]) == (2 * X.nbytes, 64 * 32)
    assert all(0 < step["seconds"] < time.perf_counter() - start for step in (tanh, matmul, total))
    assert [(x["op"], x["stored"], x["apart"]) for x in data["refusals"]] == [
        ("tanh", refusals.READ_FROM_MEMORY, refusals.OWN_SCHEDULE),
        ("matmul", refusals.PRODUCT_REREAD, refusals.OWN_SCHEDULE),
    ]
    assert [x[0] for x in data["kinds"][1]["candidates"]] == [x.name for x in report.kernels[1].candidates]
    assert data_of(pickle.loads(pickle.dumps(report)), tmp_path) == data

    # Names and source stay text, and the page asks for no other file.
    text = (tmp_path / "r.html").read_text("utf-8")
    tags = [tag for tag, _ in elements(text)]
    assert data["name"] == MARKUP and tags.count("script") == 2 and not {"img", "b", "link"} & set(tags)
    assert "default-src 'none'" in text and __file__.rpartition("/")[0] not in text
    ((tag, frame),) = elements(report._repr_html_())
    assert (tag, frame["sandbox"], frame["srcdoc"]) == ("iframe", "allow-scripts", text)


def test_a_cached_program_has_the_same_page(cache_dir, tmp_path):
    def spread(x):
        return x - x.sum()

    cold, warm = (data_of(assay.explain(spread, X), tmp_path) for _ in range(2))
    assert (cold["cached"], warm["cached"]) == (False, True)
    assert cold["refusals"] == warm["refusals"] and cold["edges"] == warm["edges"] == [[0, 1]]
    assert cold["refusals"][0]["stored"] == refusals.SMALL_REDUCTION


def test_timing_changes_no_argument_and_counts_each_turn(tmp_path):
    def update(x, rows):
        x += assay.scan(lambda total, row: (total + row, None), rows[0], rows)[0]

    base, rows = np.ones((20000, 2)), np.ones((5, 20000))
    data = data_of(assay.explain(update, base[::-1, 1], rows), tmp_path)
    assert_array_equal(base, np.ones((20000, 2)), strict=True)
    assert not data["untimed"] and data["steps"][-1]["seconds"] > 0 and data["steps"][-1]["double"]
    assert sum(step["operations"] for step in data["steps"]) == 6 * 20000


def test_each_kernel_in_a_loop_has_the_time_of_all_its_turns(tmp_path):
    def simulate(x, w):
        return assay.scan(lambda x, _: (np.tanh(x @ w), x[0, 0]), x, length=200)

    steps = data_of(assay.explain(simulate, X, np.eye(48, dtype=np.float32)), tmp_path)["steps"]
    (product,) = (step for step in steps if "matmul" in step["ops"])
    assert len(steps) > 2 and all(step["seconds"] > 0 for step in steps)
    assert product["seconds"] > 200 * 2 * X.size * 48 / 2e12  # no two cores are faster


def test_attention_keeps_the_lines_of_its_softmax(cache_dir, tmp_path):
    def attend(q, k, v):
        scores = q @ k.T
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights = weights / weights.sum(-1, keepdims=True)
        return weights @ v

    for _ in range(2):  # the second is from the cache
        (step,) = data_of(assay.explain(attend, X, X + 1, X + 2), tmp_path)["steps"]
        assert "attention" in step["ops"] and step["lines"] == [1, 2, 3, 4]


def test_a_notebooks_cell_has_its_name(monkeypatch, tmp_path):
    shell = Mock(**{"compile.format_code_name.return_value": ("Cell", "In[3]")})
    monkeypatch.setitem(sys.modules, "IPython", Mock(get_ipython=lambda: shell))
    assert {line[0] for line in data_of(assay.explain(lambda x: -x, X), tmp_path)["lines"]} == {"Cell In[3]"}


def test_what_cannot_be_timed_says_why(tmp_path):
    rng, table = np.random.default_rng(0), np.arange(4.0)
    noisy = data_of(assay.explain(lambda x: x + rng.random(4), table), tmp_path)
    assert "random numbers" in noisy["untimed"][0] and noisy["limits"] is None
    assert rng.random() == np.random.default_rng(0).random()
    stray = data_of(assay.explain(lambda x, i: x[i], table, np.array([9])), tmp_path)
    assert "raises IndexError" in stray["untimed"][0]
    report = assay.explain(lambda x: -x, table)
    table.shape = 2, 2
    assert "have changed" in data_of(report, tmp_path)["untimed"][0]
    plain = data_of(assay.explain(lambda x: x if x.sum() > 0 else -x, table), tmp_path)
    assert plain["fallback"] and not plain["steps"]
    with pytest.raises(FileNotFoundError, match="can't write"):
        report.save(tmp_path / "absent" / "r.html")


def test_a_gpu_has_no_roofline_of_this_cpu(tmp_path):
    data = data_of(assay.explain(assay.jit(lambda x: x + 1, device="gpu-sim"), X), tmp_path)
    assert data["on_gpu"] and data["limits"] is None and "simulator" in data["untimed"][0]
    assert "threads" in data["kinds"][0]["functions"][0]


def test_the_command_counts_work_at_the_sizes_given(cache_dir, tmp_path, monkeypatch, capsys):
    from onnx import TensorProto, helper, save

    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])
    node, y = helper.make_node("Neg", ["x"], ["y"], MARKUP), helper.make_empty_tensor_value_info("y")
    save(helper.make_model(helper.make_graph([node], "g", [x], [y]), ir_version=8), tmp_path / "m.onnx")
    session = assay.onnx.InferenceSession(tmp_path / "m.onnx")
    for size in (100, 200, 300):  # the second makes the size symbolic
        (step,) = data_of(session.explain({"x": np.ones(size, np.float32)}), tmp_path)["steps"]
        assert (step["operations"], step["bytes"]) == (size, 8 * size) and step["seconds"] > 0

    monkeypatch.chdir(tmp_path)
    assert main(["explain", "m.onnx", "-s", "n=777", "--html"]) == 0
    assert "wrote m.html" in capsys.readouterr().out
    assert '"operations":777,' in (tmp_path / "m.html").read_text("utf-8")
    with pytest.raises(SystemExit):
        main(["explain", "--html", "m.onnx", "m.onnx"])


def test_a_plan(tmp_path):
    found = plan()
    shown = data_of(found, tmp_path)["plan"]
    assert [row[1] for row in shown["table"][1]] == [layer.split for layer in found.layers]
    assert "2 devices" in shown["verdict"][0]


def test_limits_are_measured_once_a_day(cache_dir, monkeypatch):
    monkeypatch.setattr(limits, "_LEAST_BYTES", 0)
    target = choose_target(host())
    first = limits.limits(target, 1)
    assert 1e8 < first.fma_peak < 1e12 and 1e7 < first.bandwidth < 1e12
    monkeypatch.setattr(limits, "fma_peak", lambda *given: 1.0)
    assert limits.limits(target, 1) == first
    monkeypatch.setattr(limits, "_KEPT_SECONDS", 0)
    assert limits.limits(target, 1).fma_peak == 1.0


@pytest.mark.full
def test_torch_is_timed_without_another_call(tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(48, 32), torch.nn.BatchNorm1d(32), torch.nn.Dropout())
    compiled = torch.compile(model, backend="assay")
    reports = assay.torch.explain(lambda: compiled(torch.from_numpy(X)).square().sum().backward())
    state = [x.clone() for x in model.state_dict().values()], torch.get_rng_state()
    assert len(reports) == 2
    for report in reports:
        data = data_of(report, tmp_path)
        assert not data["untimed"] and data["edges"]
        assert all(step["seconds"] > 0 and step["bytes"] for step in data["steps"] if "kind" in step)
    torch.testing.assert_close(([*model.state_dict().values()], torch.get_rng_state()), state, rtol=0, atol=0)


@pytest.mark.full
def test_keras_is_timed_without_a_step(tmp_path):
    import keras

    model = keras.Sequential([keras.Input((48,)), keras.layers.Dense(32, "relu", name="hidden")])
    model.compile("adam", "mse")
    report, weights = assay.keras.explain(model, X, X @ W), model.get_weights()
    data = data_of(report, tmp_path)
    assert all(step["seconds"] > 0 for step in data["steps"]) and any("hidden" in x[2] for x in data["lines"])
    assert int(model.optimizer.iterations) == 0
    for before, after in zip(weights, model.get_weights(), strict=True):
        assert_array_equal(before, after, strict=True)


def test_a_parallel_function_shows_its_plan(tmp_path):
    def step(w, x):
        return w - x.sum(axis=0)

    found = assay.parallel.search(step, X[0], X, cluster=assay.parallel.Cluster(1), state="w", batch="x")
    split = assay.parallel.jit(step, plan=found, state="w", batch="x")
    data = data_of(assay.explain(split, X[0], X), tmp_path)
    assert data["steps"] and "1 device" in data["plan"]["verdict"][0]
