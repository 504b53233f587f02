"""Seeded random NumPy programs.

program = random_program(seed)
program.source, program.function(), program.argument_sets()
"""

import contextlib
import random
import warnings

import numpy as np

from . import arithmetic, lookups, movement
from .calls import Family
from .draft import Draft, Rejected
from .program import Program

# Each program stresses one or two groups, since an even mixture seldom builds a long chain of one kind.
_GROUPS = [
    {arithmetic.binary: 8, arithmetic.unary: 4, arithmetic.select: 1, arithmetic.other_map: 2},
    {arithmetic.cast: 3, arithmetic.scalar_arithmetic: 1, movement.created: 2},
    {arithmetic.reduction: 5, arithmetic.normalise: 2},
    {arithmetic.contraction: 5, arithmetic.einsum: 1},
    {movement.sliced: 3, movement.rearranged: 4, movement.stencil: 1, movement.joined: 3, movement.padded: 1},
    {movement.overwritten: 4, movement.augmented: 4, movement.filled: 0.5, movement.sliced: 2},
    {arithmetic.ufunc_into: 4, arithmetic.total_into: 3, movement.rearranged: 2},
]
_LOOKUPS = {
    **{lookups.gathered: 8, lookups.masked: 5, lookups.scattered: 12},
    **{lookups.counted: 6, lookups.ordered: 8, lookups.looped: 8},
}


def random_program(seed, *, ill_conditioned=False, scale=None, with_lookups=False):
    """`ill_conditioned` gives floats that cancel, nearly tie, overflow, underflow or are NaN.

    `scale` is one of `Family`'s; by default the seed decides, and mostly for "small". `with_lookups` adds
    lines that index by data, scatter, sort, branch and loop.
    """
    rng = random.Random(seed)
    drawn = rng.choices(["small", "long", "square"], [16, 3, 1])[0]
    family = Family(rng, scale or drawn, ill_conditioned)
    stressed = rng.choices(_GROUPS, k=2)
    writers = [(w, n * (4 if group in stressed else 1)) for group in _GROUPS for w, n in group.items()]
    writers += [(writer, 2 * weight) for writer, weight in _LOOKUPS.items() if with_lookups]
    length = rng.choice([2, 3, 5, 7, 10, 14])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        draft = Draft(rng, family)
        while len(draft.steps) < length:
            with contextlib.suppress(Rejected):
                rng.choices(*zip(*writers, strict=True))[0](draft)
        draft.may_fail = rng.random() < 0.06
        for _ in range(5 * draft.may_fail):
            with contextlib.suppress(Rejected):
                rng.choice(writers)[0](draft)
    extra = rng.choices(draft.names, k=rng.choice([0, 0, 1, 2]))
    parameters = tuple(parameter.name for parameter in family.parameters)
    return Program(parameters, tuple(draft.steps), (*draft.unused()[-4:], *extra), family.calls())
