"""The ops of classical machine learning agree with ONNX Runtime, even where ONNX's reference does not."""

import numpy as np
import pytest
from onnx_cases import compare, node, sample

pytestmark = pytest.mark.filterwarnings("ignore:.*host call")

X = sample((40, 3))


def numbers(count, seed=1):
    return sample(count, seed=seed).tolist()


def agree(op, x, **attributes):
    outputs = "label scores" if op.endswith("Classifier") else "y"
    nodes = [node(op, "x", outputs, domain="ai.onnx.ml", **attributes)]
    return compare(nodes, {"x": x}, rtol=1e-4, atol=1e-5, strict=False).results


def forest(classes, weights):
    """Six trees, each with another test at its root, a second test, and three leaves."""
    modes = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    leaves = [(tree, leaf, k) for tree in range(6) for leaf in (2, 3, 4) for k in classes]
    return {
        "nodes_treeids": np.repeat(range(6), 5).tolist(),
        "nodes_nodeids": [0, 1, 2, 3, 4] * 6,
        "nodes_featureids": sample(30, int, low=0, high=3).tolist(),
        "nodes_modes": [x for mode in modes for x in (mode, "BRANCH_LEQ", "LEAF", "LEAF", "LEAF")],
        "nodes_values": np.round(numbers(30)).tolist(),
        "nodes_truenodeids": [1, 3, 0, 0, 0] * 6,
        "nodes_falsenodeids": [2, 4, 0, 0, 0] * 6,
        "nodes_missing_value_tracks_true": sample(30, bool).astype(int).tolist(),
        **dict(zip(("class_treeids", "class_nodeids", "class_ids"), zip(*leaves, strict=True), strict=True)),
        "class_weights": sample(len(leaves), low=weights[0], high=weights[1]).tolist(),
    }


@pytest.mark.parametrize(
    ("classes", "weights", "transform", "more"),
    [
        ([0], (0, 0.17), "NONE", {"classlabels_int64s": [3, 7]}),
        ([0], (-1, 1), "NONE", {"classlabels_strings": ["no", "yes"]}),
        ([0], (-1, 1), "LOGISTIC", {"classlabels_int64s": [0, 1], "base_values": [0.25]}),
        ([0, 1], (-1, 1), "LOGISTIC", {"classlabels_int64s": [0, 1]}),
        ([0, 1, 2], (-1, 1), "SOFTMAX", {"classlabels_strings": list("abc"), "base_values": numbers(3)}),
    ],
)
def test_tree_classifiers(classes, weights, transform, more):
    x = np.where(X > 1.2, np.nan, X.round())
    results = agree("TreeEnsembleClassifier", x, **forest(classes, weights), post_transform=transform, **more)
    assert len(set(results["label"])) > 1


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_classifiers(count, kernel):
    pairs = count * (count - 1) // 2
    attributes = {
        "coefficients": numbers(2 * count * (count - 1), 5),
        "support_vectors": numbers(6 * count),
        "vectors_per_class": [2] * count,
        "rho": numbers(pairs, 7),
        "kernel_params": [0.5, 1.0, 2.0],
        "classlabels_ints": [3, 4, 5][:count],
    }
    for more in ({}, {"prob_a": [-1.5] * pairs, "prob_b": [0.1] * pairs}):
        agree("SVMClassifier", X, kernel_type=kernel, **attributes, **more)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_linear_models_and_features_give_float32(dtype):
    x = (3 * X).astype(dtype)
    for count, transform in [(1, "NONE"), (1, "LOGISTIC"), (3, "SOFTMAX")]:
        line = {"coefficients": numbers(3 * count), "intercepts": numbers(count), "post_transform": transform}
        agree("LinearClassifier", x, **line, classlabels_ints=[4, 5, 6][: max(count, 2)])
    for norm in ("MAX", "L1", "L2"):
        agree("Normalizer", x, norm=norm)
    agree("Scaler", x, offset=numbers(3), scale=numbers(3, 2))
    agree("OneHotEncoder", x, cats_int64s=[0, 1, 2])
    agree("FeatureVectorizer", x, inputdimensions=[4])


def test_a_form_that_is_not_supported_is_refused():
    with pytest.raises(NotImplementedError, match=r"LinearClassifier.*PROBIT"):
        agree(
            "LinearClassifier",
            X,
            coefficients=numbers(6),
            intercepts=numbers(2),
            classlabels_ints=[0, 1],
            post_transform="PROBIT",
        )
