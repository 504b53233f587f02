"""Matmuls and convolutions on the simulator, against NumPy and the references of the ops."""

import numpy as np
import pytest
from tile_cases import Choice, check_for, device_for, each_choice, jitted, whole_numbers

# isort: split
from conv_cases import random_conv
from integer_cases import hard_rows, hard_weights, product_graph
from weight_gradient_cases import random_gradient

import assay
from assay.compile import compile_graph
from assay.gpu.tiles import product
from assay.gpu.tiles.direct import DirectConfig
from assay.gpu.tiles.product import TileConfig
from assay.interpret import interpret
from assay.ir.dtypes import F32
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.ops import Matmul

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning", "ignore::RuntimeWarning")


def seeds(quick, every):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.full) for n in range(quick, every))]


def assert_same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


def random_matmul(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(*shape):
        order = pick(range(len(shape)), range(len(shape)), rng.permutation(len(shape)))
        x = rng.integers(-3, 4, np.take(shape, order)).astype(dtype).transpose(np.argsort(order))
        return x[..., :: pick(1, 1, 1, 1, -1)]

    dtype = pick(np.float32, np.float32, np.float32, np.float64, np.float16, np.int32, np.int64)
    m, n, k = pick(2, 7, 32, 70, 132), pick(3, 16, 45, 136), pick(5, 24, 67, 600)
    batch, skip, ending = pick((), (), (3,), (2, 2)), pick(0, 0, 1, 4), pick(0, 1, 2, 3)
    a, b = array(*batch, m, k + skip), array(*pick(batch, batch, batch[1:]), k, n)
    frozen = assay.constant(b) if rng.random() < 0.3 else None

    def function(a, b, c):
        y = a[..., skip:] @ (b if frozen is None else frozen)
        return (y, np.maximum(y + c, 0), (y - c[..., :1]).mT.copy(), y > c[..., :1, :])[ending]

    return function, (a, b, array(*batch, m, n))


@pytest.mark.parametrize("seed", seeds(14, 200))
def test_random_matmuls(seed, monkeypatch):
    (function, arguments), choice = random_matmul(seed), Choice(seed // 2)
    compiled = jitted(function, monkeypatch, choice, seed, check_for(seed))
    assert_same(compiled(*arguments), function(*arguments))
    assert choice.taken


@pytest.mark.parametrize("number", range(len(product.TILES)))
def test_every_tile(number, monkeypatch):
    tile = product.TILES[number]
    a, b = whole_numbers(max(tile.rows, 4) + 4, 36), whole_numbers(36, tile.columns + 4)
    a, b = (np.asfortranarray(x) if number >> bit & 1 else x for bit, x in enumerate((a, b)))
    assert_same(jitted(np.matmul, monkeypatch, Choice(TileConfig(tile)), number // 4)(a, b), a @ b)


@pytest.mark.parametrize("make", [random_conv, random_gradient])
@pytest.mark.parametrize("seed", seeds(10, 200))
def test_random_convolutions(make, seed):
    (graph, signature, arguments), choice = make(seed), Choice(seed // 2)
    options = {"check": check_for(seed), "choose": choice, "device": device_for(seed)}
    compiled = compile_graph(graph, signature, strict=True, **options)
    assert_same(compiled.call(*arguments)[0], interpret(graph, arguments)[0])
    assert choice.taken


LAYERS = {
    "dense": (8, 16, {"padding": 1}, "tiles"),
    "strided": (8, 16, {"stride": 2}, "tiles"),
    "depthwise": (1, 8, {"padding": 1, "groups": 8}, "direct"),
    "small groups": (2, 8, {"padding": 2, "dilation": 2, "groups": 4}, "direct"),
}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_both_gradients(name, channels_last, monkeypatch):
    inputs, outputs, options, algorithm = LAYERS[name]
    x, w = whole_numbers(3, 8, 13, 12), whole_numbers(outputs, inputs, 3, 3)
    x = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if channels_last else x
    step = assay.value_and_grad(lambda x, w: (assay.nn.conv(x, w, **options) ** 2 % 5).sum(), (0, 1))
    choice = Choice()
    (loss, gradients), expected = jitted(step, monkeypatch, choice, channels_last)(x, w), step(x, w)
    for result, reference in zip((loss, *gradients), (expected[0], *expected[1]), strict=True):
        assert_same(result, reference)
    assert len(choice.taken) >= 3 and str(choice.taken[0]).startswith(algorithm)


@pytest.mark.parametrize("shape", [(64, 40), (37, 19), (2, 20, 5), (1500, 8)])
def test_products_of_bytes(shape):
    weights, choice = hard_weights(shape), Choice(shape[-1])
    compiled = compile_graph(product_graph(weights), strict=True, choose=choice, device=device_for(shape[-1]))
    for count in (1, 70):
        a = hard_rows((*shape[:-2], count, shape[-2]), weights)
        c = whole_numbers(*a.shape[:-1], shape[-1], dtype="int32")
        assert_same(compiled.call(a, c)[0], a.astype(np.int32) @ weights + c)
    assert choice.taken


def test_any_sizes_pass_the_checks(monkeypatch):
    choice = Choice()
    compiled = jitted(lambda a, b: np.tanh(a @ b.T / 64), monkeypatch, choice, check="first")
    for m, n, k in ((20, 24, 16), (40, 36, 32), (33, 67, 1100), (5, 7, 9), (0, 8, 8), (8, 8, 0)):
        a, b = whole_numbers(m, k), whole_numbers(n, k, seed=1)
        np.testing.assert_allclose(compiled(a, b), np.tanh(a @ b.T / 64), atol=1e-6, strict=True)
    assert [x.verdict for x in assay.explain(compiled, *[whole_numbers(40, 32)] * 2).kernels] == ["passed"]


def shared_factor(a, b):
    return a @ b, a.T @ a


def other_reader(a, b):
    wide = a.astype(np.float32)
    return (wide @ b.astype(np.float32) + wide,)


def changed_source(a, b):
    wide = a.astype(np.float32)
    a += 1
    return (wide @ b.astype(np.float32),)


def result_over_source(a, b):
    a[...] = a @ b
    return (a,)


@pytest.mark.parametrize("function", [shared_factor, other_reader, changed_source, result_over_source])
@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.full)])
def test_16_bit_factors(function, dtype, monkeypatch):
    import ml_dtypes  # noqa: F401  it gives NumPy the name

    a, b = whole_numbers(40, 36, dtype=dtype), whole_numbers(36, 36, dtype=dtype)
    compiled = jitted(function, monkeypatch, Choice(), check="first" if function is shared_factor else "off")
    for result, expected in zip(compiled(a.copy(), b), function(a.copy(), b), strict=True):
        assert_same(result, expected)
    if function is shared_factor:  # no copies
        assert len(assay.explain(compiled, a, b).kernels) == 2


@pytest.mark.parametrize("config", [TileConfig(product.TILES[6]), DirectConfig(4)], ids=str)
def test_offsets_past_32_bits(config):
    """The kernel check keeps the strides, and maps only the memory that it touches."""
    b = GraphBuilder()
    graph = b.finish([b.add(Matmul(), *(b.input(TensorType(F32, (12, 12))) for _ in range(2)))])
    signature = Signature((Parameter(strides=(1 << 28, 1)),) * 2, (Result(),))
    compiled = compile_graph(
        graph, signature, check="first", strict=True, choose=Choice(config), device="gpu-sim"
    )
    assert [(x.chosen, x.verdict) for x in compiled.build.kernels] == [(str(config), "passed")]


def test_a_product_is_added_in_place(monkeypatch):
    def update(c, a, b):
        c[1:, 1:] += a @ b

    c, a, b = whole_numbers(22, 31), whole_numbers(21, 9), whole_numbers(9, 30)
    expected = c.copy()
    update(expected, a, b)
    jitted(update, monkeypatch, Choice())(c, a, b)
    assert_same(c, expected)


@pytest.mark.parametrize("config", [TileConfig(product.TILES[2]), DirectConfig(4)], ids=str)
def test_an_infinity_meets_no_padding(config, monkeypatch):
    a, b = np.ones((9, 11), np.float32), np.ones((11, 10), np.float32)
    a[3, 10], a[4, 0], b[10, 9], b[2, 2] = np.inf, np.inf, -np.inf, np.nan
    assert_same(jitted(np.matmul, monkeypatch, Choice(config))(a, b), a @ b)


def test_all_tiles_add_in_one_order(monkeypatch):
    a, b = (np.random.default_rng(0).standard_normal(s, np.float32) for s in ((20, 900), (900, 24)))
    results = {}
    for seed, choice in enumerate(each_choice()):
        result = jitted(np.matmul, monkeypatch, choice, seed)(a, b)
        results.setdefault(type(choice.taken[0]), set()).add(result.tobytes())
    assert len(results[TileConfig]) == 1


@pytest.mark.parametrize("config", [TileConfig(product.TILES[6]), DirectConfig(4)], ids=str)
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_long_sum_stays_accurate(config, is_cut, monkeypatch):
    """Equal terms round the same way each time: one chain of them all would be off by 1.5e-4."""
    for module in () if is_cut else ("product", "direct"):
        monkeypatch.setattr(f"assay.gpu.tiles.{module}.count_parts", lambda *_: 1)
    a, b = np.full((3, 20_000), 0.1, np.float32), np.ones((20_000, 5), np.float32)
    np.testing.assert_allclose(jitted(np.matmul, monkeypatch, Choice(config))(a, b), 2000, rtol=1e-5)
