"""Whole models under `torch.compile`, beside eager PyTorch and Inductor.

Each first call is timed on a cold cache. In a row that ends in `:cut`, graph breaks make 20 graphs.
"""

import sys
import time
from typing import Any

import torch

from benchmarks import side_by_side, timing, torch_engines
from benchmarks.engines import Call
from benchmarks.model_files import MAIN, MODELS

ENGINES = ("eager", "inductor", "assay", "assay_unfrozen")
GROUPS = {"whole": [*MAIN], "in 20 graphs": ["mobilenet_v2:cut", "resnet50:cut", "mlp:cut"]}
GRAPHS = 20

prepared: Call | None = None


def in_graphs(parts: list[Any]) -> Any:
    """Each call has a line of its own, since Dynamo gives up on a loop that holds a break."""
    assert len(parts) == GRAPHS
    lines = [f"x = parts[{number}](x); graph_break()" for number in range(GRAPHS)]
    scope = {"parts": parts, "graph_break": torch._dynamo.graph_break}
    exec("\n    ".join(["def run(x):", *lines, "return x"]), scope)
    return scope["run"]


def parts_of(name: str) -> tuple[list[Any], torch.Tensor]:
    nn = torch.nn
    if name == "mlp":  # so small that the cost of each graph shows
        blocks = [nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 256), nn.GELU()) for _ in range(GRAPHS)]
        return blocks, torch.randn(32, 256)
    model = MODELS[name].make().eval()
    if name == "resnet50":
        layers = [layer for stage in model.encoder.stages for layer in stage.layers]
        parts = [model.embedder.embedder, model.embedder.pooler, *layers, model.pooler, nn.Linear(1, 10)]
    else:
        stem = model.conv_stem
        parts = [stem.first_conv, stem.conv_3x3, stem.reduce_1x1, *model.layer, model.conv_1x1]
    return parts, torch.from_numpy(MODELS[name].feed()["pixel_values"])


def prepare(engine: str, row: str) -> dict[str, Any]:
    global prepared
    prepared = None
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    name, _, is_cut = row.partition(":")
    if is_cut:
        parts, x = parts_of(name)
        eager, arguments = torch.nn.Sequential(*parts), (x,)
        function = eager if engine == "eager" else in_graphs(parts)
    else:
        model, feed = MODELS[name].make().eval(), MODELS[name].feed()
        model.config.use_cache = False
        arguments = ({key: torch.from_numpy(x) for key, x in feed.items()},)
        function = eager = lambda inputs: model(**inputs).last_hidden_state
    expected = eager(*arguments)
    run = torch_engines.compiled(engine, function, freeze=True, one_graph=not is_cut)
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        result = run(*arguments)
        seconds.append(time.perf_counter() - began)
        if not (error := (result - expected).norm() / expected.norm()) < 1e-4:
            raise ValueError(f"the answer differs from eager's by {error:.2g} of its norm")
    prepared = Call(engine, run, arguments)
    extras = {"first s": seconds[0]} if engine in ("inductor", "assay") else {}
    return {"form": engine, "bytes": 0, "extras": extras}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


if __name__ == "__main__":
    rows = [row for group in GROUPS.values() for row in group]
    sys.exit(side_by_side.main("benchmarks.torch_models", __doc__, rows, ENGINES, GROUPS))
