"""Between a batch as a data adapter gives it, and the arrays that a step takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import optree
from keras.src.backend.common import KerasVariable

from keras_assay.ops.common import narrowed
from keras_assay.tensor import Tensor


def flatten(nested: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    """Keras has taught optree its own containers."""
    return optree.tree_flatten(nested, namespace="keras")


def is_alike(one: optree.PyTreeSpec, other: optree.PyTreeSpec) -> bool:
    """`==` ignores the order of a dict's keys, which a model may go by."""
    return one == other and ("{" not in str(one) or _key_orders(one) == _key_orders(other))


def _key_orders(structure: optree.PyTreeSpec) -> list[list[Any]]:
    orders = []

    def note(node: Any) -> bool:
        if isinstance(node, dict):
            orders.append(list(node))
        return False

    optree.tree_leaves(structure.unflatten(range(structure.num_leaves)), note, namespace="keras")
    return orders


def batch_array(leaf: Any) -> np.ndarray[Any, Any]:
    """Dense, in C order and in 32 bits, so that one program fits batches from any source."""
    if type(leaf) is not np.ndarray:
        if isinstance(leaf, Tensor | KerasVariable):
            return leaf.numpy()
        leaf = np.asarray(leaf.toarray() if hasattr(leaf, "toarray") else leaf)
    if not (leaf.flags.aligned and leaf.dtype.isnative):
        leaf = leaf.astype(leaf.dtype.newbyteorder("="))
    return np.asarray(leaf, narrowed(leaf.dtype), "C")


def as_tensor(array: np.ndarray[Any, Any]) -> Any:
    """Strings stay arrays, for the layers that look them up."""
    return array if array.dtype.kind in "OSUT" else Tensor(array)


def converted(nested: Any, convert: Callable[[Any], Any]) -> Any:
    leaves, structure = flatten(nested)
    return structure.unflatten(map(convert, leaves))


def in_numpy(result: Any) -> Any:
    """An eager step gives tensors."""
    return converted(result, lambda x: x.numpy() if isinstance(x, Tensor | KerasVariable) else x)
