import json

import numpy as np
import pytest

import assay

X = np.arange(12.0).reshape(3, 4)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def test_kernels_name_their_ops_lines_and_candidates():
    report = assay.explain(softmax, X)
    assert report.fallback is None and report.host_calls == []
    assert any("exp" in kernel.ops for kernel in report.kernels)
    for kernel in report.kernels:
        assert kernel.name in str(report) and all(line.startswith(__file__) for line in kernel.source)
        chosen, *others = kernel.candidates
        assert (chosen.name, chosen.status, chosen.seconds) == (kernel.chosen, "ok", None)
        assert chosen.message and chosen.scratch_bytes >= 0
        assert all(other.status == "not_tried" for other in others)
    assert "e = np.exp(x - x.max(axis=-1, keepdims=True))" in str(report)


def test_host_calls_are_listed_and_nothing_runs(counted):
    def f(x, rng):
        x += rng.normal(size=x.shape)

    x, rng = X.copy(), np.random.default_rng(0)
    report = assay.explain(f, x, rng=rng)
    (call,) = report.host_calls
    assert call.name == "numpy.random.normal" and "x += rng.normal" in call.source
    assert "host call numpy.random.normal" in str(report)
    assert (x == X).all() and rng.random() == np.random.default_rng(0).random()
    assert counted("host_calls") == counted("fallbacks") == 0


def test_a_fallback_gives_its_reason_and_line(capsys):
    def f(x):
        print(x)

    report = assay.explain(f, X)
    assert "`print`" in report.fallback and f"{__file__}:{f.__code__.co_firstlineno + 1}" in report.fallback
    assert report.kernels == [] and report.fallback in str(report) and not capsys.readouterr().out


def test_a_jitted_method_keeps_its_options():
    class Model:
        @assay.jit(static="shift")
        def forward(self, x, shift):
            return x + shift

    assert assay.explain(Model().forward, X, 1.0).fallback is None
    with pytest.raises(TypeError, match="hashable"):
        assay.explain(Model().forward, X, [1.0])


def test_a_mistake_raises():
    with pytest.raises(ValueError):
        assay.explain(lambda x: x + x.T, X)


def test_saving(tmp_path):
    report = assay.explain(softmax, X)
    report.save(tmp_path / "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())
    assert saved == report.to_dict() and saved["format_version"] == 1
    with pytest.raises(ValueError, match=r"must end in \.json"):
        report.save(tmp_path / "r.txt")
    assert not (tmp_path / "r.txt").exists()
