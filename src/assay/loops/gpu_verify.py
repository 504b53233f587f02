"""The verifier of a GPU's loop IR: types, memory spaces, scopes and what the target can do.

A pointer is a number only within its own space, and the spaces differ in width. So no instruction may
change a pointer's space, and none may make a pointer from a number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from assay.errors import InternalError
from assay.ir.dtypes import BOOL, F16, F32, F64, I32, I64, U32, U64
from assay.loops.code import ADDRESS, Block, Function, If, Loop, Repeat, Type, Value, walk
from assay.loops.gpu_builder import CONSTANT, GLOBAL, PRIVATE, SHARED, SPACES
from assay.target import GpuTarget

SHARED_ALIGNMENT = 16
_MOST_PARAMETERS = 512  # a launch passes 4 KiB
_NOTHING = Type(BOOL, 0)
_LITERALS = "constant", "vector", "table", "address"
# For each op whose operands all have one type: their number, and the kinds of dtype that it takes.
_ARITHMETIC = {
    **dict.fromkeys(("add", "sub", "mul", "div"), (2, "iuf")),
    **dict.fromkeys(("rem", "shl", "shr", "min", "max"), (2, "iu")),
    **dict.fromkeys(("and", "or", "xor"), (2, "biu")),
    **dict.fromkeys(("neg", "sqrt", "floor", "ceil", "trunc", "rint"), (1, "f")),
    **dict.fromkeys(("leading_zeros", "trailing_zeros", "ones"), (1, "iu")),
    "abs": (1, "iuf"),
    "copysign": (2, "f"),
    "fma": (3, "f"),
}


def verify(kernels: Sequence[Function], target: GpuTarget) -> None:
    """Raises an `InternalError` that names the first fault in the kernels, or in a function they call."""
    functions = list(kernels)
    for number, function in enumerate(functions):  # grows as calls are met
        verifier = _Verifier(function, target, is_kernel=number < len(kernels))
        verifier.function_is_sound()
        functions += [callee for callee in verifier.callees if callee not in functions]


def shared_bytes(kernel: Function) -> int:
    """What each block declares, with the gaps that alignment may leave."""
    assert kernel.body is not None
    sizes = (s.attribute for s in walk(kernel.body) if isinstance(s, Value) and s.op == "shared_array")
    return sum(size + -size % SHARED_ALIGNMENT for size in sizes)


class _Verifier:
    def __init__(self, function: Function, target: GpuTarget, is_kernel: bool) -> None:
        self.function, self.target, self.is_kernel = function, target, is_kernel
        self.defined = set(function.arguments)
        self.callees: dict[Function, None] = {}
        self.loops = 0
        self.fixed: set[Value] = set()  # pointers through which `fixed` loads read
        self.written: set[Value] = set()

    def fail(self, problem: str) -> NoReturn:
        raise InternalError(f"invalid loop IR in `{self.function.name}` for {self.target.name}: {problem}")

    def function_is_sound(self) -> None:
        function, target = self.function, self.target
        if function.body is None:
            self.fail("it has no body, and a GPU has no library to link it from")
        if tuple(argument.type for argument in function.arguments) != function.parameters:
            self.fail("its arguments do not have the types of its parameters")
        if self.is_kernel:
            if not 1 <= function.threads <= target.most_threads:
                self.fail(f"a block has from 1 to {target.most_threads} threads, not {function.threads}")
            if function.result is not None:
                self.fail("a kernel has no result")
            if (count := len(function.parameters)) > _MOST_PARAMETERS:
                self.fail(f"a kernel takes at most {_MOST_PARAMETERS} parameters, not {count}")
            for type in function.parameters:
                if type != GLOBAL and (type.lanes != 1 or type.dtype.kind not in "iuf"):
                    self.fail(f"a kernel takes global pointers and numbers, not a {type}")
            if (size := shared_bytes(function)) > target.shared_bytes:
                self.fail(f"it needs {size} bytes of shared memory, and a block has {target.shared_bytes}")
        elif function.threads:
            self.fail("a kernel can't be called")
        self.block(function.body)
        # A card may serve such a load from a cache that no store reaches, which the simulator would not show.
        if self.fixed & self.written:
            self.fail("it writes to memory that a `fixed` load promises will not change")

    def block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Value):
                self.instruction(statement)
            elif isinstance(statement, If):
                self.operand("a branch", statement.condition, Type(BOOL))
                self.block(statement.body)
                self.block(statement.otherwise or Block())
            else:
                self.loop(statement)
        self.defined.difference_update(block.statements)

    def loop(self, loop: Loop | Repeat) -> None:
        own = set()
        if isinstance(loop, Loop):
            for bound in (loop.start, loop.stop, loop.step):
                self.operand("a loop", bound, Type(I64))
            if loop.step.constant is not None and loop.step.constant < 1:
                self.fail(f"a loop has the step {loop.step.constant}")
            own = {loop.index}
        self.defined |= own
        self.loops += 1
        self.block(loop.body)
        self.loops -= 1
        self.defined -= own

    def operand(self, user: str, value: Value, type: Type | None = None) -> None:
        if value not in self.defined and value.op not in _LITERALS:
            self.fail(f"{user} uses a `{value.op}` that is not defined there")
        if type is not None and value.type != type:
            self.fail(f"{user} needs a {type}, and has a {value.type}")
        if value.dtype is ADDRESS and value.type.space not in SPACES and value.op != "address":
            self.fail(f"{user} uses a pointer that is in no memory space")

    def instruction(self, v: Value) -> None:
        for arg in v.args:
            self.operand(f"`{v.op}`", arg)
        if v.dtype is ADDRESS:
            self.pointer(v)
        rule = _RULES.get(v.op) or self.fail(f"a GPU has no `{v.op}`")
        if not rule(self, v, *(arg.type for arg in v.args)):
            operands = ", ".join(str(arg.type) for arg in v.args) or "no operand"
            self.fail(f"`{v.op}` can't give {v.type if v.lanes else 'nothing'} from {operands}")
        if v.op in ("store", "atomic_update", "compare_and_swap"):
            self.written |= _bases(v.args[0])
        elif v.op == "load" and v.attribute == "fixed":
            self.fixed |= _bases(v.args[0])
        self.defined.add(v)

    def pointer(self, v: Value) -> None:
        space = v.type.space
        for arg in v.args if v.op not in ("get", "call", "load") else ():
            if arg.dtype is ADDRESS and arg.type.space != space:
                new = f"a {space} one" if space in SPACES else "a generic one"
                self.fail(f"`{v.op}` turns a {arg.type.space} pointer into {new}; a pointer keeps its space")
        if v.op in ("convert", "bitcast", "load", "from_lane"):
            self.fail(f"`{v.op}` makes a pointer whose memory space is unknown; offset another pointer")
        if v.lanes > 1:
            self.fail("a GPU has no vectors of pointers, and so no gathers")

    # Rules. Each takes the instruction and its operands' types, and tells whether they fit.

    def arithmetic(self, v: Value, *types: Type) -> bool:
        count, kinds = _ARITHMETIC[v.op]
        return types == (v.type,) * count and v.dtype.kind in kinds

    def access(self, v: Value, *types: Type) -> bool:
        if len(types) != (1 if v.op == "load" else 2):
            self.fail(f"a GPU has no masked `{v.op}`; put it in a branch")
        data = v.type if v.op == "load" else types[1]
        if data.lanes.bit_count() != 1:
            self.fail(f"`{v.op}` of {data}: the lanes must be a power of two")
        if v.op == "store" and types[0] == CONSTANT:
            self.fail("it stores to constant memory")
        return types[0] in (GLOBAL, SHARED, PRIVATE, CONSTANT) and data.dtype.kind in "iuf"

    def slot(self, v: Value, *types: Type) -> bool:
        held = v.type if v.op == "get" else types[-1]
        return bool(types) and v.args[0].op == "variable" and v.args[0].attribute == held

    def atomic(self, v: Value, *types: Type) -> bool:
        count = {"atomic_load": 0, "atomic_update": 1, "compare_and_swap": 2}[v.op]
        if types[1:] != (v.type,) * count or v.lanes != 1 or not types or types[0].dtype is not ADDRESS:
            return False
        space = types[0].space
        if space not in ("global", "shared"):
            self.fail(f"`{v.op}` needs global or shared memory, not {space}")
        if v.op == "atomic_update":
            if (v.attribute, v.dtype.name, space) not in self.target.atomics:
                self.fail(f"the target has no atomic {v.attribute} of {v.dtype} in {space} memory")
            return True
        # Floats are compared by their bits, or a NaN would never equal itself.
        return v.dtype in ((U32, U64) if count else (U32, U64, I32, I64, F32, F64))

    def of_kernel(self, v: Value, *types: Type) -> bool:
        if not self.is_kernel:
            self.fail(f"only a kernel may use `{v.op}`, and not a function that it calls")
        if v.op in ("from_lane", "ballot") and self.function.threads % self.target.warp:
            self.fail(
                f"`{v.op}` needs whole warps of {self.target.warp}, not {self.function.threads} threads"
            )
        if v.op == "from_lane":
            return types == (v.type, Type(I32)) and v.lanes == 1
        if v.op == "ballot":
            return types == (Type(BOOL),) and v.type == Type(U64)
        return not types and v.type == {"shared_array": SHARED, "barrier": _NOTHING}.get(v.op, Type(I32))

    def call(self, v: Value, *types: Type) -> bool:
        callee = v.args[0].attribute
        if v.args[0].op != "address" or not isinstance(callee, Function):
            self.fail("a GPU calls a function by its name, not through a pointer")
        self.callees[callee] = None
        return types[1:] == callee.parameters and v.type == (callee.result or _NOTHING)

    def leave(self, v: Value, *types: Type) -> bool:
        if v.op == "break" and not self.loops:
            self.fail("`break` is outside every loop")
        result = self.function.result
        return types == ((result,) if v.op == "return" and result else ())


def _bases(pointer: Value) -> set[Value]:
    while pointer.op == "offset":
        pointer = pointer.args[0]
    return _bases(pointer.args[1]) | _bases(pointer.args[2]) if pointer.op == "select" else {pointer}


def _compare(_: _Verifier, v: Value, *types: Type) -> bool:
    return len(types) == 2 and types[0] == types[1] and v.type == Type(BOOL, types[0].lanes)


def _convert(verifier: _Verifier, v: Value, old: Type) -> bool:
    if old.dtype is ADDRESS:  # to test its alignment
        return v.dtype.is_integer
    if {old.dtype, v.dtype} == {F16, F64}:
        verifier.fail("float16 converts only to and from float32")
    return old.lanes == v.lanes and old.dtype.kind in "biuf" and v.dtype.kind in "iuf"


def _bitcast(_: _Verifier, v: Value, old: Type) -> bool:
    numbers = old.dtype.kind in "iuf" and v.dtype.kind in "iuf"
    return numbers and old.lanes * old.dtype.size == v.lanes * v.dtype.size


def _shuffle(_: _Verifier, v: Value, a: Type, b: Type) -> bool:
    picks = v.attribute
    return a == b and v.type == a._replace(lanes=len(picks)) and all(-1 <= p < 2 * a.lanes for p in picks)


def _extract(_: _Verifier, v: Value, vector: Type, place: Type) -> bool:
    in_range = 0 <= (v.args[1].constant or 0) < vector.lanes
    return v.type == vector._replace(lanes=1) and place == Type(I64) and in_range


_RULES: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(_ARITHMETIC, _Verifier.arithmetic),
    **dict.fromkeys(("lt", "le", "eq", "ne"), _compare),
    **dict.fromkeys(("load", "store"), _Verifier.access),
    **dict.fromkeys(("get", "set"), _Verifier.slot),
    **dict.fromkeys(("atomic_load", "atomic_update", "compare_and_swap"), _Verifier.atomic),
    **dict.fromkeys(("thread", "block", "shared_array"), _Verifier.of_kernel),
    **dict.fromkeys(("barrier", "from_lane", "ballot"), _Verifier.of_kernel),
    **dict.fromkeys(("return", "break"), _Verifier.leave),
    **dict.fromkeys(("variable", "local_array"), lambda _, v: v.type == PRIVATE),
    "byte_dot": lambda _, v, *types: (v.type, *types) == (Type(I32), Type(I32), Type(U32), Type(U32)),
    "call": _Verifier.call,
    "convert": _convert,
    "bitcast": _bitcast,
    "shuffle": _shuffle,
    "extract": _extract,
    "select": lambda _, v, flag, a, b: flag == Type(BOOL, v.lanes) and a == b == v.type,
    "splat": lambda _, v, x: x == v.type._replace(lanes=1),
    "pack": lambda _, v, *lanes: lanes == (v.type._replace(lanes=1),) * v.lanes,
    "any": lambda _, v, mask: mask.dtype is BOOL and v.type == Type(BOOL),
    "offset": lambda _, v, base, at: base == v.type and base.dtype is ADDRESS and at.dtype.is_integer,
}
