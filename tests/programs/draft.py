"""A program being written. Each new line is tried with NumPy at small sizes, and kept only if it runs."""

import re

import numpy as np

from .calls import DTYPES, SCALARS
from .program import Step, assigned


class Rejected(Exception):
    """The line does not suit the variables that it was given."""


class Draft:
    def __init__(self, rng, family):
        self.rng, self.steps, self.has_failed, self.may_fail = rng, [], False, False
        self.names = [parameter.name for parameter in family.parameters]
        self._family = family
        self._probes = [(assigned(family.call(sizes)), limit) for sizes, limit in family.probes()]

    def value(self, name):
        return self._probes[0][0][name]

    def is_alike(self, one, other):
        """Whether two expressions have the same shape and dtype."""
        try:
            pairs = [(eval(one, variables), eval(other, variables)) for variables, _ in self._probes]
        except (TypeError, ValueError):
            return False
        return all((x.shape, x.dtype) == (y.shape, y.dtype) for x, y in pairs)

    def rank(self, name):
        return np.ndim(self.value(name))

    def pick(self, least_rank=0, kinds=np.ndarray | np.generic):
        """A variable, more often a recent one, so that lines form chains."""
        names = [x for x in self.names if isinstance(self.value(x), kinds) and self.rank(x) >= least_rank]
        if not names:
            raise Rejected
        return self.rng.choice(names[-2:] if self.rng.random() < 0.55 else names)

    def scalar(self):
        rng = self.rng
        given = [name for name in self.names if isinstance(self.value(name), int | float)]
        if given and rng.random() < 0.6:
            return rng.choice(given)
        if rng.random() < 0.12:
            return f"{rng.choice(DTYPES)}({rng.choice(['0', '1', '2', '3', '100'])})"
        text = rng.choice(SCALARS[rng.choice(["float"] * 4 + ["int"] * 5 + ["bool"])])
        return f"({text})" if text.startswith("-") else text

    def operand(self):
        return self.scalar() if self.rng.random() < 0.3 else self.pick()

    def axis(self, name):
        return self.rng.randrange(-self.rank(name), self.rank(name))

    def define(self, rule, formula, *operands, text=None, **details):
        """Add `v = formula`, or `v = text` if that has options which the formula leaves out."""
        target = f"v{len(self.steps)}"
        line = f"{target} = {(text or formula).format(*operands)}"
        self._add(Step(line, target, rule, formula, operands, **details))
        self.names.append(target)
        return target

    def update(self, text, destination, rule, formula, *operands, **details):
        self._add(Step(text.format(*operands), destination, rule, formula, operands, updates=True, **details))

    def _add(self, step):
        if self.has_failed:
            raise Rejected
        code, counts = compile(step.text, "<draft>", "exec"), []
        for variables, limit in self._probes:
            try:
                exec(code, variables)
            except (ArithmeticError, IndexError, TypeError, ValueError):
                if self.may_fail:
                    self.steps.append(step)
                    self.has_failed = True
                raise Rejected from None
            value = eval(step.destination, variables)
            is_known = np.asarray(value).dtype.kind in "biufV" and value.__class__ is not tuple
            if np.size(value) > limit or np.ndim(value) > 4 or not is_known:
                raise Rejected
            counts.append(np.size(value))
        if self._family.grows_too_fast(counts):
            raise Rejected
        self.steps.append(step)

    def unused(self):
        read = {name for step in self.steps for name in re.findall(r"v\d+", step.text)[not step.updates :]}
        return [name for name in self.names if name.startswith("v") and name not in read]
