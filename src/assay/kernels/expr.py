"""Buffers, and the expressions that give one element from the loop indices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from assay.ir.dtypes import I64, DType
from assay.ir.graph import Array
from assay.ir.size import Dim, Symbol, coefficient, dense_strides, dot, estimate, product, substitute, symbols
from assay.ops import FUNCTIONS, Bitcast, Convert, Elementwise

Hints: TypeAlias = Mapping[Symbol, int]

# Loops up to this long are written out, so work that does not depend on them is shared.
SHORT = 4

_GIVE_POSITIONS = frozenset(("argmax", "argmin", "left", "right", "argsort", "top_k", "nonzero"))

_axis_numbers = itertools.count()


def new_axis(extent: Dim) -> Symbol:
    return Symbol(f"_i{next(_axis_numbers)}", extent)


def extent(axis: Symbol) -> Dim:
    assert axis.extent is not None
    return axis.extent


def is_short(size: Dim) -> bool:
    return isinstance(size, int) and size <= SHORT


def points(axes: Iterable[Symbol], hints: Hints) -> int:
    """How many turns these loops typically take."""
    total = 1
    for axis in axes:
        total *= estimate(extent(axis), hints)
    return total


def axes_in(dim: Dim) -> frozenset[Symbol]:
    found = symbols(dim)
    sizes = [symbol for symbol in found if symbol.extent is None]
    return found.difference(sizes) if sizes else found


@dataclass(eq=False)
class Buffer:
    """Memory for `count` elements."""

    dtype: DType
    count: Dim
    data: Array | None = None  # the content of a constant
    device: str = "cpu"
    frozen: bool = False  # a constant, or a kernel's own buffer that stands for one

    @property
    def size(self) -> Dim:
        return self.count * self.dtype.size


class Expr:
    """A node of an expression, which may have many users. `axes` are the loops that it depends on."""

    __slots__ = ("args", "axes", "dtype")

    def __init__(self, dtype: DType, axes: frozenset[Symbol], args: tuple[Expr, ...] = ()) -> None:
        self.dtype = dtype
        self.axes = axes
        self.args = args

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The `args` that are evaluated at the same point as this node."""
        return self.args


class Literal(Expr):
    __slots__ = ("value",)

    def __init__(self, value: Array, dtype: DType) -> None:
        super().__init__(dtype, frozenset())
        self.value = value


class Index(Expr):
    """An expression of loop indices and sizes, as a number."""

    __slots__ = ("offset",)

    def __init__(self, offset: Dim) -> None:
        super().__init__(I64, axes_in(offset))
        self.offset = offset


class Element(Expr):
    """One element of a buffer: read when in an expression, written when the target of a stage."""

    __slots__ = ("buffer", "offset")

    def __init__(self, buffer: Buffer, offset: Dim) -> None:
        super().__init__(buffer.dtype, axes_in(offset))
        self.buffer = buffer
        self.offset = offset

    @property
    def start(self) -> Dim:
        """The offset in the first turn of every loop."""
        return substitute(self.offset, dict.fromkeys(self.axes, 0))


def step_of(element: Element, axis: Symbol) -> Dim:
    """For an axis along which all the element's steps are known to be equal."""
    step = coefficient(element.offset, axis)
    assert step is not None
    return step


def dense_offset(axes: Sequence[Symbol]) -> Dim:
    """The number of each point of these loops, in C order."""
    return dot((axis.dim for axis in axes), dense_strides(tuple(map(extent, axes))))


def dense_element(dtype: DType, axes: Sequence[Symbol]) -> Element:
    """An element of a new buffer that has one for each point of these loops."""
    return Element(Buffer(dtype, product(map(extent, axes))), dense_offset(axes))


class Apply(Expr):
    __slots__ = ("op",)

    def __init__(self, op: Elementwise | Convert | Bitcast, dtype: DType, *args: Expr) -> None:
        super().__init__(dtype, frozenset().union(*[arg.axes for arg in args]), args)
        self.op = op


class Nested(Expr):
    """A node with axes of its own, `over`, along which it looks at `body`."""

    __slots__ = ("kind", "over")

    def __init__(self, kind: str, over: tuple[Symbol, ...], body: Expr, *operands: Expr) -> None:
        axes = body.axes.difference(over).union(*(operand.axes for operand in operands))
        super().__init__(I64 if kind in _GIVE_POSITIONS else body.dtype, axes, (body, *operands))
        self.kind = kind
        self.over = over

    @property
    def body(self) -> Expr:
        return self.args[0]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args[1:]

    def rebuilt(self, over: tuple[Symbol, ...], *args: Expr) -> Nested:
        return type(self)(self.kind, over, *args)


class Reduction(Nested):
    """`body` combined over loops of its own.

    A `contraction` is the sum over one loop of a product of two elements: it can use the register tile.
    """

    __slots__ = ("contraction",)

    def __init__(self, kind: str, over: tuple[Symbol, ...], body: Expr, contraction: bool = False) -> None:
        super().__init__(kind, over, body)
        self.contraction = contraction

    def rebuilt(self, over: tuple[Symbol, ...], *args: Expr) -> Nested:
        return type(self)(self.kind, over, args[0], self.contraction)

    @property
    def is_short(self) -> bool:
        return is_short(product(map(extent, self.over)))


class Convolution(Reduction):
    """A contraction over the taps and then the channel, of a `Padded` input times a weight."""

    __slots__ = ()


class Attended(Nested):
    """The softmax of the body along its one axis, times `values`, summed along that axis.

    `kind` is "softmax", or "zeroed_softmax" if a softmax that is NaN counts as zeros.
    """

    __slots__ = ()

    def __init__(self, kind: str, over: tuple[Symbol, ...], body: Expr, values: Expr) -> None:
        super().__init__(kind, over, body, values)
        self.axes = self.axes.difference(over)

    @property
    def values(self) -> Element:
        assert isinstance(self.args[1], Element)
        return self.args[1]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()


class Lookup(Nested):
    """Its body is an element with a fixed step along each of `over`. Data decides which steps are read."""

    __slots__ = ()

    @property
    def body(self) -> Element:
        assert isinstance(self.args[0], Element)
        return self.args[0]


class Pick(Lookup):
    """The body, with each of `over` set to an operand that is first clipped to its range."""

    __slots__ = ()


class Padded(Pick):
    """Like a pick, but 0 where an operand is out of range."""

    __slots__ = ()


class Search(Lookup):
    """Where the operand belongs among the body's sorted elements. `kind` is the side: "left" or "right"."""

    __slots__ = ()


class Ranked(Lookup):
    """One entry of an `Ordering` op, named by `kind`, of the body's elements. The operand is its `Index`.

    It is always the whole value of a stage.
    """

    __slots__ = ()


class Scattered(Lookup):
    """The whole value of a stage whose target is the body, so that `over` appears in the target's offset.

    The operands are an update, and then a value for each of `over`. If all those are in range the update is
    combined into the target as `kind` says; see `Scatter`. The stage's axes are in the order that counts.
    """

    __slots__ = ()


def op_cost(op: Elementwise | Convert | Bitcast) -> int:
    return FUNCTIONS[op.function].cost if isinstance(op, Elementwise) else 1


def postorder(root: Expr, *, into_bodies: bool = True) -> Iterator[Expr]:
    """Each node once, after its args."""
    seen = set()
    pending = [(root, False)]
    while pending:
        node, ready = pending.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += ((arg, False) for arg in reversed(node.args if into_bodies else node.operands))


def replace_leaves(
    root: Expr, leaf: Callable[[Element | Index], Expr], loops: Mapping[Symbol, Symbol] | None = None
) -> Expr:
    """A copy with each element and index replaced, and the `loops` of its nested nodes renamed."""
    new: dict[Expr, Expr] = {}
    for node in postorder(root):
        if isinstance(node, Element | Index):
            new[node] = leaf(node)
        elif isinstance(node, Apply):
            new[node] = Apply(node.op, node.dtype, *(new[arg] for arg in node.args))
        elif isinstance(node, Nested):
            over = tuple((loops or {}).get(axis, axis) for axis in node.over)
            new[node] = node.rebuilt(over, *(new[arg] for arg in node.args))
        else:
            new[node] = node
    return new[root]


def with_node(root: Expr, old: Expr, new: Expr) -> Expr:
    """A copy in which a node is replaced, within the bodies of others too."""
    made = {old: new}
    for node in postorder(root):
        args = tuple(made[arg] for arg in node.args)
        if node is old or args == node.args:
            made.setdefault(node, node)
        elif isinstance(node, Apply):
            made[node] = Apply(node.op, node.dtype, *args)
        else:
            assert isinstance(node, Nested)
            made[node] = node.rebuilt(node.over, *args)
    return made[root]


def moved(leaf: Element | Index, values: Mapping[Symbol, Dim]) -> Expr:
    offset = substitute(leaf.offset, values)
    return Element(leaf.buffer, offset) if isinstance(leaf, Element) else Index(offset)
