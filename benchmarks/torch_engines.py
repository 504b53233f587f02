"""A PyTorch module as each engine runs it best."""

import functools
import os
from typing import Any

import torch._inductor.config


def compiled(engine: str, model: Any, *, freeze: bool, one_graph: bool = True) -> Any:
    if engine == "eager":
        return model
    _warm_up(engine)
    return _compiled(engine, model, freeze, one_graph)


def _compiled(engine: str, model: Any, freeze: bool, one_graph: bool) -> Any:
    torch._dynamo.reset()
    if engine == "inductor":
        torch._inductor.config.freezing = freeze  # Dynamo reads it too, so it can't be among the options
        return torch.compile(model, fullgraph=one_graph, options={"cpp_wrapper": True})
    options = {"freeze": freeze and engine != "assay_unfrozen", "strict": True}
    return torch.compile(model, backend="assay", fullgraph=one_graph, options=options)


@functools.cache
def _warm_up(engine: str) -> None:
    """Gives Inductor an empty cache, as Assay has, and pays for imports and its probes of the compiler."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(os.environ["ASSAY_CACHE_DIR"], "inductor")
    _compiled(engine, lambda x: x.sin() + 1, False, True)(torch.ones(100))
