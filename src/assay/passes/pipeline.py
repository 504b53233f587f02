"""The order of the passes, and the reasons for it."""

from __future__ import annotations

from collections.abc import Callable

from assay.ir.graph import Graph, map_regions
from assay.passes.absorb_padding import absorb_padding
from assay.passes.compare_rectified import compare_rectified
from assay.passes.contract_multiply_add import contract_multiply_add
from assay.passes.drop_unused_stacks import drop_unused_stacks
from assay.passes.expand_thin_matmuls import expand_thin_matmuls
from assay.passes.find_positions import find_positions
from assay.passes.fold_constants import fold_constants
from assay.passes.fuse_attention import fuse_attention
from assay.passes.gather_before_widening import gather_before_widening
from assay.passes.move_out_of_loops import move_out_of_loops
from assay.passes.move_to_host import move_unlowered_to_host
from assay.passes.remove_dead_code import remove_dead_code
from assay.passes.share_subexpressions import share_subexpressions
from assay.passes.simplify import simplify
from assay.passes.widen_accumulators import widen_accumulators

GRAPH_PASSES: tuple[Callable[[Graph], Graph], ...] = (
    remove_dead_code,  # first, so that nothing unused is folded
    drop_unused_stacks,  # once their dead readers are gone
    move_out_of_loops,  # before products are expanded or widened, and so that what it moves is folded
    gather_before_widening,  # before the wide table is folded
    share_subexpressions,  # half of a gradient's nodes repeat others, and would slow every pass
    widen_accumulators,  # before weights are folded, and before matmuls are expanded into products
    fold_constants,  # before simplify, whose rules look for constants
    expand_thin_matmuls,
    simplify,  # clears up the views that the passes above leave
    absorb_padding,  # once a padding is one update, and the weights are folded
    share_subexpressions,
    compare_rectified,  # once the forward and the backward pass share the test
    remove_dead_code,  # contraction counts the uses of each product
    fuse_attention,  # it too counts uses, and must see `x - x.max()` before that is contracted
    find_positions,  # in the scores of fused attention
    contract_multiply_add,  # after sharing: two copies of a product must round alike
    remove_dead_code,
    move_unlowered_to_host,  # last, so that only live ops count as host calls
)


def run_pass(graph_pass: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Run a pass on a graph and on each region in it."""
    return graph_pass(map_regions(graph, lambda region: run_pass(graph_pass, region)))
