"""Writes loop IR functions as the text of an LLVM module.

Text is several times quicker to make than llvmlite's IR objects. No name in it comes from the user.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from assay.errors import InternalError
from assay.llvm.instructions import LOWERINGS, number_text, type_text
from assay.llvm.native_ops import NATIVE_LOWERINGS
from assay.loops.code import Block, Function, If, Loop, Repeat, Type, Value
from assay.target import Target


def module_text(exported: Sequence[Function], target: Target) -> str:
    """A module with these functions under their own names, and private copies of all that they call."""
    if target.is_gpu:
        from assay.llvm.gpu_module import gpu_module_text

        return gpu_module_text(exported, target)
    return ModuleWriter(exported, target).text()


class ModuleWriter:
    lowerings = LOWERINGS | NATIVE_LOWERINGS
    table_kind = "private constant"

    def __init__(self, exported: Sequence[Function], target: Target) -> None:
        self.target = target
        self.exported = set(exported)
        self.functions = list(exported)
        self.function_names = {function: _global_name(function.name) for function in exported}
        self.declarations: dict[str, str] = {}
        self.tables: dict[bytes, str] = {}
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.counter = 0
        self.label = ""
        self.exits: list[str] = []

    def text(self) -> str:
        for function in self.functions:  # grows as calls are met
            self.write_function(function)
        tables = [
            f'{name} = {self.table_kind} [{len(data)} x i8] c"\\{data.hex(chr(92))}", align 64'
            for data, name in self.tables.items()
        ]
        footer = [*self.footer(), '!0 = !{!"branch_weights", i32 1, i32 2000}']
        header = f'target triple = "{self.target.triple}"'
        return "\n".join([header, *tables, *self.lines, *self.declarations.values(), *footer, ""])

    def footer(self) -> list[str]:
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        return [f"attributes #0 = {{ nounwind {widths} }}"]

    # What instructions ask of their writer

    def name(self, value: Value) -> str:
        name = self.names.get(value)
        if name is None:
            name = self.names[value] = self.literal(value)
        return name

    def typed(self, value: Value) -> str:
        return f"{type_text(value.type)} {self.name(value)}"

    def statement(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def temporary(self, instruction: str) -> str:
        name = "%" + self.fresh("v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def intrinsic(self, name: str, result: str, *typed_arguments: tuple[str, str]) -> str:
        if name not in self.declarations:
            types = ", ".join(type for type, _ in typed_arguments)
            self.declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(f'{type} {text}' for type, text in typed_arguments)})"

    # Operands

    def fresh(self, prefix: str) -> str:
        self.counter += 1
        return f"{prefix}{self.counter}"

    def literal(self, value: Value) -> str:
        element = type_text(Type(value.dtype))
        if value.op == "constant":
            number = number_text(value.attribute, value.dtype)
            return number if value.lanes == 1 else f"splat ({element} {number})"
        if value.op == "vector":
            return f"<{', '.join(f'{element} {number_text(n, value.dtype)}' for n in value.attribute)}>"
        if value.op == "table":
            return self.tables.setdefault(value.attribute, f"@table.{len(self.tables)}")
        if value.op != "address":
            raise InternalError(f"invalid loop IR: a `{value.op}` is used where it is not defined")
        if isinstance(value.attribute, str):
            name = _global_name(value.attribute)
            self.declarations[name] = f"{name} = external global i8"
            return name
        return self.function_name(value.attribute)

    def function_name(self, function: Function) -> str:
        if function.body is None:
            name = _global_name(function.name)
            parameters = ", ".join(map(type_text, function.parameters))
            self.declarations[name] = f"declare {type_text(function.result)} {name}({parameters})"
            return name
        if function not in self.function_names:
            self.function_names[function] = f"{_global_name(function.name)}.{len(self.functions)}"
            self.functions.append(function)
        return self.function_names[function]

    # Statements

    def write_function(self, function: Function) -> None:
        assert function.body is not None
        self.names = {argument: f"%a{i}" for i, argument in enumerate(function.arguments)}
        parameters = ", ".join(map(self.typed, function.arguments))
        signature = f"{type_text(function.result)} {self.function_names[function]}({parameters})"
        self.lines.append(f"define {self.qualified(function, signature)} {{")
        self.start("entry")
        self.write_block(function.body)
        self.lines += ["  ret void" if function.result is None else "  unreachable", "}"]

    def qualified(self, function: Function, signature: str) -> str:
        return f"{'' if function in self.exported else 'internal '}{signature} #0"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def write_block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Value):
                self.write_instruction(statement)
            elif isinstance(statement, Loop):
                self.write_loop(statement)
            elif isinstance(statement, Repeat):
                self.write_repeat(statement)
            else:
                self.write_if(statement)

    def write_instruction(self, value: Value) -> None:
        if value.op == "return":
            self.lines.append(f"  ret {self.typed(value.args[0]) if value.args else 'void'}")
            self.start(self.fresh("dead"))
        elif value.op == "break":
            self.lines.append(f"  br label %{self.exits[-1]}")
            self.start(self.fresh("dead"))
        elif value.lanes:
            self.names[value] = self.temporary(self.lowerings[value.op](self, value))
        else:
            self.lines.append("  " + self.lowerings[value.op](self, value))

    def write_loop(self, loop: Loop) -> None:
        label, before = self.fresh("loop"), self.label
        start, stop = self.name(loop.start), self.name(loop.stop)
        index = self.names[loop.index] = f"%{label}.i"
        if None not in (loop.start.constant, loop.stop.constant) and loop.start.constant < loop.stop.constant:
            self.lines.append(f"  br label %{label}")
        else:
            enters = self.temporary(f"icmp slt i64 {start}, {stop}")
            self.lines.append(f"  br i1 {enters}, label %{label}, label %{label}.end")
        self.start(label)
        self.lines.append(f"  {index} = phi i64 [{start}, %{before}], [{index}.next, %{label}.next]")
        self.write_body(loop.body, label, then=f"{label}.next")
        self.start(f"{label}.next")
        self.lines.append(f"  {index}.next = add nsw i64 {index}, {self.name(loop.step)}")
        again = self.temporary(f"icmp slt i64 {index}.next, {stop}")
        self.lines.append(f"  br i1 {again}, label %{label}, label %{label}.end")
        self.start(f"{label}.end")

    def write_repeat(self, repeat: Repeat) -> None:
        label = self.fresh("repeat")
        self.lines.append(f"  br label %{label}")
        self.start(label)
        self.write_body(repeat.body, label, then=label)
        self.start(f"{label}.end")

    def write_body(self, body: Block, label: str, then: str) -> None:
        self.exits.append(f"{label}.end")
        self.write_block(body)
        self.exits.pop()
        self.lines.append(f"  br label %{then}")

    def write_if(self, branch: If) -> None:
        label = self.fresh("if")
        other = f"{label}.else" if branch.otherwise else f"{label}.end"
        weights = ", !prof !0" if branch.rare else ""
        self.lines.append(f"  br {self.typed(branch.condition)}, label %{label}, label %{other}{weights}")
        for name, block in ((label, branch.body), (other, branch.otherwise)):
            if block:
                self.start(name)
                self.write_block(block)
                self.lines.append(f"  br label %{label}.end")
        self.start(f"{label}.end")


def _global_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InternalError(f"{name!r} can't name a function or data in generated code")
    return "@" + name
