"""Runs a program's table of steps. The table is data, so a long program takes no longer to compile.

A row holds a step's function, the rows to go to if that returns 0 and if not, and its operands. Each operand
is three words: it stands for `frame[first] + frame[second] + third`. The function gets the operands' values.
"""

from __future__ import annotations

from assay.ir.dtypes import BOOL, I64
from assay.loops.builder import Builder, null
from assay.loops.code import ADDRESS, POINTER, Function, Operand, Value
from assay.ops import exchange
from assay.ops.native import CHECKED_SHAPES, SHAPE_FACTOR
from assay.runtime import cpython
from assay.runtime.cpython import WORD, is_null
from assay.runtime.signals import SignalWatch
from assay.runtime.threads import PARALLEL_FOR, TASK, now
from assay.target import Target

FIRST_ROW, IS_TIMED, ROWS = range(3)  # the words of a table
FUNCTION, IF_ZERO, OTHERWISE, NANOSECONDS, OPERAND_COUNT, OPERANDS = range(6)  # those of a row
DONE, FAILED = -1, -2  # in place of a row; after FAILED a Python exception is set

_MOST_STEPS_BETWEEN_LOOKS = 16  # for signals; slow steps may follow quick ones

# (table, frame, room for the operands) -> DONE or FAILED
RUN_STEPS = Function("run_steps", (POINTER, POINTER, POINTER), WORD)
STEP = Function("step", (POINTER,), WORD)
LAUNCH = "launch_step"  # task function, count of tasks, most workers, the task's arguments...
TEST = "test_step"  # the address of a bool, which it returns
PYTHON = "python_step"  # a callable, which gets the address of the operands after it
# A `NativeFunction`'s words, where its status goes, the counts of buffers and of sizes, and then those.
NATIVE = "native_step"
_NATIVE_FUNCTION = Function("native", (POINTER, POINTER, POINTER), cpython.INT)
EXCHANGE = "exchange_step"  # the words of an `Exchange`, and the addresses of its input and result
# On x86-64 and AArch64 a function that takes fewer arguments, or narrower ones, can be called like this too.
_LIBRARY_FUNCTION = Function("library", (WORD,) * exchange.ARGUMENTS, cpython.INT)
# Holds the address of the `parallel_for` in use, so that a host's own thread pool can stand in.
PARALLEL_FOR_POINTER = "parallel_for_pointer"


def runner_functions(target: Target) -> list[Function]:
    def step(name: str) -> Builder:
        return Builder(target, name, STEP.parameters, WORD)

    return [
        _run_steps(target),
        _launch(step(LAUNCH)),
        _test(step(TEST)),
        _python(step(PYTHON)),
        _native(step(NATIVE)),
        _exchange(step(EXCHANGE)),
    ]


def _run_steps(target: Target) -> Function:
    b = Builder(target, RUN_STEPS.name, RUN_STEPS.parameters, WORD)
    table, frame, values = b.arguments
    position, watch = b.variable(b.load(table, FIRST_ROW, I64)), SignalWatch(b, _MOST_STEPS_BETWEEN_LOOKS)
    is_timed, began = b.load(table, IS_TIMED, I64).ne(0), b.variable(0)
    with b.repeat():
        b.break_if(position.get() < 0)
        watch.count_turn(FAILED)
        row = b.offset(table, position.get(), I64)
        with b.loop(0, b.load(row, OPERAND_COUNT, I64)) as number:
            first, second, third = (b.load(row, 3 * number + (OPERANDS + part), I64) for part in range(3))
            b.store(values, number, b.load(frame, first, I64) + b.load(frame, second, I64) + third)
        with b.when(is_timed, rare=True):
            began.set(now(b))
        status = b.call(STEP, values, through=b.load(row, FUNCTION, ADDRESS))
        with b.when(is_timed, rare=True):
            b.atomic("add", b.offset(row, NANOSECONDS, I64), now(b) - began.get())
        position.set(b.load(row, b.select(status.eq(0), IF_ZERO, OTHERWISE), I64))
    b.ret(position.get())
    return b.function


def _launch(b: Builder) -> Function:
    (values,) = b.arguments
    task, arguments, count = b.load(values, 0, ADDRESS), b.offset(values, 3, I64), b.load(values, 1, I64)
    with b.when(count.eq(1)):
        b.ret(b.call(TASK, arguments, 0, 0, through=task))
    b.ret(in_parallel(b, task, arguments, count, b.load(values, 2, I64)))
    return b.function


def in_parallel(b: Builder, task: Value, arguments: Value, count: Value, workers: Operand) -> Value:
    pool = b.load(b.address(PARALLEL_FOR_POINTER), 0, ADDRESS)
    return b.call(PARALLEL_FOR, task, arguments, count, workers, through=pool)


def _native(b: Builder) -> Function:
    (values,) = b.arguments
    words, buffers = b.load(values, 0, ADDRESS), b.offset(values, 4, I64)
    sizes = b.offset(buffers, b.load(values, 2, I64), I64)
    choice, code = b.variable(0), b.variable(1)
    with b.when(b.load(words, 0, I64).ne(b.load(words, 1, I64))):
        with b.loop(0, b.load(values, 3, I64)) as number:
            code.set(code.get() * SHAPE_FACTOR + b.load(sizes, number, I64))
        with b.loop(2, 2 + CHECKED_SHAPES) as number:
            choice.set(choice.get() | b.load(words, number, I64).eq(code.get()).to(I64))
    function = b.load(words, choice.get(), ADDRESS)
    status = b.call(_NATIVE_FUNCTION, buffers, sizes, null(b), through=function).to(I64)
    b.store(b.load(values, 1, ADDRESS), 0, status)
    b.ret(status)
    return b.function


def _exchange(b: Builder) -> Function:
    (values,) = b.arguments
    words = b.load(values, 0, ADDRESS)
    with b.loop(0, b.load(words, exchange.CALL_COUNT, I64)) as number:
        call, arguments = b.offset(words, exchange.CALLS + number * (1 + 2 * exchange.ARGUMENTS), I64), []
        for position in range(exchange.ARGUMENTS):
            base, offset = (b.load(call, 2 * position + part, I64) for part in (1, 2))
            arguments.append(b.select(base.eq(exchange.NUMBER), offset, b.load(values, base, I64) + offset))
        status = b.call(_LIBRARY_FUNCTION, *arguments, through=b.load(call, 0, ADDRESS)).to(I64)
        with b.when(status.ne(0), rare=True):
            b.store(words, exchange.STATUS, status)
            b.ret(status)
    finished = b.load(words, exchange.FINISHED, ADDRESS)
    b.store(finished, 0, b.load(finished, 0, I64) + 1)
    b.ret(0)
    return b.function


def _test(b: Builder) -> Function:
    b.ret(b.load(b.load(b.arguments[0], 0, ADDRESS), 0, BOOL).to(I64))
    return b.function


def _python(b: Builder) -> Function:
    (values,) = b.arguments
    held = b.call(cpython.ENSURE_GIL)
    result = b.variable(b.call(cpython.NEW_INT, b.offset(values, 1, I64).to(I64)))
    with b.when(~is_null(address := result.get())):
        result.set(b.call(cpython.CALL, b.load(values, 0, ADDRESS), address))
        b.call(cpython.DECREF, address)
    b.call(cpython.DECREF, result.get())
    b.call(cpython.UNDO_ENSURE_GIL, held)
    b.ret(is_null(result.get()).to(I64))
    return b.function
