"""From Dynamo's graph, through AOTAutograd, to a runner for each graph of ATen ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from assay import config
from assay.torch.decompositions import decompositions
from assay.torch.frozen import Freezer
from assay.torch.interpolating import keep_interpolation_whole
from assay.torch.ops.attention import without_false_draws
from assay.torch.ops.drawing import draws_kept_apart
from assay.torch.ops.dropout import with_own_masks
from assay.torch.options import read_options
from assay.torch.overlaps import with_overlaps_in_eager
from assay.torch.partition import partition
from assay.torch.plan import Plan
from assay.torch.runner import Runner


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Each graph is compiled in its first call, when its real inputs are at hand."""
    chosen = read_options(mode, options)
    if config.disabled():
        return module.forward
    context = TracingContext.get()
    # Dynamo enters a module of PyTorch's own through a wrapper.
    names = (code.co_qualname for code in context.traced_code[:1] if "/_dynamo/" not in code.co_filename)
    function = next(names, "the model")

    def compiler(role: str) -> Callable[..., Runner]:
        def make_runner(graph: fx.GraphModule, inputs: Sequence[Any]) -> Runner:
            metadata = context.fw_metadata
            graph = with_own_masks(graph) if role == "inference" else graph
            plan = Plan(graph, role, metadata.num_forward if metadata and role == "forward" else None)
            static = metadata.static_input_indices if metadata and role == "inference" else ()
            name = function if role == "inference" else f"{function} ({role})"
            return Runner(plan, name, chosen, Freezer(plan, static if chosen.freeze else ()))

        return make_runner

    keep_interpolation_whole(module)
    compiled = aot_autograd(
        inference_compiler=compiler("inference"),
        fw_compiler=compiler("forward"),
        bw_compiler=compiler("backward"),
        decompositions=decompositions,
        partition_fn=_parted,
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return with_overlaps_in_eager(
        compiled, module.forward, example_inputs, context.fw_metadata, function, chosen.strict
    )


def _parted(joint: fx.GraphModule, inputs: Any, **details: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
    with draws_kept_apart(with_own_masks(without_false_draws(joint))):
        return partition(joint, inputs, **details)
