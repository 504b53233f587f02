"""Reductions, scans, matrix products and the ops of an optimiser's step."""

import math

import pytest
import torch
from each_case import assert_each_like_eager, named
from torch_cases import assert_like_eager, compiled

import assay

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")

NAMES = "sum nansum mean prod amax amin argmax argmin max min any all var std logsumexp count_nonzero"
SCANS = "cumsum cumprod cummax cummin logcumsumexp"
CASES = {
    **named(f"{NAMES} {SCANS}", lambda f, x: f(x, -1)),
    **named("sum max argmin all std aminmax", lambda f, x: f(x), "of all"),
    **{
        f"norm {order}": lambda x, order=order: torch.linalg.vector_norm(x, order, 0, keepdim=True)
        for order in (0, 1, 2, -1.5, math.inf)
    },
    "any of no axes": lambda x: torch.any(x, ()),
    "sum as int8": lambda x: (x > 0).sum(0, dtype=torch.int8),
}
ROWS = torch.tensor(
    [
        [2.0, 5.0, 5.0, -3.0, -3.0],
        [1.0, math.nan, 7.0, math.nan, 0.0],
        [-math.inf] * 5,
        [1.0, math.inf, 0.0, 2.0, math.inf],
        [0.1] * 5,
    ]
)
INTEGERS = torch.tensor([[2, 100, 100, -3, -3], [0, 1, 0, 7, 7]])
OTHERS = {
    "bfloat16": ROWS.bfloat16(),
    "int8": INTEGERS.to(torch.int8),
    "uint8": INTEGERS.to(torch.uint8),
    "bool": INTEGERS > 1,
    "0-d": torch.tensor(-2.5),
    "empty rows": torch.ones(3, 0),
    "no rows": torch.ones(0, 3),
}


@pytest.mark.parametrize(
    "x", [ROWS, *(pytest.param(x, id=name, marks=pytest.mark.full) for name, x in OTHERS.items())]
)
def test_ties_nans_and_infinities(x):
    assert_each_like_eager(CASES, x)


@pytest.mark.full
def test_totals_and_variances_keep_eagers_digits():
    def totals(x, level, huge):
        return x.cumsum(0), torch.std_mean(level, 1), huge.std()

    x = torch.rand(100_000, generator=torch.Generator().manual_seed(0))
    assert_like_eager(totals, x, torch.full((2, 7), 0.1), x * 1e25, rtol=2e-7, atol=0)


@pytest.mark.full
def test_reductions_serve_every_size():
    def reduced(x):
        return x.mean(0), x.var(1), x.max(1), x.norm(), x.logsumexp(0), x.cummin(1)

    generator = torch.Generator().manual_seed(0)
    fn = assert_like_eager(reduced, torch.randn(4, 7, generator=generator), dynamic=True)
    traces = assay.stats()["traces"]
    assert_like_eager(reduced, torch.randn(33, 20, generator=generator), made=fn)
    assert assay.stats()["traces"] == traces


def test_products_of_bfloat16_add_up_in_float32():
    def products(a, b, nans):
        return a @ b, a[0] @ b[:, 0], torch.addmm(nans, a, b, beta=0, alpha=0.5)

    a, b = torch.ones(3, 1024, dtype=torch.bfloat16), torch.ones(1024, 2, dtype=torch.bfloat16)
    assert_like_eager(products, a, b, torch.full((2,), math.nan, dtype=torch.bfloat16), rtol=0, atol=0)


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(torch.optim.AdamW, {"amsgrad": True}), (torch.optim.SGD, {"momentum": 0.9}), (torch.optim.RMSprop, {})],
)
def test_an_optimisers_step_compiles(kind, settings):
    def trained(wrap):
        generator = torch.Generator().manual_seed(0)
        weights = [torch.randn(shape, generator=generator).requires_grad_() for shape in ((3, 4), (5,))]
        optimiser = kind(weights, lr=0.01, weight_decay=0.1, foreach=True, **settings)

        def step():
            torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimiser.step()

        step = wrap(step)
        for x in weights:
            x.grad = torch.empty_like(x)
        for _ in range(4):
            for x in weights:
                x.grad.normal_(generator=generator)
            step()
        return weights

    traces = assay.stats()["traces"]
    torch.testing.assert_close(trained(lambda f: compiled(f, fullgraph=False)), trained(lambda f: f))
    assert assay.stats()["traces"] > traces
