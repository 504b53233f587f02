"""The loop IR's types and statements. `Builder` is the way to make them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from assay.ir.dtypes import DType

if TYPE_CHECKING:
    from assay.loops.builder import Builder

ADDRESS = DType("ptr", "uintp", "p", 8)


class Type(NamedTuple):
    """A scalar, a vector (a mask, if of bool) or a pointer into a memory space."""

    dtype: DType
    lanes: int = 1
    space: str = "main"

    def __repr__(self) -> str:
        name = self.dtype.name + (f"x{self.lanes}" if self.lanes > 1 else "")
        return name if self.space == "main" else f"{self.space} {name}"


POINTER = Type(ADDRESS)
Operand: TypeAlias = "Value | int | float | bool"


class Value:
    """An instruction and its result. Operators follow the dtype, as in C: `//` and `%` truncate.

    `==` compares identity, so that values can be dictionary keys; use `eq` and `ne` in code.
    """

    __slots__ = ("args", "attribute", "block", "builder", "op", "type")

    def __init__(
        self, builder: Builder, block: Block, op: str, type: Type, args: tuple[Value, ...], attribute: Any
    ) -> None:
        self.builder = builder
        self.block = block
        self.op = op
        self.type = type
        self.args = args
        self.attribute = attribute

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def lanes(self) -> int:
        return self.type.lanes

    @property
    def constant(self) -> Any:
        """The number in every lane, if that is known; otherwise None."""
        return self.attribute if self.op == "constant" else None

    def __bool__(self) -> bool:
        raise TypeError("a loop IR value has no truth value until it runs; use `select` or `when`")

    def __add__(self, other: Operand) -> Value:
        return self.builder.binary("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.binary("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self.builder.binary("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.binary("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.builder.binary("div", other, self)

    def __mod__(self, other: Operand) -> Value:
        return self.builder.binary("rem", self, other)

    def __and__(self, other: Operand) -> Value:
        return self.builder.binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.builder.binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.builder.binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return self.builder.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self.builder.binary("shr", self, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__
    __floordiv__ = __truediv__

    def __neg__(self) -> Value:
        return self.builder.unary("neg", self) if self.dtype.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.builder.unary("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return self.builder.compare("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.builder.compare("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.compare("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return self.builder.compare("le", other, self)

    def eq(self, other: Operand) -> Value:
        return self.builder.compare("eq", self, other)

    def ne(self, other: Operand) -> Value:
        """The only comparison that is true for NaN."""
        return self.builder.compare("ne", self, other)

    def to(self, dtype: DType) -> Value:
        return self.builder.convert(self, dtype)

    def view(self, dtype: DType) -> Value:
        return self.builder.bitcast(self, dtype)


@dataclass(eq=False)
class Block:
    depth: int = 0
    floor: int = 0  # depth of the innermost branch around it: nothing is hoisted out of a branch
    open: bool = True
    statements: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """`for index in range(start, stop, step)`, with a positive step."""

    index: Value
    start: Value
    stop: Value
    step: Value
    body: Block


@dataclass(eq=False)
class Repeat:
    """Runs its body until a `break` in it."""

    body: Block
    rolled: bool = False  # a GPU's assembler must not write its turns out


@dataclass(eq=False)
class If:
    condition: Value
    body: Block
    otherwise: Block | None = None
    rare: bool = False


Statement: TypeAlias = Value | Loop | Repeat | If


@dataclass(eq=False)
class Function:
    """Without a body, a function that is linked in by its name."""

    name: str
    parameters: tuple[Type, ...]
    result: Type | None = None
    body: Block | None = None
    arguments: tuple[Value, ...] = ()
    threads: int = 0  # in each block, if it is a GPU kernel
    resident_blocks: int = 0  # that share the registers; with 0, ptxas may spill a few to fit one more


def walk(block: Block) -> Iterator[Statement]:
    for statement in block.statements:
        yield statement
        if not isinstance(statement, Value):
            yield from walk(statement.body)
            if isinstance(statement, If) and statement.otherwise:
                yield from walk(statement.otherwise)
