"""The back end's options, reports and tensors."""

import os
import subprocess
import sys

import pytest
import torch
from torch_cases import assert_like_eager, compiled

import assay


def dense(x, w):
    return (x @ w).relu()


def test_found_by_name_with_no_import_and_no_compiler(tmp_path):
    code = """if True:
        import sys, torch
        x = torch.randn(7, 9)
        made = torch.compile(lambda x: (x @ x.T).relu(), backend="assay", options={"strict": True})
        torch.testing.assert_close(made(x), (x @ x.T).relu())
        print(sys.modules["assay"].stats()["compiles"])"""
    environment = {**os.environ, "PATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"options": {"freez": True}}, "did you mean 'freeze'"),
        ({"options": {"triton.cudagraphs": True}}, "it takes freeze, check, tune, strict"),
        ({"options": {"check": True}}, "check must be 'first'"),
        ({"options": {"strict": "no"}}, "strict must be True or False"),
        ({"mode": "fast"}, "mode must be one of"),
    ],
)
def test_wrong_options_are_named(keywords, words):
    torch._dynamo.reset()
    with pytest.raises(Exception, match=words):
        torch.compile(dense, backend=assay.torch.backend, **keywords)(torch.ones(2, 2), torch.ones(2, 2))


@pytest.mark.parametrize(("mode", "tuning"), [("reduce-overhead", None), ("max-autotune", "measured")])
def test_only_max_autotune_tunes(mode, tuning):
    torch._dynamo.reset()
    made = torch.compile(dense, backend=assay.torch.backend, mode=mode)
    (report,) = assay.torch.explain(made, torch.randn(20, 30), torch.randn(30, 40))
    assert [kernel.tuning for kernel in report.kernels] == [tuning]


def test_explain_reports_each_graph_with_its_lines_and_host_calls():
    def model(x, w):
        y = dense(x, w)
        torch._dynamo.graph_break()
        return torch.linalg.svdvals(y.detach()), y.sum()

    made = compiled(model, fullgraph=False, strict=False, check="first")
    x, w = torch.randn(6, 5), torch.randn(5, 4, requires_grad=True)
    before = assay.stats()["host_calls"]
    with pytest.warns(assay.AssayWarning, match="svd.* as a host call"):
        reports = assay.torch.explain(lambda: made(x, w)[1].backward())
    assert [report.name.rpartition(" ")[2] for report in reports] == ["(forward)"] * 2 + ["(backward)"] * 2
    assert any("(x @ w).relu()" in line for line in reports[0].kernels[0].source)
    assert reports[0].program_checks[0].startswith("passed")
    (host_call,) = (call for report in reports for call in report.host_calls)
    assert "svd" in host_call.name and "svdvals(y.detach())" in host_call.source
    assert assay.stats()["host_calls"] - before == 1


def test_strict_forbids_a_host_call():
    with pytest.raises(assay.AssayError, match=r"svd.*strict forbids.*test_torch_backend\.py"):
        compiled(lambda x: torch.linalg.svdvals(x))(torch.randn(3, 3))


def test_disabled_compiles_nothing(monkeypatch):
    monkeypatch.setenv("ASSAY_DISABLE", "1")
    before = assay.stats()["compiles"]
    assert_like_eager(dense, torch.randn(3, 3), torch.randn(3, 3))
    assert assay.stats()["compiles"] == before


def test_inputs_and_results_stay_ordinary_tensors():
    x = torch.randn(4, 4)
    y = compiled(dense)(x, x)
    expected = dense(x, x)
    for tensor in (x, y):
        tensor.resize_(100, 4)
    torch.testing.assert_close(y[:4], expected)


def test_a_large_input_is_not_copied():
    x = torch.zeros(1).expand(2**20, 2**20)  # four terabytes, if it were dense
    assert compiled(lambda x: x[5, :3] + 1)(x).tolist() == [1, 1, 1]


def test_gradients_that_are_not_in_memory():
    x, w = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3)
    made = compiled(dense)
    for gradient in (w, torch._neg_view(w), torch._efficientzerotensor((3, 3))):
        got, expected = (torch.autograd.grad(f(x, w), x, gradient)[0] + 0 for f in (made, dense))
        torch.testing.assert_close(got.clone(), expected.clone())


def test_tensors_that_are_not_aligned(each_target):
    def layers(table, ids, w, filters, total):
        rows = table[ids] @ w
        total += rows.sum(0)
        return rows.softmax(-1), torch.nn.functional.conv2d(table.view(1, 8, 10, 24), filters), w.t() * 2

    def shifted(x):
        moved = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape)
        assert moved.data_ptr() % 2
        return moved.copy_(x)

    given = (
        torch.randn(80, 24),
        torch.randint(80, (37,)),
        torch.randn(24, 19),
        torch.randn(8, 8, 3, 3),
        torch.zeros(19),
    )
    unaligned = [*map(shifted, given)]
    got = compiled(layers, check="first")(*unaligned)
    torch.testing.assert_close((got, unaligned[-1]), (layers(*given), given[-1]), atol=1e-4, rtol=1e-4)
