"""The gradient of a function, in a trace or outside one, and `stop_gradient`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from assay.errors import AssayError, error
from assay.ops import StopGradient
from assay.tracing.arrays import TracedArray, TracedScalar, Untraceable, current_trace, is_traced, traceable
from assay.tracing.arrays.data_numbers import number_of
from assay.tracing.arrays.frameworks import unboxed
from assay.tracing.arrays.layout import copy_layout
from assay.tracing.arrays.regions import Region
from assay.tracing.arrays.state import active, mistake, user_location
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.eager import LOST_GRADIENT, Declined, interpreted
from assay.tracing.control.forms import (
    Form,
    copied,
    form_of,
    graph_value,
    in_trace,
    is_float,
    is_in_order,
    leaf_of,
)
from assay.tracing.control.live import LiveTrace, is_live_here, live
from assay.tracing.control.trees import Tree, flatten
from assay.transforms.grad import differentiate


@traceable
def stop_gradient(x: Any) -> Any:
    """A copy of an array, or of a tree of them, which `grad` takes for a constant."""
    tree, leaves = flatten(x)
    for path, leaf in zip(tree.paths(), leaves, strict=True):
        form_of(leaf, "stop_gradient", f"x{path}")
    return tree.build(map(_stopped, leaves))


def _stopped(leaf: Any) -> Any:
    if not is_traced(leaf) or (type(leaf) is TracedScalar and leaf.value is None):
        return copied(leaf)
    if is_live_here():  # a real value, which may be kept or handed to any code
        return copied(leaf.pin(is_harmless=True))
    trace = active()
    if trace.region is None or not trace.region.gradients:
        return copied(leaf)
    if type(leaf) is TracedScalar and leaf.value is not None:
        return number_of(trace.add(StopGradient(), leaf.value))
    return new_array(trace.add(StopGradient(), leaf.read()), *copy_layout(leaf), is_scalar=leaf.is_scalar)


@traceable
def value_and_gradient(
    fn: Callable[..., Any], argnums: Any, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    if current_trace() is not None:
        return _traced(live(fn), argnums, has_aux, args, kwargs)
    try:
        return interpreted(_traced, fn=fn, argnums=argnums, has_aux=has_aux, args=args, kwargs=kwargs)
    except Declined as declined:
        first = declined.cause
    try:
        with LiveTrace() as trace:
            return trace.realised(_traced(live(fn), argnums, has_aux, args, kwargs))
    except Untraceable as refusal:
        raise _explained(refusal, first) from None


def _explained(refusal: Untraceable, first: Untraceable | Exception) -> Exception:
    """`first` is why the function could not run on stand-ins."""
    if isinstance(first, AssayError):
        return first
    problem = f"grad can't follow the function: {refusal.reason}"
    if refusal.reason == LOST_GRADIENT:
        problem += (
            ". Use NumPy's functions on it, and store it only in an array made from it, as by np.zeros_like; "
            "or pass it through assay.stop_gradient; or give that step an assay.custom_gradient"
        )
    if isinstance(first, Untraceable) and first.location != refusal.location:
        problem += f". It sees less of this function than usual, because {first}; it stopped"
    return error(TypeError, problem, refusal.location)


def _traced(
    fn: Callable[..., Any], argnums: Any, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    trace, is_one = active(), not isinstance(argnums, tuple)
    positions = [_position(number, len(args)) for number in ((argnums,) if is_one else argnums)]
    trees: dict[int, Tree] = {}
    leaves: list[Any] = []
    forms: list[Form] = []
    for position in dict.fromkeys(positions):
        trees[position], found = flatten(args[position])
        leaves += map(in_trace, found)
        forms += _argument_forms(trees[position], found, position)
    starts = list(map(graph_value, leaves, forms))

    given = list(args)
    with Region("grad", runs_once=True) as region:
        copies = map(leaf_of, region.differentiate(starts), forms, map(is_in_order, leaves))
        for position, tree in trees.items():
            given[position] = tree.build(copies)
        result = fn(*given, **kwargs)
        output, aux = _split(result) if has_aux else (result, None)
        output_form = _output_form(output, has_aux)
        output_tree, (output,) = flatten(output)
        region.output(graph_value(output, output_form))
        aux_tree, extras = flatten(aux)
        numbers = [place for place, x in enumerate(extras) if type(x) is TracedScalar and x.value is not None]
        arrays = (x.storage for x in extras if type(x) is TracedArray)
        made = list(dict.fromkeys(storage for storage in arrays if not region.is_outer(storage)))
        for value in (*(extras[p].value for p in numbers), *(x.value for x in (*made, *region.before))):
            region.output(value)

    captured = region.captured()
    trace.builder.location = user_location()
    graph = region.graph(captured)
    (value, *rest), pull_back = differentiate(trace.builder, graph, [*starts, *captured], range(len(starts)))
    found = pull_back([trace.literal(1, value.dtype), *[None] * len(rest)])
    others = iter(rest)
    for place in numbers:
        extras[place] = number_of(next(others))
    for storage in made:  # which keeps the views in `aux` as they are
        storage.value = next(others)
    for storage in region.written:
        storage.write((), next(others))

    strong = (replace(form, kind="scalar") if form.kind == "python" else form for form in forms)
    gradients = (  # each is laid out like its argument
        new_array(g, *copy_layout(x)) if type(x) is TracedArray and x.ndim > 1 else leaf_of(g, form)
        for g, x, form in zip(found, leaves, strong, strict=True)
    )
    by_position = {position: tree.build(gradients) for position, tree in trees.items()}
    output = output_tree.build([leaf_of(value, output_form)])
    return (
        (output, aux_tree.build(extras)) if has_aux else output,
        by_position[positions[0]] if is_one else tuple(by_position[position] for position in positions),
    )


def _position(number: Any, count: int) -> int:
    number = operator.index(number)
    if not -count <= number < count:
        problem = f"grad: argnums names argument {number}, but the call has {count} positional arguments"
        raise mistake(TypeError, f"{problem}; pass that argument by position")
    return number % count


def _argument_forms(tree: Tree, leaves: list[Any], position: int) -> list[Form]:
    if tree.kind is str:
        raise mistake(TypeError, f"grad: can't differentiate by argument {position}, which is a str")
    forms = []
    for path, leaf in zip(tree.paths(), leaves, strict=True):
        forms.append(form := form_of(leaf, "grad", f"argument {position}{path}"))
        if not is_float(form):
            problem = f"grad: can't differentiate by argument {position}{path}, which is {form}"
            raise mistake(TypeError, f"{problem}; make it a float, or leave it out of argnums")
    return forms


def _split(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        found = flatten(result)[0].describe()
        raise mistake(TypeError, f"grad: with has_aux the function must return (value, aux), not {found}")
    return result[0], result[1]


def _output_form(output: Any, has_aux: bool) -> Form:
    tree, advice = flatten(output)[0], "sum or average it"
    form = form_of(unboxed(output), "grad", "the function's result") if tree.kind is None else None
    if form is not None and not form.shape and is_float(form):
        return form
    if form is None:
        advice = (
            "pass has_aux=True to return (value, aux)" if tree.parts and not has_aux else "return a float"
        )
    elif not form.shape:
        advice = "convert it to a real float"
    raise mistake(
        TypeError, f"grad: the function must return one float, not {form or tree.describe()}; {advice}"
    )
