"""What takes longer: models under `torch.compile`, ONNX, the tuner, and a custom op in CUDA."""

import copy
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import assay

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def compiled(torch, function, **options):
    return torch.compile(function, backend="assay", options={"strict": True, **options})


def test_a_cnn_trains_as_in_eager_mode_on_the_cpu(torch):
    nn = torch.nn
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)
    model, x, labels = nn.Sequential(*layers), torch.randn(4, 2, 8, 8), torch.tensor([0, 2, 1, 1])
    ours = copy.deepcopy(model).cuda()
    fast = compiled(torch, lambda x, labels: nn.functional.cross_entropy(ours(x), labels))
    for _ in range(2):
        nn.functional.cross_entropy(model(x), labels).backward()
        fast(x.cuda(), labels.cuda()).backward()
    for got, expected in zip(ours.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(got.grad.cpu(), expected.grad, atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(ours[1].running_var.cpu(), model[1].running_var)


def test_ops_whose_extra_results_differ_on_a_card(torch):
    def layers(x, mean, variance):
        return torch.nn.functional.logsigmoid(torch.nn.functional.batch_norm(x, mean, variance))

    given = torch.randn(2, 3, 4), torch.randn(3), torch.rand(3) + 1
    torch.testing.assert_close(compiled(torch, layers)(*(x.cuda() for x in given)).cpu(), layers(*given))


def test_dropout_draws_anew_and_its_gradient_has_the_same_mask(torch):
    fast = compiled(torch, lambda x: torch.nn.functional.dropout(x, 0.5) + torch.rand_like(x) * 0)
    x = torch.ones(400).cuda().requires_grad_()
    first, second = fast(x), fast(x)
    first.sum().backward()
    assert torch.equal(x.grad.cpu(), first.detach().cpu()) and not torch.equal(first.cpu(), second.cpu())
    assert 120 < first.cpu().count_nonzero() < 280


def test_sizes_that_change_and_come_from_data(torch):
    fast = torch.compile(lambda x: x[x > 0] * 2, backend="assay", fullgraph=True, options={"strict": True})
    for x in (torch.randn(9), torch.randn(30), -torch.ones(17)):
        y = fast(x.cuda())
        assert y.is_cuda and torch.equal(y.cpu(), x[x > 0] * 2)


def test_work_on_the_cpu_and_host_calls_come_between_segments(torch):
    def mixed(x, y):
        return torch.linalg.matrix_exp(x + (y * 2).to(x.device)).cpu().sin()

    x, y = -torch.eye(3), torch.arange(3) / 9
    with pytest.warns(assay.AssayWarning, match="linalg.* as a host call"):
        got = torch.compile(mixed, backend="assay")(x.cuda(), y)
    torch.testing.assert_close(got, mixed(x, y))


def test_views_of_one_storage_are_updated_as_in_eager_mode(torch):
    def update(a, b):
        a.add_(b)
        return b * 2

    x = torch.arange(8.0).reshape(4, 2)
    ours = x.cuda()
    assert torch.equal(torch.compile(update, backend="assay")(ours[:, 0], ours[:, 1]).cpu(), update(*x.T))
    assert torch.equal(ours.cpu(), x)


def test_frozen_weights_are_read_in_place(torch):
    model, x = torch.nn.Linear(6, 3).cuda(), torch.randn(2, 6).cuda()
    fast = compiled(torch, model, freeze=True)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(fast(x).cpu(), model(x).cpu())
            model.weight.data[1, 2] += 1


def test_an_onnx_session_keeps_its_weights_on_the_card(card, monkeypatch):
    import onnx.parser

    x = np.random.default_rng(0).standard_normal((5, 12)).astype(np.float32)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[5, 12] x) => (float[5, 12] y) {y = Mul(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(x[0], "w"))
    providers = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"device_id": "0"})]
    session = assay.onnx.InferenceSession(model.SerializeToString(), providers=providers, strict=True)
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    for _ in range(2):
        session.run(None, {"x": x})
    sent, copy_in = [], card.copy_in
    monkeypatch.setattr(card, "copy_in", lambda to, source: sent.append(len(source)) or copy_in(to, source))
    assert_allclose(session.run(None, {"x": x + 1})[0], (x + 1) * x[0])
    assert sent == [x.nbytes]
    session.set_providers(["CPUExecutionProvider"])
    assert_allclose(session.run(None, {"x": x})[0], x * x[0])
    assert sent == [x.nbytes] and session.get_providers() == ["CPUExecutionProvider"]


def test_the_tuner_times_candidates_on_the_card(cache_dir):
    x = np.random.default_rng(0).standard_normal((40, 40)).astype(np.float32)
    fast = assay.jit(np.matmul, device="cuda", tune=True, strict=True)
    assert_allclose(fast(x, x), x @ x, atol=1e-4)
    candidates = assay.explain(fast, x, x).kernels[0].candidates
    assert sum(bool(x.seconds) for x in candidates) > 1
    assert {x.status for x in candidates}.isdisjoint({"wrong_result", "crashed", "launch_error"})


CUBE = r"""
#include <cstdint>
__global__ void each(const float *x, float *y, int64_t count) {
    int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i < count) y[i] = x[i] * x[i] * x[i];
}
extern "C" int cube(void **buffers, const int64_t *sizes, void *stream) {
    if (sizes[0]) each<<<(sizes[0] + 255) / 256, 256, 0, cudaStream_t(stream)>>>(
        (const float *)buffers[0], (float *)buffers[1], sizes[0]);
    return cudaGetLastError();
}
"""

if "fake_libcuda" not in sys.modules:  # it can't run what nvcc makes

    @pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
    def test_a_custom_op_runs_between_kernels():
        library, x = assay.native.build(CUBE, language="cuda"), np.arange(1000, dtype=np.float32)
        cube = assay.custom_op(library, "cube", result=lambda x: x, reference=lambda x: x**3)
        fast = assay.jit(lambda x: cube(x + 1) * 2, device="cuda", strict=True)
        assert_allclose(fast(x), (x + 1) ** 3 * 2, rtol=1e-6)
