"""The schedule of uint8 rows times constant int8 weights."""

from __future__ import annotations

import math
from dataclasses import replace

from assay.cpu.integer.blocks import Blocks, Roles
from assay.cpu.integer.forms import Form, forms_for
from assay.cpu.integer.tile import IntegerConfig, tiles_that_fit
from assay.cpu.rows import stage_phases
from assay.ir.size import ceil_divide, coefficient, dense_strides, dot, estimate, product
from assay.kernels.expr import Apply, Buffer, Element, Expr, extent, points
from assay.kernels.integer import IntegerProduct
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.loops.phase import Machine, Phase
from assay.ops import Convert

__all__ = ["IntegerConfig", "integer_configs", "schedule_integer"]


def integer_configs(kernel: Kernel, machine: Machine) -> list[IntegerConfig]:
    """The best tile of each form, and then another of the first. None unless the weights are constant."""
    (stage,), target, hints = kernel.stages, machine.target, machine.hints
    roles = _roles(stage, machine)
    if roles is None:
        return []
    assert isinstance(stage.contraction, IntegerProduct)
    m, n, k = (estimate(size, hints) for size in (roles.rows, extent(roles.n), extent(roles.k)))

    def cycles(config: IntegerConfig) -> float:
        tile = config.step_cycles * k / config.form.depth + config.rows * config.vectors + 20
        return math.ceil(m / config.rows) * math.ceil(n / config.width(target)) * tile

    best, *others = (
        sorted(tiles_that_fit(form, target), key=cycles)
        for form in forms_for(target, stage.contraction.narrow_terms)
    )
    return [best[0], *(configs[0] for configs in others), best[1]]


def schedule_integer(kernel: Kernel, machine: Machine, config: IntegerConfig) -> list[Phase]:
    (stage,) = kernel.stages
    roles, form, phases = _roles(stage, machine), config.form, []
    assert roles is not None
    is_whole = extent(roles.k) % form.depth == 0
    if not is_whole or roles.a.dtype is not form.left or coefficient(roles.a.offset, roles.k) != 1:
        copy = _dense_rows(stage, roles, form)
        phases, roles = stage_phases([copy], machine), replace(roles, a=copy.target)
    return [*phases, Blocks(stage, roles, machine, config).phase()]


def _roles(stage: Stage, machine: Machine) -> Roles | None:
    assert isinstance(stage.contraction, IntegerProduct)
    (a, b), (k,) = stage.contraction.factors, stage.contraction.over
    rows, columns = ([axis for axis in stage.axes if axis in x.axes - y.axes] for x, y in ((a, b), (b, a)))
    is_strided = all(coefficient(a.offset, axis) is not None for axis in a.axes)
    if not columns or not is_strided or extent(k) == 0 or not machine.constant_layout(b, (k, *b.axes)):
        return None
    m, n = (
        max(axes[::-1], key=lambda axis: points([axis], machine.hints), default=None)
        for axes in (rows, columns)
    )
    assert n is not None
    return Roles(a, b, m, n, k, tuple(axis for axis in stage.axes if axis not in (m, n)))


def _dense_rows(stage: Stage, roles: Roles, form: Form) -> Stage:
    """Copies `a` into rows of whole steps. What pads them meets weights of 0, so it may be anything."""
    axes = (*(axis for axis in stage.axes if axis in roles.a.axes), roles.k)
    shape = (*map(extent, axes[:-1]), form.depth * ceil_divide(extent(roles.k), form.depth))
    target = Element(
        Buffer(form.left, product(shape)), dot((axis.dim for axis in axes), dense_strides(shape))
    )
    value: Expr = roles.a if roles.a.dtype is form.left else Apply(Convert(form.left), form.left, roles.a)
    return Stage(axes, target, value)
