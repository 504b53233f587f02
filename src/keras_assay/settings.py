"""The Python attributes that a trace may have read, so that a change to one leads to a new trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import Any

from keras.src.backend.common import KerasVariable, global_state
from keras.src.constraints import Constraint
from keras.src.dtype_policies import DTypePolicy
from keras.src.losses import Loss
from keras.src.metrics import Metric
from keras.src.optimizers import Optimizer
from keras.src.optimizers.schedules.learning_rate_schedule import LearningRateSchedule
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR, SeedGenerator
from keras.src.regularizers import Regularizer

from keras_assay.src.layer import BackendLayer
from keras_assay.under_jit import global_settings
from keras_assay.variable import PLACING, Variable

_PLAIN = frozenset([bool, int, float, str])
_PARTS = (BackendLayer, KerasVariable, Optimizer, LearningRateSchedule, Loss, Metric, Regularizer)
_PARTS += (Constraint, SeedGenerator, DTypePolicy)  # type: ignore[assignment]
# Keras and the back end change these as they go, and no step reads them.
_BOOK_KEEPING = PLACING | frozenset(
    """
    _called _initial_epoch _losses _loss_ids _losses_override _build_shapes_dict _lock _parent_path
    _inbound_nodes _outbound_nodes _compiled_trainable_state _eval_epoch_iterator history
    stop_training stop_evaluating stop_predicting train_function test_function predict_function
    """.split()  # noqa: SIM905
)
_LONGEST = 1_000  # a longer list is data, such as a vocabulary or a log


class Settings:
    """Those of a model, and of the layers, variables, optimisers, losses and metrics that it holds."""

    def __init__(self, model: Any) -> None:
        self._globals, self._seeds = global_settings(), None
        self._items: list[tuple[Any, Any, Any]] = []  # a container, a key in it, and what was there
        self._lengths: list[tuple[Any, int]] = []
        self._names: list[tuple[Any, frozenset[str]]] = []  # a new one may hide a default of the class
        for owner, holder, keys in _walk(model):
            self._items += [(holder, key, holder[key]) for key in keys]
            self._lengths += [(holder, len(holder))] * (owner is holder)
            self._names += [(holder, _BOOK_KEEPING.union(holder))] if owner is not holder else []

    def note_trace(self, variables: Sequence[Any]) -> None:
        """What the trace has set itself, such as a layer's latest output, is no setting.

        A number or a string that it has filled in for the first time is one.
        """
        filled = [(holder, key) for holder, key, old in self._items if old is None and _has(holder, key)]
        filled += [(holder, key) for holder, names in self._names for key in holder.keys() - names]
        self._items = [item for item in self._items if _is_same(*item)]
        self._items += [(x, key, x[key]) for x, key in filled if type(x[key]) in _PLAIN]
        self._lengths = [(holder, length) for holder, length in self._lengths if len(holder) == length]
        self._names = [(holder, _BOOK_KEEPING.union(holder)) for holder, _ in self._names]
        seeds = _global_seeds()
        self._seeds = seeds if seeds and any(x is seeds.state for x in variables) else None

    def are_current(self) -> bool:
        return (
            self._globals == global_settings()
            and self._seeds in (None, _global_seeds())
            and all(len(holder) == length for holder, length in self._lengths)
            and all(names.issuperset(holder) for holder, names in self._names)
            and all(starmap(_is_same, self._items))
        )

    def changed_attribute(self) -> str | None:
        """The name of one that has another value now."""
        return next((item[1] for item in self._items if type(item[1]) is str and not _is_same(*item)), None)


def variables_of(model: Any) -> list[Any]:
    """With those of its optimisers and metrics, in the same order in every process."""
    return [x for x, _, _ in _walk(model) if isinstance(x, Variable) and x.memory is not None]


def _walk(model: Any) -> Iterator[tuple[Any, Any, list[Any]]]:
    """Each part or container, with what holds its items, and their keys."""
    pending, seen = [model], set()
    while pending:
        owner = holder = pending.pop()
        if id(owner) in seen:
            continue
        seen.add(id(owner))
        if isinstance(owner, _PARTS):
            holder = vars(owner)
            keys: list[Any] = [name for name in holder if name not in _BOOK_KEEPING]
            pending += _users_classes(type(owner))
        elif isinstance(owner, type) and issubclass(owner, _PARTS):
            holder = vars(owner)
            keys = [name for name in holder if not name.startswith("__")]
        elif isinstance(owner, list | tuple | dict) and len(owner) <= _LONGEST:
            keys = list(owner if isinstance(owner, dict) else range(len(owner)))
        else:
            continue
        yield owner, holder, keys
        pending += [holder[key] for key in keys]


def _users_classes(kind: type) -> list[type]:
    return [x for x in kind.__mro__ if x.__module__.partition(".")[0] not in ("keras", "keras_assay")]


def _has(holder: Any, key: Any) -> bool:
    return key < len(holder) if isinstance(holder, list | tuple) else key in holder


def _is_same(holder: Any, key: Any, old: Any) -> bool:
    try:
        new = holder[key]
    except LookupError:
        return False
    return new is old or (type(new) is type(old) and type(old) in _PLAIN and new == old)


def _global_seeds() -> Any:
    """What unseeded draws use. `set_random_seed` replaces it."""
    return global_state.get_global_attribute(GLOBAL_SEED_GENERATOR)
