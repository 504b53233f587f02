"""Random attention, with odd sizes, layouts and masks, against NumPy and with every check on."""

import numpy as np
import pytest

import assay

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning", "ignore::RuntimeWarning")


def random_attention(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def array(*shape):
        stored = [1 if rng.random() < 0.12 else n for n in shape]
        order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
        x = rng.standard_normal(np.take(stored, order)).astype(dtype).transpose(np.argsort(order))
        return x[..., :: pick(1, 1, 1, -1), :: pick(1, 1, 1, -1)], shape

    dtype, heads = pick("float32", "float32", "float64"), pick((), (3,), (2, 2))
    queries, keys = pick(8, 17, 64, 230), pick(5, 33, 200, 401)
    size, columns = pick(2, 5, 32, 80), pick(2, 7, 32, 65)
    ends = (queries, size), (keys, size), (keys, columns), (queries, keys)
    arrays, shapes = zip(*(array(*heads, *end) for end in ends), strict=True)
    offset, steps = pick(0, 0, 3, -2, keys - queries), rng.choice(8, pick(0, 1, 2, 3), False).tolist()
    precision, ending = pick(dtype, dtype, "float32", "float64"), pick(0, 1, 2)

    def function(*arrays):
        q, k, v, bias = map(np.broadcast_to, arrays, shapes)
        ahead = np.arange(keys) - np.arange(queries)[:, None]
        s = (q @ k.mT / size).astype(precision)
        for step in steps:
            s = (
                lambda s: np.where(ahead <= offset, s, -np.inf),
                lambda s: s + np.where(ahead > offset, -np.inf, 0).astype(precision),
                lambda s: np.where(abs(ahead) > 20, -1e9, s),
                lambda s: s + bias.astype(precision),
                lambda s: np.where(bias > -1, s, -np.inf),
                lambda s: s + 0.01 * ahead.astype(precision),
                lambda s: 5 * np.tanh(s / 5),
                lambda s: np.where(s > -0.5, s, -np.inf),
            )[step](s)
        result = assay.nn.softmax(s).astype(dtype) @ v
        return (result, result.mT.copy(), np.maximum(result, bias[..., :1]))[ending]

    return function, arrays, 1e-5 if "float32" in (dtype, precision) else 1e-12


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.full) for n in range(6, 150))]
)
def test_random_attention(seed):
    function, arrays, tolerance = random_attention(seed)
    compiled = assay.jit(function, strict=True)
    np.testing.assert_allclose(compiled(*arrays), function(*arrays), atol=tolerance, strict=True)
    assert "blocked attention" in str(assay.explain(compiled, *arrays))
