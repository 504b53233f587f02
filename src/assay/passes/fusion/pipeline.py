"""The order of the parts of fusion."""

from __future__ import annotations

from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.kernels.expr import Hints
from assay.kernels.steps import Program
from assay.passes.fusion.absorb_widening import absorb_widening
from assay.passes.fusion.build_stages import build_stages
from assay.passes.fusion.chain_convolutions import chain_convolutions
from assay.passes.fusion.group_stages import group_stages
from assay.passes.fusion.join_small_kernels import join_small_kernels
from assay.passes.fusion.refusals import Refusals
from assay.target import Target


def fuse(
    graph: Graph, signature: Signature, hints: Hints, target: Target, *, chains: bool = True
) -> tuple[Program, Refusals]:
    """The program, and why its work is not fused further. Without `chains`, each convolution stays apart."""
    refused: Refusals = {}
    program = build_stages(graph, signature, hints, refused)
    if target.is_gpu:
        program = absorb_widening(program)
    # Halos and chains pay only on a core with a large cache.
    program = group_stages(program, hints, with_halos=not target.is_gpu, refused=refused)
    program = join_small_kernels(program)
    if chains and not target.is_gpu:
        program = chain_convolutions(program, hints, target.l2_bytes)
    return program, refused
