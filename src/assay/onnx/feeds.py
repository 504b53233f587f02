"""Holds a feed to what the model declares, and gives it the form that runners take."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from assay.errors import error
from assay.onnx.interface import Interface, NodeArg

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_MOST_NAMES_SHOWN = 12


def element_of(argument: NodeArg) -> str:
    """The dtype of a tensor, or of those in a sequence or an optional, as NumPy names the common ones."""
    name = argument.type.rstrip(")").rpartition("(")[2]
    return _NUMPY_NAMES.get(name, name)


def shape_text(argument: NodeArg) -> str:
    sizes = ("?" if size is None else str(size) for size in argument.shape)
    return f"[{', '.join(sizes)}]" if argument.has_rank else "any shape"


def unknown_name(what: str, name: object, known: Collection[str]) -> Exception:
    near = difflib.get_close_matches(name, known, 1) if isinstance(name, str) else []
    shown = ", ".join(map(repr, list(known)[:_MOST_NAMES_SHOWN])) or "none"
    listed = f"its {what}s are {shown}{', ...' * (len(known) > _MOST_NAMES_SHOWN)}"
    return error(
        ValueError, f"the model has no {what} {name!r}; {f'did you mean {near[0]!r}?' if near else listed}"
    )


class _Input:
    def __init__(self, argument: NodeArg) -> None:
        self.argument, self._element = argument, element_of(argument)
        self.is_optional = argument.type.startswith("optional(")
        self._kind = argument.type.removeprefix("optional(").partition("(")[0]
        self._dtype: np.dtype[Any] | None = None  # the last that was right, since reading a name is slow
        self._rank = len(argument.shape) if argument.has_rank else None
        fixed = [axis for axis, size in enumerate(argument.shape) if isinstance(size, int)]
        self._fixed_of = operator.itemgetter(*fixed) if fixed else lambda shape: ()
        self._fixed = self._fixed_of(argument.shape)

    def take(self, given: Any) -> Any:
        if given is None and self.is_optional:
            return None
        if self._kind == "tensor":
            array = self._tensor(given)
            if self._rank is not None and (
                array.ndim != self._rank or self._fixed_of(array.shape) != self._fixed
            ):
                self._refuse(ValueError, f"the shape {shape_text(self.argument)}", str(list(array.shape)))
            return array
        if not isinstance(given, list | tuple if self._kind == "seq" else dict):
            self._refuse(TypeError, "a list" if self._kind == "seq" else "a dict", _kind_of(given))
        return (
            given
            if isinstance(given, dict)
            else [x if isinstance(x, dict) else self._tensor(x) for x in given]
        )

    def _tensor(self, given: Any) -> Any:
        array = given if type(given) is np.ndarray else self._converted(given)
        if array.dtype is not self._dtype:
            if self._element == "string" and array.dtype.kind in "OUST":
                return np.asarray(array.astype(str) if array.dtype.kind == "S" else array, object, order="C")
            if array.dtype.name.replace("_", "") not in (
                self._element,
                self._element + "fnu",
                self._element + "fn",
            ):
                if self._element != "undefined":
                    self._refuse(
                        TypeError, f"the dtype {self._element}", f"{array.dtype}; convert it with astype"
                    )
            elif array.dtype.isnative:
                self._dtype = array.dtype
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy("C")

    def _converted(self, given: Any) -> Any:
        """Python's numbers and lists take the input's dtype, if that loses no whole number."""
        is_plain = isinstance(given, list | tuple | int | float | str) and not isinstance(given, np.generic)
        if isinstance(given, np.ma.MaskedArray) or not (is_plain or hasattr(given, "__array__")):
            self._refuse(TypeError, f"an array of {self._element}", _kind_of(given))
        try:
            array = np.asarray(given)
            if not is_plain or array.dtype.kind not in "biuf" or self._element not in np.sctypeDict:
                return array
            with np.errstate(all="ignore"):
                converted = array.astype(self._element)
            if converted.dtype.kind not in "fc" and not np.array_equal(converted, array):
                raise ValueError("some of its numbers don't fit")
        except (TypeError, ValueError, RuntimeError) as cause:
            self._refuse(ValueError, f"an array of {self._element}", f"{_kind_of(given)}: {cause}")
        return converted

    def _refuse(self, kind: type[Exception], expected: str, came: str) -> None:
        raise error(kind, f"input {self.argument.name!r}: expected {expected}, but got {came}") from None


def _kind_of(given: Any) -> str:
    return "None" if given is None else f"a {type(given).__name__}"


class Feeds:
    def __init__(self, interface: Interface) -> None:
        self._required = {x.name: _Input(x) for x in interface.inputs}
        self._inputs = self._required | {x.name: _Input(x) for x in interface.overridable}

    def checked(self, feed: Mapping[str, Any]) -> tuple[dict[str, Any], frozenset[str]]:
        """The feed with arrays that are aligned and in C order, and the initializers that it overrides."""
        if type(feed) is not dict and not isinstance(feed, Mapping):
            raise error(
                TypeError, f"run: input_feed must be a dict from names to arrays, not {_kind_of(feed)}"
            )
        taken = {}
        for name, given in feed.items():
            if name not in self._inputs:
                raise unknown_name("input", name, self._inputs)
            taken[name] = self._inputs[name].take(given)
        if taken.keys() == self._required.keys():
            return taken, frozenset()
        absent = [x for name, x in self._required.items() if name not in taken]
        if missing := [x.argument for x in absent if not x.is_optional]:
            wanted = (f"{x.name!r} ({element_of(x)}, {shape_text(x)})" for x in missing[:_MOST_NAMES_SHOWN])
            more = f" and {len(missing) - _MOST_NAMES_SHOWN} more" * (len(missing) > _MOST_NAMES_SHOWN)
            raise error(
                ValueError, f"the feed lacks the input{'s' * (len(missing) > 1)} {', '.join(wanted)}{more}"
            )
        overridden = frozenset(taken.keys() - self._required.keys())
        return taken | {x.argument.name: None for x in absent}, overridden
