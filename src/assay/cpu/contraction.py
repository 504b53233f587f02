"""The schedule of a matmul: the roles of its axes, the shape of its register tile, and its phases."""

from __future__ import annotations

import math
from dataclasses import replace

from assay.cpu.blocks import TURN_VECTORS, Blocks, is_wide
from assay.cpu.finish import with_product
from assay.cpu.product import Roles, TileConfig
from assay.cpu.rows import stage_phases
from assay.cpu.streamed import Streamed, can_stream
from assay.cpu.tile import DEEPEST_BLOCK, lanes_of, step_cycles, tile_shapes
from assay.ir.dtypes import BOOL
from assay.ir.size import Symbol, ceil_divide, coefficient, substitute
from assay.kernels.expr import (
    Apply,
    Element,
    Expr,
    Index,
    Reduction,
    dense_element,
    extent,
    new_axis,
    points,
    step_of,
)
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage, stride
from assay.loops.phase import Machine, Phase
from assay.ops import Elementwise

# A result this small with a sum this long has too few tiles for the threads, so the sum is cut up.
_SMALL_RESULT, _LONG_SUM, _MOST_PARTS = 128 * 128, 2048, 64
_SHARERS = 16  # how many times longer than its copy a strip of `a` should be in use
# A panel comes from the level 2 cache, anew for each tile. One of two rows would use it up sooner than that.
_CYCLES_FOR_EACH_VECTOR = 1.5
_LEAST_MIRRORED = 128  # rows and depth from which half of a symmetric product is worth a second pass


def roles_of(stage: Stage, machine: Machine) -> Roles | None:
    """None if the contraction does not suit the tile, as when an operand is broadcast."""
    node = stage.contraction
    operands = [arg for arg in node.body.args if isinstance(arg, Element)] if node else []
    if node is None or any(coefficient(x.offset, axis) is None for x in operands for axis in x.axes):
        return None
    lanes, hints = lanes_of(machine.target, node.dtype), machine.hints
    options = []
    for a, b in (operands, operands[::-1]):
        own = [[axis for axis in stage.axes if axis in x.axes - y.axes] for x, y in ((a, b), (b, a))]
        if own[1] and not own[0] and b.buffer.frozen:  # one row too takes the packed form of a constant
            own[0] = [new_axis(1)]
        if all(own):
            m, n = max(own[0], key=lambda axis: points([axis], hints)), own[1][-1]
            batch = tuple(axis for axis in stage.axes if axis not in (m, n))
            rows, columns, depth = (points([axis], hints) for axis in (m, n, node.over[0]))
            # For each result: its share of whole vectors, of packing, and of a store that may be transposed.
            packing = 0 if b.buffer.frozen else 2 if step_of(b, n) == 1 else 8
            cost = depth * math.ceil(columns / lanes) * lanes / columns * (1 + packing / rows)
            cost += 0 if stride(stage.target.offset, n, hints) == 1 else 4 * lanes + depth / 8
            options.append((cost, Roles(a, b, m, n, node.over[0], batch)))
    return min(options, key=lambda option: option[0])[1] if options else None


def tile_configs(kernel: Kernel, machine: Machine) -> list[TileConfig]:
    """Best first; none if the kernel is no contraction for the register tile."""
    roles = roles_of(kernel.stages[0], machine)
    if roles is None:
        return []
    target = machine.target
    m, n, k = (points([axis], machine.hints) for axis in (roles.m, roles.n, roles.k))
    lanes = lanes_of(target, roles.a.dtype)

    streams = can_stream(roles, machine)

    def cycles(tile: tuple[int, int]) -> float:
        rows, vectors = tile
        step, panels = step_cycles(rows, vectors), math.ceil(n / (vectors * lanes))
        step = step if streams else max(step, _CYCLES_FOR_EACH_VECTOR * vectors)
        # All sizes of a model share the panels of its weights, so their width must not follow the rows.
        tiles = 1 / rows if streams else math.ceil(m / rows)
        return tiles * panels * (step * k + 2 * rows * vectors + 40)

    deepest = DEEPEST_BLOCK
    if is_wide(roles, machine) and not streams and not _is_symmetric(roles):
        # Shallow panels leave room in the cache for enough of them to share each copy of `a`.
        vectors = min(math.ceil(n / lanes), _SHARERS * TURN_VECTORS)
        deepest = min(deepest, max(target.l2_bytes // 2 // (vectors * target.vector_bytes) // 64, 2) * 64)
    depth = math.ceil(k / math.ceil(k / deepest) / lanes) * lanes
    depth = depth if isinstance(roles.k.extent, int) or streams else deepest
    configs = [TileConfig(*shape, depth, streams) for shape in sorted(tile_shapes(target), key=cycles)[:4]]
    if depth > 128:
        configs.append(replace(configs[0], depth=depth // 2))
    return [*configs, replace(configs[0], streams=False)] if streams else configs


def schedule_contraction(kernel: Kernel, machine: Machine, config: TileConfig) -> list[Phase]:
    (stage,) = kernel.stages
    roles, hints = roles_of(stage, machine), machine.hints
    assert roles is not None and stage.contraction is not None
    if config.streams:
        return [Streamed(stage, roles, machine, config).phase()]
    depth = points([roles.k], hints)
    is_split = depth >= _LONG_SUM and points(stage.axes, hints) <= _SMALL_RESULT
    is_mirrored = _is_symmetric(roles) and min(depth, points([roles.m], hints)) >= _LEAST_MIRRORED
    if not is_split and not is_mirrored:
        return [Blocks(stage, roles, machine, config).phase()]

    # The tiles go to a buffer, from which a second phase completes the product and applies the epilogue.
    length = config.depth * math.ceil(max(depth / _MOST_PARTS, _LONG_SUM / 4) / config.depth)
    parts = (new_axis(ceil_divide(extent(roles.k), length)), length) if is_split else None
    roles = replace(roles, batch=(parts[0], *roles.batch)) if parts else roles
    axes = (*roles.batch, roles.m, roles.n)
    tiles = dense_element(roles.a.dtype, axes)
    blocks = Blocks(Stage(axes, tiles, stage.contraction), roles, machine, config, parts, is_mirrored)
    whole = _mirrored(tiles, roles.m, roles.n) if is_mirrored else tiles
    rest = with_product(stage, Reduction("sum", parts[:1], whole) if parts else whole)
    return [blocks.phase(), *stage_phases([rest], machine)]


def _is_symmetric(roles: Roles) -> bool:
    """Whether the product is that of a matrix with its own transpose."""
    a, b = roles.a, roles.b
    swapped = substitute(a.offset, {roles.m: roles.n.dim})
    return a.buffer is b.buffer and roles.m.extent == roles.n.extent and swapped == b.offset


def _mirrored(upper: Element, m: Symbol, n: Symbol) -> Expr:
    lower = Element(upper.buffer, substitute(upper.offset, {m: n.dim, n: m.dim}))
    is_upper = Apply(Elementwise("less_equal"), BOOL, Index(m.dim), Index(n.dim))
    return Apply(Elementwise("where"), upper.dtype, is_upper, upper, lower)
