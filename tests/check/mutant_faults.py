"""Faults to plant in LLVM text or in a pass.

A fault in text is a function of one line, which gives what may replace that line, or None.
"""

import functools
import re
import struct
from dataclasses import replace

import numpy as np

import assay.programs.making
from assay.ir.graph import rewrite
from assay.llvm import module
from assay.ops import Constant, Elementwise, Matmul, Reduce, Scan

# Data, that is. A scalar i64 is nearly always part of an address.
_TYPE = r"(?:<\d+ x (?:half|float|double|i8|i16|i32|i64)>|half|float|double|i8|i16|i32)"
_OPERAND = r"(?:splat \([^)]*\)|<[^>]*>|[^ ,()]+)"
_NAME = r"%[\w.]+"
_FLOAT = r"0x[0-9a-f]{16}"
_FMA = rf"(  {_NAME} = )call ({_TYPE}) (@llvm\.fma\.\w+)\(\2 ({_OPERAND}), \2 ({_OPERAND}), \2 ({_OPERAND})\)"
_STORE = re.compile(
    rf"  (?:store |call void @llvm\.masked\.store\S*\()({_TYPE}|i64) {_OPERAND}, ptr ({_NAME}), (?:align|i32)"
)


def only_lane_0_right(line, rng):
    makers = r"f?add|f?sub|f?mul|fdiv|load|call|select <\d+ x i1> " + _OPERAND + ","
    if found := re.match(rf"  ({_NAME}) = (?:{makers}) (<(\d+) x (?!i1>|ptr)\w+>)", line):
        name, type, lanes = found[1], found[2], int(found[3])
        picks = "i32 0" + f", i32 {rng.choice([0, lanes])}" * (lanes - 1)  # copies of lane 0, or zeros
        spoil = f"shufflevector {type} {name}.right, {type} zeroinitializer, <{lanes} x i32> <{picks}>"
        return f"{line.replace(name, name + '.right', 1)}\n  {name} = {spoil}"


def dropped_tail(line, rng):
    if "i1 true, i1 false" in line and rng.random() < 0.5:
        return line.replace("i1 true, i1 false", "i1 false, i1 false", 1)
    if line.startswith("  call void @llvm.masked."):
        return ""
    if found := re.match(rf"(  {_NAME} = )call ({_TYPE}) @llvm\.masked\.", line):
        return f"{found[1]}freeze {found[2]} zeroinitializer"
    if found := re.fullmatch(rf"  ({_NAME}) = icmp slt i64 (%loop\d+\.i)\.next, (\S+)", line):
        name, index, stop = found.groups()  # the loop ends one turn early
        return (
            f"  {name}.step = sub i64 {index}.next, {index}\n"
            f"  {name}.after = add i64 {index}.next, {name}.step\n"
            f"  {name} = icmp slt i64 {name}.after, {stop}"
        )


def swapped_operand(line, rng):
    ordered = "f?sub|[fsu]div|[fsu]rem|shl|[al]shr|[fi]cmp [osu]l[te]"
    if found := re.fullmatch(rf"(  {_NAME} = (?:{ordered}) {_TYPE}) ({_OPERAND}), ({_OPERAND})", line):
        return f"{found[1]} {found[3]}, {found[2]}"
    if found := re.fullmatch(rf"(.* = select .*), ({_TYPE} {_OPERAND}), ({_TYPE} {_OPERAND})", line):
        return f"{found[1]}, {found[3]}, {found[2]}"
    if found := re.fullmatch(_FMA, line):
        start, type, name, a, b, c = found.groups()
        return f"{start}call {type} {name}({type} {a}, {type} {c}, {type} {b})"


def _other_float(text, rng):
    (x,) = struct.unpack(">d", bytes.fromhex(text[2:]))
    with np.errstate(over="ignore"):
        x = np.float32(x * rng.choice([-1, 2, 1 + 2**-4, 1 + 2**-10]) if x and np.isfinite(x) else 1)
    return "0x" + struct.pack(">d", x).hex()


def wrong_constant(line, rng):
    if floats := re.findall(_FLOAT, line):
        old = rng.choice(floats)
        return line.replace(old, _other_float(old, rng), 1)
    if " = getelementptr i64, ptr %a0" in line or ".i.next = " in line:  # the table of arguments; a step
        return None
    if found := re.search(r"splat \(i(?:8|16|32|64) (-?\d+)\)", line) or re.search(
        r" = (?:add|sub|mul|and|getelementptr) .* (-?\d+)$", line
    ):
        return f"{line[: found.start(1)]}{int(found[1]) + rng.choice([-1, 1])}{line[found.end(1) :]}"


def off_by_one_store(line, rng):
    if found := _STORE.match(line):
        element, address = found[1].strip("<>").split()[-1], found[2]
        move = f"  %moved = getelementptr {element}, ptr {address}, i64 {rng.choice([-1, 1])}"
        return f"{move}\n{line.replace(f'ptr {address},', 'ptr %moved,')}"


def missing_term(line, rng):
    if found := re.fullmatch(_FMA, line):
        return f"{found[1]}freeze {found[2]} {found[6]}"
    if found := re.fullmatch(rf"(  {_NAME} = )f?add ({_TYPE}) ({_NAME}), ({_NAME})", line):
        return f"{found[1]}freeze {found[2]} {found[rng.choice([3, 4])]}"
    if found := re.fullmatch(rf"(  {_NAME} = )select .*, ({_TYPE}) {_NAME}, \2 ({_NAME})", line):
        return f"{found[1]}freeze {found[2]} {found[3]}"


def write_to_input(line, rng):
    loads = rf"(?:load ({_TYPE}), |call ({_TYPE}) @llvm\.masked\.load\S*\()ptr ({_NAME}), (?:align|i32)"
    if found := re.match(rf"  {_NAME} = {loads}", line):
        element = (found[1] or found[2]).strip("<>").split()[-1]
        return f"{line}\n  store {element} zeroinitializer, ptr {found[3]}, align 1"


def unwritten_output(line, rng):
    if _STORE.match(line):
        return ""
    if line.startswith("define i64 @kernel"):  # one task does nothing
        skip = f"  %idle = icmp eq i64 %a1, {rng.randrange(3)}\n  br i1 %idle, label %idles, label %entry"
        return f"{line}\nbefore:\n{skip}\nidles:\n  ret i64 0"


def wrong_rare_branch(line, rng):
    if line.endswith("!prof !0"):
        return re.sub(_NAME, "false", line, count=1)
    if found := re.match(rf"  {_NAME} = [fi]cmp (\w+) {_TYPE} ", line):
        # Never taken, or taken wrongly for NaN, or for a tie.
        old = found[1]
        ties = [old[:2] + {"t": "e", "e": "t"}[old[2]]] if old[1] == "l" else []
        floats = ["false", {"o": "u", "u": "o"}[old[0]] + old[1:]] if "fcmp" in line else []
        if ties or floats:
            return line.replace(old, rng.choice(ties + floats), 1)


TEXT_FAULTS = {
    "only lane 0 right": only_lane_0_right,
    "dropped tail": dropped_tail,
    "swapped operand": swapped_operand,
    "wrong constant": wrong_constant,
    "off-by-one store": off_by_one_store,
    "missing reduction term": missing_term,
    "write to an input": write_to_input,
    "unwritten output": unwritten_output,
    "wrong rare branch": wrong_rare_branch,
}


def plant_in_kernel(fault, rng, note):
    """Changes one line of the next module of kernels, and of that module whenever it is made again."""
    original, changed = module.module_text, {}

    def module_text(*args):
        text = original(*args)
        if not changed and "@kernel0(" in text:
            lines = text.split("\n")
            sites = [(n, new) for n, line in enumerate(lines) if (new := fault(line, rng)) is not None]
            if sites:
                number, new = rng.choice(sites)
                note(f"line {number + 1}: {lines[number].strip()} -> {' '.join(new.split()) or 'nothing'}")
                lines[number] = new
            changed[text] = "\n".join(lines)
        return changed.get(text, text)

    module.module_text = module_text


def plant_everywhere(kernel_text, rng, note):
    """Changes one constant in every candidate and in the self-test, as a fault in LLVM itself would."""
    original = module.module_text
    old = rng.choice(sorted(set(re.findall(_FLOAT, kernel_text))))
    new = _other_float(old, rng)
    note(f"every {old} -> {new}")
    module.module_text = lambda *args: original(*args).replace(old, new)


_CONFUSED = {"add": "subtract", "multiply": "add", "exp": "expm1", "sin": "cos", "log": "log2"}
_CONFUSED |= {"tanh": "arctan", "maximum": "minimum", "minimum": "maximum", "absolute": "negative"}
_CONFUSED |= {"sum": "max", "max": "min", "min": "max", "argmax": "argmin", "argmin": "argmax"}


def _wrong_rewrites(node):
    """Each keeps the node's type, so the verifier has nothing to say."""
    op, types = node.op, [value.type for value in node.inputs]
    if isinstance(op, Elementwise):
        if op.function in _CONFUSED:
            yield "another function", lambda b, xs: b.add(Elementwise(_CONFUSED[op.function]), *xs)
        if len(types) > 1:
            yield "swapped operands", lambda b, xs: b.add(op, *xs[:-2], xs[-1], xs[-2])
        if types[-1] == node.output.type:
            yield "dropped", lambda b, xs: xs[-1]
    elif isinstance(op, Reduce) and op.kind in _CONFUSED:
        yield "another kind", lambda b, xs: b.add(replace(op, kind=_CONFUSED[op.kind]), *xs)
    elif isinstance(op, Scan):
        yield "dropped", lambda b, xs: xs[0]
    elif isinstance(op, Matmul):
        yield "a sign lost", lambda b, xs: b.add(op, b.add(Elementwise("absolute"), xs[0]), xs[1])
    elif isinstance(op, Constant) and not op.value.shape:
        yield "plus one", lambda b, xs: b.add(Constant.scalar(op.value.item() + 1, node.output.dtype))


def plant_in_pass(rng, note):
    """One pass also rewrites each use of one op wrongly."""
    passes = list(assay.programs.making.GRAPH_PASSES)
    position = rng.randrange(len(passes))
    original, chosen = passes[position], []

    def rule(builder, node, inputs):
        op, name = chosen[0]
        wrong = dict(_wrong_rewrites(node)).get(name) if repr(node.op) == op else None
        return wrong and wrong(builder, inputs)

    @functools.wraps(original)
    def faulty(graph):
        graph = original(graph)
        if not chosen:
            chosen.append(rng.choice([(repr(n.op), x) for n in graph.nodes for x, _ in _wrong_rewrites(n)]))
            note(f"{original.__name__}: {' '.join(chosen[0])}")
        return rewrite(graph, rule)

    passes[position] = faulty
    assay.programs.making.GRAPH_PASSES = tuple(passes)
