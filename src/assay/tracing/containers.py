"""Stand-ins for the user's lists and dicts.

They are real lists and dicts, so that Python's own code accepts them, but they start out holding
placeholders. Single items are read on demand, so a call guards only what the function looked at. Any other
use first fills in every item.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from assay.tracing.arrays.state import refuse
from assay.tracing.guards import Source

if TYPE_CHECKING:
    from assay.tracing.reader import Reader


class _Unread:
    """Met only by code that goes round a view's methods, as `list.count(view, 0)` does."""

    def _refuse(self, *_: object) -> NoReturn:
        refuse("it reads a list or a dict in a way that jit can't follow")

    __eq__ = __bool__ = __hash__ = __repr__ = _refuse


_UNREAD = _Unread()


class View:
    def __init__(self, reader: Reader, real: Any, source: Source) -> None:
        self._reader, self._real, self._source = reader, real, source
        self._filled = False
        self._expected = self._stored()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __len__(self) -> int:
        self._reader.require_length(self._real, self._source)
        return len(self._real)

    def check_unchanged(self) -> None:
        """Catches a change that went round the methods, as `list.append(view, 0)` does."""
        if list(map(id, self._stored())) != list(map(id, self._expected)):
            self._refuse_change()

    def _fill(self) -> None:
        if not self._filled:
            self.check_unchanged()
            self._read_all()
            self._filled, self._expected = True, self._stored()

    def _read_all(self) -> None:
        raise NotImplementedError

    def _stored(self) -> list[Any]:
        raise NotImplementedError

    def _refuse_change(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"it changes `{self._source.label}`, which is a side effect")

    def _put_back(self, key: str, value: Any) -> None:
        """`params["w"] -= step` stores the array that it read, which changes nothing."""
        if not self._reader.has_read(f"{self._source.name}[{key}]", value):
            self._refuse_change()


class ListView(View, list[Any]):  # type: ignore[misc]
    def __init__(self, reader: Reader, real: list[Any], source: Source) -> None:
        list.__init__(self, [_UNREAD] * len(real))
        View.__init__(self, reader, real, source)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            self._fill()
            return list.__getitem__(self, index)
        position = operator.index(index)
        return self._reader.item(self._real[position], self._source, str(position), position)

    def __setitem__(self, index: Any, value: Any) -> None:
        if type(index) is slice:
            self._refuse_change()
        self._put_back(str(operator.index(index)), value)

    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else self.copy() + other

    def __radd__(self, other: Any) -> Any:
        self._fill()  # the list on the left is about to read this one's storage
        return NotImplemented

    def __mul__(self, times: Any) -> Any:
        if isinstance(times, np.ndarray):
            return NotImplemented
        return self.copy() * times

    __rmul__ = __mul__

    def __traced_array__(self, dtype: Any = None) -> Any:
        """A list of numbers as one run-time array, in place of an input for each number; or else None."""
        if not _holds_numbers(self._real) or (array := np.array(self._real, dtype)).dtype.kind not in "biufc":
            return None
        constant = self._reader.guards.constant
        expression = f"{constant(np.array)}({self._source.name}, {constant(dtype)})"
        return self._reader.read(array, expression, self._source.label)

    def _read_all(self) -> None:
        list.__setitem__(self, slice(None), [self[index] for index in range(len(self))])

    def _stored(self) -> list[Any]:
        return list.copy(self)


class DictView(View, dict[Any, Any]):  # type: ignore[misc]
    def __init__(self, reader: Reader, real: dict[Any, Any], source: Source) -> None:
        # Hashing any other key could run the user's code.
        dict.__init__(self, {key if type(key) in (str, int) else object(): _UNREAD for key in real})
        View.__init__(self, reader, real, source)

    def __contains__(self, key: Any) -> bool:
        real_key, expression = self._reader.key(key)
        present = real_key in self._real
        test = f"{expression} {'in' if present else 'not in'} {self._source.name}"
        self._reader.guards.require(test, exact=not present)
        return present

    def __getitem__(self, key: Any) -> Any:
        real_key, expression = self._reader.key(key)
        # Reading a missing key of a plain dict raises, which is guard enough. A defaultdict would grow.
        if (type(self._real) is not dict or real_key not in self._real) and key not in self:
            if isinstance(self._real, defaultdict):
                self._refuse_change()
            raise KeyError(real_key)
        return self._reader.item(self._real[real_key], self._source, expression, real_key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._put_back(self._reader.key(key)[1], value)

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self else self._refuse_change()

    def _read_all(self) -> None:
        reader, source, keys = self._reader, self._source, tuple(self._real)
        if all(type(key) is str for key in keys):
            reader.guards.require(f"(*{source.name},) == {reader.guards.constant(keys)}", exact=True)
        else:
            keys = reader.read(keys, f"(*{source.name},)", source.label, source._replace(static=True))
        items = [(key, self[key]) for key in keys]
        dict.clear(self)
        dict.update(self, items)

    def _stored(self) -> list[Any]:
        return [part for item in dict.items(self) for part in item]


def _holds_numbers(items: Any) -> bool:
    return bool(items) and all(
        _holds_numbers(item)
        if type(item) in (list, tuple)
        else type(item) in (bool, int, float) or issubclass(type(item), np.number | np.bool_)
        for item in items
    )


def _after_filling(base: type, name: str, only_exact: bool = False) -> Callable[..., Any]:
    def method(view: View, /, *args: Any) -> Any:
        if only_exact and type(view._real) is not base:
            refuse(f"it copies, compares or shows `{view._source.label}`, a {type(view._real).__name__}")
        for operand in (view, *args):
            if issubclass(type(operand), View):
                operand._fill()
        return getattr(base, name)(view, *args)

    return method


def _define(view: type, names: str, make: Callable[[str], Any]) -> None:
    for name in names.split():
        setattr(view, name, make(name))


_define(
    ListView,
    "__iter__ __reversed__ __contains__ __repr__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__ copy count index",
    lambda name: _after_filling(list, name),
)
_define(DictView, "__iter__ __reversed__ keys values items", lambda name: _after_filling(dict, name))
_define(DictView, "__repr__ __eq__ __ne__ __or__ __ror__ copy", lambda name: _after_filling(dict, name, True))
_define(
    ListView,
    "__delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort",
    lambda name: View._refuse_change,
)
_define(
    DictView, "__delitem__ __ior__ clear move_to_end pop popitem update", lambda name: View._refuse_change
)
