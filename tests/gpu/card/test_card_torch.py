"""`torch.compile` and `jit` with CUDA tensors."""

import contextlib

import numpy as np
import pytest

import assay

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def test_a_graph_keeps_its_place_in_the_current_stream(torch, call, side_stream):
    def step(x, total, gain):
        total += x
        return x.T * gain.cuda() + gain

    fast = torch.compile(step, backend="assay", options={"strict": True})
    x, total, gain = torch.zeros(3, 5, dtype=torch.int8).cuda(), torch.zeros(3, 5).cuda(), torch.tensor(2.0)
    torch.cuda.synchronize()
    before, expected = assay.stats(), 0
    for byte, stream in [(1, side_stream), (2, side_stream), (3, 0)]:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()):
            call("cuMemsetD8Async", x.data_ptr(), byte, 15, stream)
            y, expected = fast(x, total, gain), expected + byte
            assert y.is_cuda and y.stride() == (1, 5)
            assert y.cpu().eq(2 * byte + 2).all() and total.cpu().eq(expected).all()
    assert assay.stats()["host_calls"] == before["host_calls"]
    report = str(assay.torch.explain(fast, x, total, gain)[0])
    assert "for sm_" in report and "against eager PyTorch, passed" in report


def test_jit_takes_tensors_and_pytorch_takes_its_results(torch):
    x = torch.arange(12.0).reshape(3, 4).to(torch.bfloat16)
    fast = assay.jit(np.negative, device="cuda", strict=True, check="off")
    result = fast(x.cuda().T[1:])
    y = torch.from_dlpack(result)
    assert y.is_cuda and y.data_ptr() == result.address and torch.equal(y.cpu(), -x.T[1:])
    with pytest.raises(BufferError, match="detach"):
        fast(x.cuda().requires_grad_())


def test_jit_takes_a_tensor_whose_card_is_not_the_current_one(torch, monkeypatch):
    x, current = torch.arange(3.0).cuda(), [1]

    @contextlib.contextmanager
    def device(number):
        current.append(number)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    result = assay.jit(np.negative, device="cuda", strict=True, check="off")(x)
    assert np.asarray(result).tolist() == [0, -1, -2] and current == [1]
