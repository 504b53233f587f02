"""The text form of a graph. It is Python syntax, so that `ast` can parse it; it is never executed.

def main(v0: f32[n, 4]):
    v1: f32[n, 4] = elementwise(v0, function='exp')
    v2: f32[n] = reduce(v1, kind='sum', axes=(1,))
    return v2

Types of results are optional when parsing. A region is a nested `def`, named in an attribute.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from assay.annotations import check_fields
from assay.errors import AssayError, error
from assay.ir.dtypes import DTYPES, from_numpy
from assay.ir.graph import Graph, GraphBuilder, Op, TensorType, Value
from assay.ir.size import Size, quotients, symbol

_LARGEST_SHOWN = 64
# Of a size. Multiplying out, and simplifying nested quotients, take time that grows exponentially.
_MOST_TERMS, _MOST_QUOTIENTS = 200, 50
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
}
_NAMED_NUMBERS = {"inf": np.inf, "nan": np.nan, "infj": complex(0, np.inf), "nanj": complex(0, np.nan)}


def format_graph(graph: Graph, name: str = "main", *, brief: bool = False) -> str:
    """The graph as text. `brief` adds source lines and leaves out the data of large constants."""
    names: dict[Value, str] = {}

    def declare(value: Value) -> str:
        return names.setdefault(value, f"v{len(names)}")

    def attribute(item: Any) -> str:
        if isinstance(item, tuple):
            return f"({', '.join(map(attribute, item))}{',' if len(item) == 1 else ''})"
        if isinstance(item, np.ndarray):
            data = "..." if brief and item.size > _LARGEST_SHOWN else repr(item.ravel().tolist())
            return f"{from_numpy(item.dtype)}({data}, {item.shape})"
        if isinstance(item, TensorType):
            return repr(item) if item.shape else f"{item.dtype}[()]"
        if isinstance(item, Graph):
            region = f"region{len(lines)}"
            lines.extend("    " + line for line in format_graph(item, region, brief=brief).splitlines())
            return region
        if callable(item):
            return f"python({getattr(item, '__name__', type(item).__name__)!r})"
        return repr(item)

    lines = [f"def {name}({', '.join(f'{declare(v)}: {v.type}' for v in graph.inputs)}):"]
    for node in graph.nodes:
        arguments = [names[value] for value in node.inputs]
        arguments += [f"{key}={attribute(item)}" for key, item in node.op.attributes().items()]
        line = f"{node.op.name}({', '.join(arguments)})"
        if len(node.outputs) == 1:
            line = f"{declare(node.output)}: {node.output.type} = {line}"
        elif node.outputs:
            line = f"{', '.join(map(declare, node.outputs))} = {line}"
        lines.append(f"    {line}" + (f"  # {str(node.location)!r}" if brief and node.location else ""))
    lines.append(f"    return {', '.join(names[value] for value in graph.outputs)}".rstrip())
    return "\n".join(lines) + "\n"


def parse_graph(text: str, functions: Mapping[str, Callable[..., Any]] | None = None) -> Graph:
    """Read a graph. `functions` gives the meaning of each `python('name')` in an attribute."""
    try:
        statements = ast.parse(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as cause:
        raise error(ValueError, f"graph text: {cause}") from None
    if len(statements) != 1 or not isinstance(statements[0], ast.FunctionDef):
        raise error(ValueError, "graph text: expected one `def`")
    parser = _Parser(functions or {})
    try:
        return parser.graph(statements[0])
    except RecursionError:
        raise error(ValueError, f"graph text, line {parser.line}: it nests too deep") from None
    except KeyError as cause:
        raise error(ValueError, f"graph text, line {parser.line}: unknown name {cause}") from None
    except (AssayError, ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as cause:
        raise error(ValueError, f"graph text, line {parser.line}: {cause}") from None


class _Parser:
    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.functions = functions
        self.regions: dict[str, Graph] = {}
        self.line = 1

    def graph(self, definition: ast.FunctionDef) -> Graph:
        builder = GraphBuilder()
        self.line = definition.lineno
        values = {a.arg: builder.input(self.type(a.annotation)) for a in definition.args.args}
        for statement in definition.body:
            self.line = statement.lineno
            match statement:
                case ast.FunctionDef():
                    self.regions[statement.name] = self.graph(statement)
                case ast.Return(value=result):
                    return builder.finish([values[name] for name in _names(result)])
                case ast.Expr(value=call):
                    self.call(call, builder, values)
                case ast.Assign(targets=[target], value=call):
                    values.update(zip(_names(target), self.call(call, builder, values), strict=True))
                case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=call):
                    (values[name],) = self.call(call, builder, values)
                    if values[name].type != self.type(annotation):
                        raise ValueError(f"{name} has the type {values[name].type}")
                case _:
                    raise ValueError("expected an assignment, a call, a `def` or `return`")
        raise ValueError("the graph has no `return`")

    def call(self, call: ast.expr | None, builder: GraphBuilder, values: dict[str, Value]) -> Any:
        if not isinstance(call, ast.Call):
            raise ValueError("expected a call of an op")
        attributes = {str(keyword.arg): self.attribute(keyword.value) for keyword in call.keywords}
        op = Op.registry[ast.unparse(call.func)](**attributes)
        check_fields(op)
        return builder.add_node(op, *(values[ast.unparse(argument)] for argument in call.args))

    def type(self, annotation: ast.expr | None) -> TensorType:
        match annotation:
            case ast.Name(id=name):
                return TensorType(DTYPES[name], ())
            case ast.Subscript(value=ast.Name(id=name), slice=index):
                shape = self.attribute(index)
                shape = shape if isinstance(shape, tuple) else (shape,)
                if all(isinstance(dim, Size) or (type(dim) is int and dim >= 0) for dim in shape):
                    return TensorType(DTYPES[name], shape)
        raise ValueError("expected a type such as f32[n, 4]")

    def attribute(self, item: ast.expr) -> Any:
        match item:
            case ast.Constant(value=value):
                return value
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return tuple(map(self.attribute, parts))
            case ast.Name(id=name):
                return DTYPES.get(name) or self.regions.get(name) or _NAMED_NUMBERS.get(name) or symbol(name)
            case ast.Subscript():
                return self.type(item)
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self.number(left), self.number(right))
            case ast.Call(func=ast.Name(id="python"), args=[ast.Constant(value=str(name))]):
                return self.functions[name]
            case ast.Call(func=ast.Name(id=name), args=[data, *shape]):
                array = np.array(self.attribute(data), DTYPES[name].numpy)
                return array.reshape(self.attribute(shape[0])) if shape else array
        raise ValueError(f"can't read `{ast.unparse(item)}`")

    def number(self, item: ast.expr) -> Any:
        value = self.attribute(item)
        if not isinstance(value, int | float | complex | Size):
            raise ValueError(f"expected a number or a size, not `{ast.unparse(item)}`")
        if isinstance(value, Size) and (
            len(value.terms) > _MOST_TERMS or len([*quotients(value)]) > _MOST_QUOTIENTS
        ):
            raise ValueError("a size is too large an expression")
        return value


def _names(target: ast.expr | None) -> list[str]:
    parts = target.elts if isinstance(target, ast.Tuple) else [target] if target else []
    return [ast.unparse(part) for part in parts]
