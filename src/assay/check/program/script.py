"""Writes the program that reproduces a failed program check."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from assay.check.program.replay import Call, site_of
from assay.check.scripts import new_file
from assay.ir.dtypes import DType
from assay.ir.graph import Array, Graph, GraphBuilder, Node, Value, map_regions, rewrite
from assay.ir.size import Dim, Symbol, estimate, evaluate, ordered_terms
from assay.ir.text import format_graph
from assay.ops import Constant, HostCall, NativeCall
from assay.target import Target

_TEMPLATE = '''\
"""Shows a fault in Assay: exits with status 1 if the compiled graph disagrees with its reference.

Without DATA the arrays are random, and a fault that only some data exposes may not show. To save the real
arrays beside a script like this one, run the program that failed with ASSAY_FAULT_DATA=1.
"""

import ctypes
import itertools
import os
import sys
from pathlib import Path

import numpy as np

from assay.check.faults import CheckError
from assay.compile import compile_graph
from assay.ir.dtypes import DTYPES
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Condition, Symbol, symbol
from assay.ir.text import parse_graph
from assay.ops.native import C_FUNCTION, NativeFunction

DEVICE = {device!r}
if DEVICE == "cpu":
    os.environ.setdefault("ASSAY_CPU", {target!r})
DATA = {data!r}
GRAPH = [
{graph}
]
SIGNATURE = Signature(
    parameters={parameters},
    results={results!r},
    sizes={sizes},
    conditions={conditions},
    hints={hints},
)
saved = np.load(Path(__file__).with_name(DATA)) if DATA else {{}}


def array(name, dtype, shape, strides=None, random=np.random.default_rng(0)):
    kind, dtype = DTYPES[dtype].kind, DTYPES[dtype].numpy
    if name in saved:
        values = saved[name].view(dtype).reshape(shape)
    else:
        values = np.array(random.normal(size=shape) if kind in "fc" else random.integers(0, 2, shape), dtype)
    if strides is None or 0 in shape:
        return values
    spans = [stride * (length - 1) for stride, length in zip(strides, shape)]
    memory = np.zeros(sum(map(abs, spans)) + 1, dtype)[-sum(min(span, 0) for span in spans) :]
    view = np.lib.stride_tricks.as_strided(memory, shape, [stride * dtype.itemsize for stride in strides])
    view[...] = values
    return view


def host_call(*answers):
    turns = itertools.cycle(answers)
    return lambda *inputs: next(turns)


def native_call(inputs, ranks, *results):
    """Stands for a custom op, whose results it makes up from their sizes alone."""

    def fill(buffers, sizes, stream):
        start = ranks
        for position, (dtype, rank) in enumerate(results, inputs):
            shape, start = sizes[start : start + rank], start + rank
            x = array("", dtype, shape, random=np.random.default_rng(position))
            ctypes.memmove(buffers[position], x.ctypes.data, x.nbytes)
        return 0

    callback = C_FUNCTION(fill)
    function = NativeFunction(ctypes.cast(callback, ctypes.c_void_p).value)
    function.callback = callback
    return function


NAMED = {{
{named}
}}
ARGUMENTS = [
{arguments}
]

try:
    graph = parse_graph("\\n".join(GRAPH), NAMED)
    compile_graph(graph, SIGNATURE, check="always", strict=True, device=DEVICE).call(*ARGUMENTS)
except CheckError as fault:
    print(fault)
    sys.exit(1)
except Exception as problem:
    print(f"The fault did not show: the call raised {{problem!r}}")
else:
    print("The fault did not show.")
'''


class _Named:
    """Takes the place of a function or a constant's array, which the text of a graph then only names."""

    def __init__(self, name: str, like: Array | None = None) -> None:
        self.__name__ = name
        if like is not None:
            self.dtype, self.shape = like.dtype, like.shape

    def __call__(self, *inputs: Array) -> Sequence[Any]:
        raise TypeError(f"{self.__name__} is only a name")


class _Writer:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.arrays: dict[str, Array] = {}
        self.named: dict[str, str] = {}

    def array(self, x: Any, dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None) -> str:
        name = f"array{len(self.arrays)}"
        self.arrays[name] = x
        return f"array({name!r}, {dtype.name!r}, {tuple(shape)}{f', {tuple(strides)}' if strides else ''})"

    def without_data(self, graph: Graph) -> Graph:
        return rewrite(map_regions(graph, self.without_data), self._rule)

    def _rule(self, builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        op, name = node.op, f"{node.op.name}{len(self.named)}"
        if isinstance(op, Constant) and op.value.shape:
            self.named[name] = self.array(op.value, node.output.dtype, op.value.shape)
            return builder.add_node(Constant(_Named(name, op.value)))  # type: ignore[arg-type]
        if isinstance(op, HostCall):
            self.named[name] = f"host_call({', '.join(self._answers(node))})"
            # An exchange too becomes a plain host call, so that the script needs no other rank.
            plain = HostCall(_Named(name), op.title, op.results, op.new_sizes, op.effect, op.reason)
            return builder.add_node(plain, *inputs)
        if isinstance(op, NativeCall):
            results = [repr((value.dtype.name, value.type.rank)) for value in node.outputs]
            ranks = sum(value.type.rank for value in inputs)
            self.named[name] = f"native_call({len(inputs)}, {ranks}, {', '.join(results)})"
            return builder.add_node(replace(op, function=_Named(name)), *inputs)  # type: ignore[arg-type]
        return None

    def _answers(self, node: Node) -> list[str]:
        given: list[list[Any]] = [
            answer.results for (site, _), answer in self.call.answers.items() if site is site_of(node)
        ]
        texts = []
        for results in given or [[None] * len(node.outputs)]:
            arrays = [
                self.array(
                    x, v.dtype, [estimate(d, self.call.sizes) for d in v.shape] if x is None else x.shape
                )
                for x, v in zip(results, node.outputs, strict=True)
            ]
            texts.append(f"[{', '.join(arrays)}]")
        return texts

    def arguments(self) -> list[str]:
        call, texts = self.call, []
        for x, value, parameter in zip(
            call.inputs, call.graph.inputs, call.signature.parameters, strict=True
        ):
            strides = [evaluate(stride, call.sizes) for stride in parameter.strides or ()]
            ending = {"array": "", "scalar": "[()]"}.get(parameter.kind, ".item()")
            texts.append(self.array(x, value.dtype, x.shape, strides) + ending)
        return texts + [str(call.sizes[symbol]) for symbol in call.signature.sizes]

    def save_data(self) -> str | None:
        """The name of a file, in the folder where the script will go."""
        if os.environ.get("ASSAY_FAULT_DATA") != "1":
            return None
        arrays: dict[str, Any] = {
            name: np.ascontiguousarray(x).reshape(-1).view(np.uint8)  # NumPy can't save bfloat16 as such
            for name, x in self.arrays.items()
            if isinstance(x, np.ndarray)
        }
        try:
            with new_file(".npz") as (file, path):
                np.savez(file, **arrays)
        except OSError:
            return None
        return Path(path).name


def program_script(call: Call, target: Target, device: str) -> str:
    writer, signature = _Writer(call), call.signature
    lines = format_graph(writer.without_data(call.graph)).rstrip("\n").split("\n")
    arguments = writer.arguments()
    parameters = [
        f"Parameter({p.kind!r}, {p.strides and _tuple([_dim(stride) for stride in p.strides])})"
        for p in signature.parameters
    ]
    hints = ", ".join(f"Symbol({symbol.name!r}): {size}" for symbol, size in signature.hints.items())
    return _TEMPLATE.format(
        target=target.name,
        device=device,
        data=writer.save_data(),
        graph="\n".join(f"    {line!r}," for line in lines),
        parameters=_tuple(parameters),
        results=signature.results,
        sizes=_tuple([f"Symbol({symbol.name!r})" for symbol in signature.sizes]),
        conditions=_tuple([f"Condition({_dim(c.size)}, {c.relation!r})" for c in signature.conditions]),
        hints=f"{{{hints}}}",
        named="\n".join(f"    {name!r}: {text}," for name, text in writer.named.items()),
        arguments="\n".join(f"    {text}," for text in arguments),
    )


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _dim(dim: Dim) -> str:
    terms = []
    for monomial, factor in ordered_terms(dim):
        atoms = [
            f"symbol({a.name!r})"
            if isinstance(a, Symbol)
            else f"(({_dim(a.numerator)}) // ({_dim(a.divisor)}))"
            for a in monomial
        ]
        terms.append(" * ".join(atoms if atoms and factor == 1 else [str(factor), *atoms]))
    return " + ".join(terms) or "0"
