"""Turns the user's values into stand-ins, and records the guards that keep a trace from going stale."""

from __future__ import annotations

import enum
import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Sized
from types import BuiltinMethodType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.size import Dim
from assay.tracing import library
from assay.tracing.arrays import Trace, concrete, is_constant, is_traced, original
from assay.tracing.arrays.frameworks import framework_of
from assay.tracing.containers import DictView, ListView, View
from assay.tracing.draws import RandomModule, is_generator, traced_draw
from assay.tracing.framework_forms import framework_form
from assay.tracing.functions import Functions
from assay.tracing.guards import Guards, Source
from assay.tracing.history import History, Key
from assay.tracing.limits import READ_LIMIT
from assay.tracing.objects import Objects
from assay.tracing.overlaps import traced_view
from assay.tracing.proxy import Handle, handle_of, lookup, make_proxy
from assay.tracing.substitutes import substitutes

if TYPE_CHECKING:
    from assay.tracing.on_device import DeviceInputs


class Reader:
    """The only way from a traced function to the real program."""

    def __init__(
        self, trace: Trace, history: History, bases: Collection[int] = (), device: str = "cpu"
    ) -> None:
        """Views of the arrays whose ids are in `bases` are traced as parts of those."""
        self.trace = trace
        self.guards = Guards()
        self.functions = Functions(self)
        self.objects = Objects(self)
        self.identity_matters = False  # the function may have asked whether two objects are one
        self.preparations: list[str] = []  # statements that run once all guards have passed
        self.endings: dict[str, None] = {}  # statements that follow the compiled call, however it ends
        trace.random = RandomModule(self)
        self._history = history
        self._bases = bases
        self._views: dict[int, Any] = {}  # the stand-ins for views of those bases, by the real view's id
        self._substitutes = substitutes(self)
        self._labels: Counter[str] = Counter()
        self._reads: dict[str, Any] = {}  # stand-ins, by the expression that fetches their real value
        self._by_real: dict[int, tuple[Any, Source, Any]] = {}  # the real object, its source, its stand-in
        self._sources: dict[int, Source] = {}  # by the stand-in's id
        self._inputs: list[tuple[Key, Source, Any]] = []
        self._held: list[tuple[Key, Source, Any]] = []
        self._sizes: dict[str, tuple[Key, Source, Dim]] = {}  # lengths, and axes whose size has changed
        self._arrays: dict[int, tuple[Any, Source]] = {}
        self._sets: list[tuple[Any, Any, Source]] = []
        self._on_device: DeviceInputs | None = None
        if device != "cpu":
            from assay.tracing import on_device

            self._on_device = on_device.DeviceInputs(self, device)

    def read(self, value: Any, expression: str, label: str, parent: Source | None = None) -> Any:
        """The stand-in for `value`, which a later call finds by evaluating `expression`."""
        self.trace.count_use()
        if expression not in self._reads:
            if len(self._reads) >= READ_LIMIT:
                self.trace.refuse(f"it reads over {READ_LIMIT:,} separate values, such as `{label}`")
            source = Source(self.guards.variable(expression), label, parent is not None and parent.static)
            self._reads[expression] = self.stand_in(value, source)
        return self._reads[expression]

    def has_read(self, expression: str, stand_in: Any) -> bool:
        return expression in self._reads and self._reads[expression] is stand_in

    def attribute(self, real: Any, source: Source, name: str) -> Any:
        """An attribute that is known to be plain data, so that fetching it runs none of the user's code."""
        expression = self.guards.attribute(source.name, name)
        return self.read(getattr(real, name), expression, f"{source.label}.{name}", source)

    def part(self, wrapper: Any, source: Source, name: str) -> Any:
        """An attribute, such as a method's function, that the user thinks of as the wrapper itself."""
        return self.read(getattr(wrapper, name), f"{source.name}.{name}", source.label)

    def item(self, value: Any, container: Source, key_expression: str, key: Any) -> Any:
        label = f"{container.label}[{repr(key) if type(key) in (str, int) else '...'}]"
        return self.read(value, f"{container.name}[{key_expression}]", label, container)

    def fixed(self, value: Any, label: str) -> Any:
        """The stand-in for an object that is the same in every call."""
        name = self.guards.constant(value)
        if name not in self._reads:
            self._reads[name] = self.stand_in(value, Source(name, label))
        return self._reads[name]

    def is_fixed(self, value: Any, source: Source) -> bool:
        return self.guards.names(value, source.name)

    def source_of(self, stand_in: Any) -> Source | None:
        return self._sources.get(id(stand_in))

    def key(self, key: Any) -> tuple[Any, str]:
        """The real key to look up in a real dict, and an expression for it."""
        if type(key) is tuple:
            parts = [self.key(part) for part in key]
            return tuple(real for real, _ in parts), f"({''.join(text + ', ' for _, text in parts)})"
        handle = handle_of(key)
        if handle and handle.source:
            if lookup(type(handle.real), "__hash__") in (object.__hash__, enum.Enum.__hash__):
                return handle.real, handle.source.name
        elif library.is_immutable(real := original(concrete(key) if is_traced(key) else key)):
            return real, self.guards.constant(real)
        self.trace.refuse("it looks up a key that is no number, string, tuple, class or function")

    def stand_in(self, value: Any, source: Source) -> Any:
        kind = type(value)
        if value is None or kind is bool or value is Ellipsis:
            self._require_same(value, source)
            return value
        if issubclass(kind, np.ndarray):
            return self._array(value, source)
        if self._on_device and self._on_device.takes(value):
            return self._on_device.stand_in(value, source)
        if library.is_scalar(value):
            return self._scalar(value, source)
        if id(value) in self._by_real:
            _, first, found = self._by_real[id(value)]
            if not self.is_fixed(value, source) or not self.is_fixed(value, first):
                self.guards.require(f"{source.name} is {first.name}")
            return found
        found = self._object(value, source)
        self._by_real[id(value)] = value, source, found
        if found is not value:
            self._sources[id(found)] = source
        return found

    def require_type(self, value: Any, source: Source, native: bool = False) -> None:
        self.guards.require(f"type({source.name}) is {self.guards.constant(type(value))}", native=native)

    def require_length(self, container: Sized, source: Source) -> None:
        self.guards.require(f"len({source.name}) == {len(container)}", exact=True)
        if not source.static:
            self._note_size("len({})", source, len(container))

    def require_same_overlaps(self) -> None:
        """Narrow a fallback to calls whose arrays share memory as this call's do."""
        test = self.guards.constant(np.may_share_memory)
        for (a, first), (b, second) in itertools.combinations(self._arrays.values(), 2):
            if np.may_share_memory(a, b):
                self.guards.require(f"{test}({first.name}, {second.name})")

    def finish(self) -> None:
        """Look for changes that could not be refused as they happened, and add the last guards."""
        self.functions.check_unchanged()
        if self._on_device:
            self._on_device.check_apart()
        for _, _, found in self._by_real.values():
            if issubclass(type(found), View):
                found.check_unchanged()
        for real, copy, source in self._sets:
            if real != copy:
                self.objects.refuse_change(source.label)
        if self.identity_matters:
            groups = defaultdict(list)
            for real, source, *_ in (*self._by_real.values(), *self._arrays.values()):
                if not issubclass(type(real), type):  # a class is held by its identity already
                    groups[type(real)].append(f"id({source.name})")
            for ids in groups.values():
                if len(ids) > 1:
                    self.guards.require(f"len({{{', '.join(ids)}}}) == {len(ids)}")

    def input_names(self) -> list[str]:
        return [source.name for _, source, _ in self._inputs]

    def input_labels(self) -> list[str]:
        return [source.label for _, source, _ in self._inputs]

    def forget(self) -> None:
        """Stand-ins and this refer to each other, so the user's values would wait for the collector."""
        self._inputs = [(key, source, None) for key, source, _ in self._inputs]
        for references in (self._reads, self._by_real, self._arrays):
            references.clear()
        self.functions.forget()
        self._on_device = None

    def held_values(self, pinned: Collection[int]) -> Iterator[tuple[Key, Source, Any]]:
        """The scalars that the trace is good for one value of, without those that the user asked for."""
        yield from self._held
        yield from (self._inputs[index] for index in sorted(pinned))

    def held_sizes(self) -> Iterator[tuple[Key, Source, int]]:
        """The lengths and sizes that the trace is good for one value of."""
        for key, source, dim in self._sizes.values():
            if isinstance(size := self.trace.sizes.resolve(dim), int):
                yield key, source, size

    def _note_size(self, form: str, owner: Source, dim: Dim) -> None:
        source = Source(form.format(owner.name), form.format(owner.label))
        if source.name not in self._sizes:
            self._sizes[source.name] = self._history_key(source), source, dim

    def _require_same(self, value: Any, source: Source) -> None:
        if not self.is_fixed(value, source):
            self.guards.require(f"{source.name} is {self.guards.constant(value)}")

    def _history_key(self, source: Source) -> Key:
        self._labels[source.label] += 1
        return source.label, self._labels[source.label]

    def _array(self, array: Any, source: Source) -> Any:
        guards, name, key = self.guards, source.name, self._history_key(source)
        self.require_type(array, source, native=True)
        if type(array) is not np.ndarray:
            self.trace.refuse(
                f"`{source.label}` is a {type(array).__name__}, not a plain numpy.ndarray"
                "; np.asarray makes one, where the subclass's behaviour is not needed"
            )
        self._arrays.setdefault(id(array), (array, source))
        if id(array.base) in self._bases and (view := self._view(array, source)) is not None:
            return view
        # A constant that is a different object in each call is better taken as any other array.
        if is_constant(array) and not self._history.note_int(key, id(array)):
            self._require_same(array, source)
            guards.require(
                f"{name}.shape == {array.shape} and {name}.dtype == {guards.constant(array.dtype)}"
            )
            return self.trace.constant(array)
        return self._input(array, source, key, True)

    def device_input(self, example: Any, source: Source) -> Any:
        return self._input(example, source, self._history_key(source), False)

    def _input(self, array: Any, source: Source, key: Key, is_on_host: bool) -> Any:
        guards, name = self.guards, source.name
        aligned = f" and {name}.flags.aligned is {array.flags.aligned}" if is_on_host else ""
        guards.require(f"{name}.dtype == {guards.constant(array.dtype)}{aligned}", native=True)
        layout = f"{name}.shape == {array.shape} and {name}.strides == {array.strides}"
        writable = f"{name}.flags.writeable" if is_on_host else f"{name}.is_writable"
        guards.require(f"{layout} and {writable} is {array.flags.writeable}", exact=True, native=True)
        varying_axes, varying_strides = self._history.note_array(key, array)
        traced = self.trace.array(array, varying_axes, varying_strides)
        for axis in sorted(varying_axes):
            self._note_size(f"{{}}.shape[{axis}]", source, traced.dims[axis])
        self._inputs.append((key, source, array))
        return traced

    def _view(self, array: Any, source: Source) -> Any:
        if id(array) in self._views:
            self.guards.require(f"{source.name} is {self._arrays[id(array)][1].name}")
        elif (view := traced_view(self, array, source)) is not None:
            self._views[id(array)], self._sources[id(view)] = view, source
        return self._views.get(id(array))

    def _scalar(self, value: Any, source: Source) -> Any:
        guards, kind, key = self.guards, type(value), self._history_key(source)
        varies = not source.static and (
            kind is float
            or issubclass(kind, np.number | np.bool_)
            or (issubclass(kind, np.generic) and value.dtype.name == "bfloat16")  # which is no `np.number`
            or (kind is int and abs(value) < 2**63 and self._history.note_int(key, value))
        )
        self.require_type(value, source, native=varies)
        if kind in (int, str, bytes) or issubclass(kind, np.dtype):
            same = f"{source.name} == {guards.constant(value)}"
        else:  # `==` would confuse 0.0 with -0.0, and never match NaN
            spell, spelled = guards.constant(library.spelling), guards.constant(library.spelling(value))
            same = f"{spell}({source.name}) == {spelled}"
        guards.require(same, exact=True, native=varies)
        if not varies:
            if not source.static and not issubclass(kind, np.dtype):
                self._held.append((key, source, value))
            return value
        traced = self.trace.scalar(value)
        self._inputs.append((key, source, value))
        return traced

    def _object(self, value: Any, source: Source) -> Any:
        kind = type(value)
        if self._on_device and (borrowed := self._on_device.borrowed(value, source)) is not None:
            return borrowed
        if (framework := framework_of(value)) is not None:
            return framework_form(self, framework, value, source)
        known = self._substitutes.get(id(value)) or library.tracing_form(value)
        if known is not None or issubclass(kind, type | enum.Enum):
            self._require_same(value, source)
            return make_proxy(Handle(self.objects, value, source)) if known is None else known[0]
        if kind is not FunctionType or not self.is_fixed(value, source):
            self.require_type(value, source)
        if kind is list:
            return ListView(self, value, source)
        if kind in (dict, OrderedDict, defaultdict):
            return DictView(self, value, source)
        if kind is tuple or (library.is_named_tuple(kind) and library.is_plain_class(kind)):
            self.require_length(value, source)
            return tuple.__new__(kind, [self.item(v, source, str(i), i) for i, v in enumerate(value)])
        if kind is slice:
            return slice(*(self.attribute(value, source, name) for name in ("start", "stop", "step")))
        if kind in (set, frozenset) and all(type(item) in (str, int) for item in value):
            copy = value.copy()
            if [*copy] == [*value]:  # a loop over it must go in the same order
                self.guards.require(f"[*{source.name}] == {self.guards.constant([*value])}", exact=True)
                self._sets.append((value, copy, source))
                return copy
        if kind in (MethodType, BuiltinMethodType) and is_generator(value.__self__):
            return traced_draw(self, value, source)
        if kind is MethodType:
            owner = self.read(value.__self__, f"{source.name}.__self__", "self")
            return MethodType(self.part(value, source, "__func__"), owner)
        return make_proxy(Handle(self.objects, value, source))
