"""Runs a program with NumPy a line at a time, and keeps an error bound beside every element."""

import re

import numpy as np

from .bounds import RULES, after_cast
from .program import GLOBALS


def owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Reference:
    def __init__(self, program, arguments):
        """Raises what the program raises."""
        self._variables = {**GLOBALS, **dict(zip(program.parameters, arguments, strict=True))}
        self._shadows = {}  # by memory, not by variable, so that views and updates need no rules of their own
        self._scalars = {}
        self.has_sure_shapes = True
        for step in program.steps:
            self._run(step)

    def value(self, text):
        return eval(text, self._variables)

    def bound(self, text):
        value = self.value(text)
        return self.shadow(value) if isinstance(value, np.ndarray) else self._scalars.get(text, np.zeros(()))

    def shadow(self, array):
        """The bounds of an array's elements, as a view with the same strides."""
        if not array.size:
            return np.zeros(array.shape)
        memory = owner(array)
        if id(memory) not in self._shadows:
            self._shadows[id(memory)] = memory, np.zeros(memory.size)
        offset = (array.ctypes.data - memory.ctypes.data) // array.itemsize * 8
        strides = [stride // array.itemsize * 8 for stride in array.strides]
        return np.ndarray(array.shape, float, self._shadows[id(memory)][1], offset, strides)

    def _run(self, step):
        names = [f"operand{number}" for number in range(len(step.operands))]
        evaluate = self.value(f"lambda {', '.join(names)}: {step.formula.format(*names)}")
        operands, bounds = [self.value(x) for x in step.operands], [self.bound(x) for x in step.operands]
        value = evaluate(*operands)
        self.has_sure_shapes &= step.rule != "sized" or not any(np.any(bound) for bound in bounds)
        if step.updates:
            bound = self._stored_bound(step, evaluate, operands, bounds, value, self.value(step.destination))
            exec(step.text, self._variables)
            shadow = self.bound(step.destination)
            mask, is_unsure = self.value(step.mask), self.bound(step.mask) > 0
            shadow[...] = np.where(is_unsure, np.inf, np.where(mask, bound, shadow))
            return
        exec(step.text, self._variables)
        result = self.value(step.destination)
        if isinstance(result, np.ndarray):
            if not any(isinstance(x, np.ndarray) and owner(x) is owner(result) for x in operands):
                bound = self._stored_bound(step, evaluate, operands, bounds, value, result)
                shadow = self.shadow(result)
                shadow[...] = bound
        elif isinstance(result, np.generic):
            bound = self._stored_bound(step, evaluate, operands, bounds, value, result)
            if step.rule == "exact":  # it has no operands, and may name a float64 that was computed
                names = re.findall(r"\w+", step.formula)
                bound = np.inf if any(self._scalars.get(name) for name in names) else 0.0
            self._scalars[step.destination] = np.asarray(bound)

    @staticmethod
    def _stored_bound(step, evaluate, operands, bounds, value, stored):
        if not np.size(stored):
            return 0.0
        value = np.asarray(value)
        bound = RULES[step.rule](step, evaluate, operands, bounds, value)
        return after_cast(value, np.where(np.isnan(bound), np.inf, bound), stored.dtype)
