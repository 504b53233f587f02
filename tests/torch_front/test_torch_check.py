"""The check of the translation: wrong lowerings are caught, and rounding raises no alarm."""

import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from call_watching import collector_off
from torch import nn
from torch_cases import compiled, copies

import assay
from assay.check.program import replay
from assay.torch.ops.common import aten, np
from assay.torch.ops.table import table


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def plant(monkeypatch):
    """Replaces an op's lowering by `wrong(right, node, *args)`."""

    def plant(op, wrong):
        right = table()[op]
        monkeypatch.setitem(table(), op, lambda *args, **kwargs: wrong(right, *args, **kwargs))

    return plant


def checked(fn, **options):
    return compiled(fn, **{"check": "first", "strict": False, **options})


def verdicts(made, *args):
    checks = [x for report in assay.torch.explain(made, *args) for x in report.program_checks]
    return [x.removeprefix("against eager PyTorch, ") for x in checks if x.startswith("against eager")]


def assert_caught(fn, op, *args, **options):
    """One warning, eager's answers then and later, and the op among the host calls."""
    made, ours, theirs = checked(fn, **options), copies(args), copies(args)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always", assay.AssayWarning)
        for _ in range(2):
            torch.testing.assert_close((made(*ours), ours), (fn(*theirs), theirs), equal_nan=True)
    (message,) = [str(x.message) for x in told if x.category is assay.AssayWarning]
    assert f"the translation of {op} at " in message
    (report,) = assay.torch.explain(made, *ours)
    assert any(f"{op} at " in call.reason for call in report.host_calls)
    return message


def swapped(right, node, a, b, **kwargs):
    return right(node, b, a, **kwargs)


def test_a_swapped_operand_is_named_with_its_line_and_updates_are_eagers(plant):
    def step(x, total):
        total += (x.exp() - x).sum(0)
        return total * 2

    plant(aten.sub.Tensor, swapped)
    message = assert_caught(step, aten.sub.Tensor, torch.randn(5, 7), torch.ones(7))
    assert f"test_torch_check.py:{step.__code__.co_firstlineno + 1}" in message


def test_strict_raises_in_every_call_and_leaves_the_inputs_alone(plant):
    plant(aten.sub.Tensor, swapped)
    made, x = checked(lambda x, y: x.sub_(y), strict=True), torch.zeros(4)
    for _ in range(2):
        with pytest.raises(assay.AssayError, match=r"translation of aten\.sub\.Tensor"):
            made(x, torch.ones(4))
        assert not x.any()


def test_a_cached_program_hides_no_fault_and_off_checks_nothing(plant, cache_dir):
    x, y = torch.randn(6), torch.randn(6)
    assert verdicts(checked(lambda x, y: x + y), x, y) == ["passed: 6 elements, equal but for rounding"]
    plant(aten.sub.Tensor, lambda right, node, a, b: table()[aten.add.Tensor](node, a, b))
    hits = assay.stats()["cache_hits"]
    with pytest.warns(assay.AssayWarning, match="failed its check"):
        (verdict,) = verdicts(checked(lambda x, y: x - y), x, y)
    assert verdict.startswith("failed: aten.sub.Tensor")
    assert assay.stats()["cache_hits"] == hits + 1
    assert torch.equal(checked(lambda x, y: x - y, check="off")(x, y), x + y)


def test_always_finds_what_the_first_call_does_not_show(plant):
    plant(aten.abs.default, lambda right, node, x: np.maximum(x, 0))
    made, x = checked(lambda x: x.abs() + 1, check="always"), torch.rand(1500, 1000)
    made(x)
    x[700, 333] = -1
    with pytest.warns(assay.AssayWarning, match=r"aten\.abs\.default.* at index \(700, 333\)"):
        assert made(x)[700, 333] == 2


def test_errors_are_compared(plant):
    x, outside = torch.randn(4, 3), torch.tensor([1, 4])
    made = checked(lambda x, index: F.embedding(index, x))
    with pytest.raises(IndexError):
        made(x, outside)
    plant(aten.embedding.default, lambda right, node, x, index: right(node, x, index % 4))
    with pytest.warns(assay.AssayWarning, match="raises nothing"), pytest.raises(IndexError):
        checked(lambda x, index: F.embedding(index, x))(x, outside)


def test_draws_are_made_once_and_nothing_is_held():
    def noisy(x):
        return F.dropout(x, 0.5) + torch.randn(x.shape), torch.multinomial(x, 1)

    def run(check):
        made, x = checked(noisy, check=check, strict=True), torch.ones(8, 9)
        torch.manual_seed(1)
        return made, (made(x), torch.get_rng_state())

    made, found = run("first")
    torch.testing.assert_close(found, run("off")[1], rtol=0, atol=0)
    made = checked(noisy, check="always")
    assert verdicts(made, torch.ones(8, 9))[0].startswith("passed")
    with collector_off():
        results = made(x := torch.ones(8, 9))
        references = [weakref.ref(each.untyped_storage()) for each in (x, *results)]
        del x, results
        assert [reference() for reference in references] == [None] * 3


def test_ties_and_unspecified_values_raise_no_alarm():
    def touchy(x, whole, index):
        level = x.softmax(-1).sum(-1)  # ones, but for rounding
        return (
            level.argmax(),
            level >= 1,
            (level - 1).relu().sign(),
            x[level.topk(5).indices],
            whole.topk(9, sorted=False),
            whole.median(-1),
            whole.kthvalue(3),
            torch.empty_like(x) + 1,
            x.log(),
            x.log().int(),
            torch.zeros(3).index_put((index,), x.flatten()),
            F.gelu(x - 6),
        )

    args = torch.randn(200, 50), torch.randint(3, (4, 60)).float(), torch.randint(3, (10000,))
    (verdict,) = verdicts(checked(touchy, strict=True), *args)
    assert verdict.startswith("inconclusive")
    assert "tried alone, and agree" in verdict


def test_the_program_check_keeps_no_copy_of_a_result_that_pytorch_allocates(monkeypatch):
    monkeypatch.setattr(replay, "KEPT_BYTES", 0)
    monkeypatch.setattr(replay, "Pieces", type("Pieces", (), {}))  # which raises if one is made
    x = torch.randn(5)
    (report,) = assay.torch.explain(checked(lambda x: x * 2, strict=True), x)
    assert [x.split(":")[0] for x in report.program_checks] == [
        "passed, whole",
        "against eager PyTorch, passed",
    ]


@pytest.mark.full
def test_the_rounded_weights_of_interpolation_raise_no_alarm_and_hide_no_fault(plant):
    def resized(x):
        return F.interpolate(x, (37, 224), mode="bicubic"), F.interpolate(x, None, 1.5, mode="bilinear")

    made, x = checked(resized, strict=True), torch.randn(1, 3, 60, 170, requires_grad=True)
    found = verdicts(lambda: sum(y.square().sum() for y in made(x)).backward())
    assert [verdict.startswith(("passed", "inconclusive")) for verdict in found] == [True, True]
    plant(torch.ops.assay.upsample.default, scaled(1.01))
    assert_caught(resized, torch.ops.assay.upsample.default, x.detach())


def without(position, stand_in):
    return lambda right, *args: right(*args[:position], stand_in, *args[position + 1 :])


def scaled(factor):
    return lambda right, *args, **kwargs: right(*args, **kwargs) * factor


def layers(x, weight, bias):
    return F.gelu(F.linear(F.layer_norm(x, (32,)), weight.t(), bias)).flip(0)[1:] * 3


@pytest.mark.parametrize(
    ("op", "wrong", "dtype"),
    [
        pytest.param(aten.native_layer_norm.default, without(5, 0.0), torch.float32, id="eps"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                (aten.gelu.default, scaled(1.0001), torch.float32),
                (aten.gelu.default, scaled(1 + 1e-9), torch.float64),
                (aten.gelu.default, lambda right, node, x: right(node, x, approximate="tanh"), torch.float32),
                (aten.addmm.default, lambda right, node, c, a, b: a @ b, torch.float32),
                (aten.addmm.default, lambda right, node, c, a, b: a @ b, torch.bfloat16),
                (aten.t.default, lambda right, node, x: x[::-1].T, torch.float32),
            ]
        ),
    ],
)
def test_a_planted_fault_is_caught(plant, op, wrong, dtype):
    plant(op, wrong)
    args = torch.randn(16, 32) / 2, torch.randn(32, 32) / 6, torch.randn(32)
    assert_caught(layers, op, *(x.to(dtype) for x in args))


@pytest.mark.full
def test_a_wrong_error_is_caught_at_a_dynamic_size(plant):
    plant(aten.embedding.default, lambda right, node, x, index: right(node, x, index + 1))
    args = torch.randn(4, 3), torch.tensor([1, 3])
    message = assert_caught(lambda x, i: F.embedding(i, x) * 2, aten.embedding.default, *args, dynamic=True)
    assert "where PyTorch raises nothing" in message


def deep_network():
    def block():
        depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        return depthwise, nn.BatchNorm2d(16), nn.ReLU6(), nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16)

    return nn.Sequential(nn.MaxPool2d(2), *(layer for _ in range(12) for layer in block()))


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_a_deep_network_raises_no_alarm(dtype):
    made, x = checked(deep_network().to(dtype), strict=True), torch.randn(4, 16, 16, 16, dtype=dtype)
    found = verdicts(lambda: made(x.requires_grad_()).square().sum().backward())
    assert len(found) == 2
    assert all(x.startswith("passed") or x.endswith("tried alone, and agree") for x in found)


@pytest.mark.full
@torch.no_grad()
def test_a_wrong_fold_of_batch_norm_is_caught_in_a_deep_network(monkeypatch):
    from assay.torch.ops import batch_norm

    network, x, right = deep_network().eval(), torch.randn(4, 16, 16, 16), batch_norm.scaled_filters
    assert verdicts(checked(network, freeze=True), x)[0].startswith("passed")
    monkeypatch.setattr(batch_norm, "scaled_filters", lambda *args: right(*args) * 1.001)
    assert_caught(network, aten._native_batch_norm_legit_no_training.default, x, freeze=True)


@pytest.mark.full
def test_a_wrong_backward_op_is_caught(plant):
    plant(aten.tanh_backward.default, scaled(1.01))
    x = torch.randn(50, requires_grad=True)
    y = checked(lambda x: (x * 2).tanh())(x)
    with pytest.warns(assay.AssayWarning, match=r"\(backward\): the translation of aten\.tanh_backward"):
        y.sum().backward()
    torch.testing.assert_close(x.grad, 2 * (1 - y.detach() ** 2))
