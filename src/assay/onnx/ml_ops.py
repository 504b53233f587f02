"""The ops of `ai.onnx.ml` for which ONNX's reference gives other answers than ONNX Runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops.aionnxml import op_one_hot_encoder

ML = "ai.onnx.ml"

_TESTS: dict[str, np.ufunc] = {
    **{"BRANCH_LEQ": np.less_equal, "BRANCH_LT": np.less, "BRANCH_EQ": np.equal},
    **{"BRANCH_GTE": np.greater_equal, "BRANCH_GT": np.greater, "BRANCH_NEQ": np.not_equal},
}


def _transformed(scores: Any, transform: str) -> Any:
    if transform == "NONE":
        return scores
    if transform == "LOGISTIC":
        return 1 / (1 + np.exp(-scores))
    if transform != "SOFTMAX":
        raise NotImplementedError(f"the post_transform {transform} is not supported")
    powers = np.exp(scores - scores.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _two_classes(score: Any, transform: str, *, is_probability: bool) -> Any:
    """From the second class's score alone."""
    if transform not in ("NONE", "LOGISTIC"):
        raise NotImplementedError(f"the post_transform {transform} of a single score is not supported")
    other = 1 - score if is_probability and transform == "NONE" else -score
    return _transformed(np.stack([other, score], 1), transform)


def _labels(strings: Any, numbers: Any) -> Any:
    return np.array(strings, object) if strings else np.array(numbers, np.int64)


def _numbers(given: dict[str, Any], name: str) -> Any:
    """Doubles come as a tensor, and floats as a list."""
    tensor = given.get(f"{name}_as_tensor")
    return np.array(given.get(name) or (), np.float32) if tensor is None else tensor


class Normalizer(OpRun):
    op_domain = ML

    def _run(self, x: Any, norm: str) -> Any:  # type: ignore[override]
        if norm == "MAX":
            size = x.max(-1, keepdims=True)
        else:
            size = np.linalg.norm(x, {"L1": 1, "L2": 2}[norm], -1, keepdims=True)
        return (x / np.where(size == 0, 1, size),)


class OneHotEncoder(op_one_hot_encoder.OneHotEncoder):
    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        return super()._run(x.astype(np.int64) if x.dtype.kind == "f" else x, **given)


class LinearClassifier(OpRun):
    op_domain = ML

    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        labels, x = _labels(given["classlabels_strings"], given["classlabels_ints"]), np.atleast_2d(x)
        scores = x @ _numbers(given, "coefficients").reshape(-1, x.shape[1]).T
        scores = scores + (_numbers(given, "intercepts") if given["intercepts"] else 0)
        if scores.shape[1] > 1:
            return labels[scores.argmax(1)], _transformed(scores, given["post_transform"])
        both = _two_classes(scores[:, 0], given["post_transform"], is_probability=True)
        return labels[(scores[:, 0] > 0).astype(int)], both


def _kernel(x: Any, vectors: Any, kind: str, gamma: float = 0, shift: float = 0, degree: float = 0) -> Any:
    products = x @ vectors.T
    if kind == "RBF":
        return np.exp(-gamma * ((x**2).sum(1)[:, None] - 2 * products + (vectors**2).sum(1)))
    if kind == "LINEAR":
        return products
    return np.tanh(gamma * products + shift) if kind == "SIGMOID" else (gamma * products + shift) ** degree


def _coupled(beats: Any) -> Any:
    """Each class's probability from those of the pairs, by the second method of Wu, Lin and Weng (2004)."""
    matrix = np.diag((beats**2).sum(0)) - beats * beats.T
    p = np.full(count := len(beats), 1 / count)
    for _ in range(100):
        if np.abs(matrix @ p - p @ matrix @ p).max() < 0.005 / count:  # where LIBSVM stops
            break
        for k in range(count):
            p[k] += (p @ matrix @ p - matrix[k] @ p) / matrix[k, k]
            p /= p.sum()
    return p


class SVMClassifier(OpRun):
    op_domain = ML

    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        """Each pair of classes has a margin, and with it a vote."""
        if not (counts := given["vectors_per_class"]):
            raise NotImplementedError("the form without support vectors is not supported")
        labels, x = _labels(given["classlabels_strings"], given["classlabels_ints"]), np.atleast_2d(x)
        vectors = _numbers(given, "support_vectors").reshape(sum(counts), -1).astype(float)
        kernel = _kernel(x.astype(float), vectors, given["kernel_type"], *given["kernel_params"] or ())
        factors = _numbers(given, "coefficients").reshape(-1, sum(counts))
        owner = np.repeat(range(len(counts)), counts)
        first, second = np.triu_indices(len(counts), 1)
        weights = factors[second - 1] * (owner == first[:, None]) + factors[first] * (
            owner == second[:, None]
        )
        margins = kernel @ weights.T + _numbers(given, "rho")
        votes = (np.where(margins > 0, first, second)[..., None] == np.arange(len(counts))).sum(1)
        chosen, transform = labels[votes.argmax(1)], given["post_transform"]
        if given["prob_a"]:
            odds = np.exp(margins * _numbers(given, "prob_a") + _numbers(given, "prob_b"))
            shares, beats = np.clip(1 / (1 + odds), 1e-7, 1 - 1e-7), np.zeros((*votes.shape, len(counts)))
            beats[:, first, second], beats[:, second, first] = shares, 1 - shares
            return chosen, _transformed(np.reshape(list(map(_coupled, beats)), votes.shape), transform)
        if len(counts) == 2:
            return chosen, _two_classes(margins[:, 0], transform, is_probability=False)
        return chosen, _transformed(margins, transform)


class _Forest:
    """All rows go down all trees together."""

    def __init__(self, given: dict[str, Any], class_count: int) -> None:
        trees = given["nodes_treeids"]
        places = {key: place for place, key in enumerate(zip(trees, given["nodes_nodeids"], strict=True))}
        self._modes, self._limits = np.array(given["nodes_modes"]), _numbers(given, "nodes_values")
        self._is_branch = self._modes != "LEAF"
        self._features = np.array(given["nodes_featureids"]) * self._is_branch
        self._takes_nan = np.array(given["nodes_missing_value_tracks_true"] or [0] * len(trees), bool)
        self._next = np.tile(np.arange(len(trees)), (2, 1))
        for side, name in enumerate(("nodes_falsenodeids", "nodes_truenodeids")):
            for place in np.flatnonzero(self._is_branch):
                self._next[side, place] = places[trees[place], given[name][place]]
        self._roots = np.unique(trees, return_index=True)[1]
        self._weights = np.zeros((len(trees), class_count))
        leaves = [places[key] for key in zip(given["class_treeids"], given["class_nodeids"], strict=True)]
        np.add.at(self._weights, (leaves, given["class_ids"]), _numbers(given, "class_weights"))

    def scores(self, x: Any) -> Any:
        at = np.tile(self._roots, (len(x), 1))
        for _ in self._modes:
            if not self._is_branch[at].any():
                return sum(self._weights[leaves] for leaves in at.T)
            seen = np.take_along_axis(x, self._features[at], 1)
            limits = self._limits[at]
            modes = self._modes[at]
            holds = np.isnan(seen) & self._takes_nan[at]
            for mode, test in _TESTS.items():
                holds |= (modes == mode) & test(seen, limits)
            at = self._next[holds.astype(int), at]
        raise ValueError("a tree has a cycle")


class TreeEnsembleClassifier(OpRun):
    op_domain = ML
    _forest: _Forest | None = None

    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        labels = _labels(given["classlabels_strings"], given["classlabels_int64s"])
        transform = given["post_transform"]
        self._forest = self._forest or _Forest(given, len(labels))
        scores, base = self._forest.scores(np.atleast_2d(x)), _numbers(given, "base_values")
        if len(labels) != 2:
            scores = scores + (base if base.size else 0)
            return labels[scores.argmax(1)], _transformed(scores, transform)
        if (classes := set(given["class_ids"])) == {0, 1} and not base.size:
            return labels[(scores[:, 1] > 0).astype(int)], _transformed(scores, transform)
        if classes != {0} or base.size > 1:
            raise NotImplementedError("these base values and class ids for two classes are not supported")
        score, is_probability = scores[:, 0] + base.sum(), _numbers(given, "class_weights").min() >= 0
        is_second = score > (0.5 if is_probability else 0)
        return labels[is_second.astype(int)], _two_classes(score, transform, is_probability=is_probability)


ML_OPS: list[type[OpRun]] = [
    Normalizer,
    OneHotEncoder,
    LinearClassifier,
    SVMClassifier,
    TreeEnsembleClassifier,
]
