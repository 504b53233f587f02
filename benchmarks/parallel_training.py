"""A step of wide_mlp on two ranks of one thread: Assay's plan, its data parallelism, and PyTorch's DDP.

Dense 1024-4096-4096-16 with ReLU and SGD, and 64 samples in all. DDP runs on gloo. Every engine starts from
the same weights, and the losses of their first steps must agree.
"""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from assay.parallel.world import world
from benchmarks import ranks
from benchmarks.training_steps import MODELS, RATE, Training

ENGINES = ("assay", "data-parallel", "ddp")
COMPARED_STEPS, TOLERANCE = 3, 1e-3


@contextlib.contextmanager
def ddp(training: Training) -> Iterator[Callable[[], float]]:
    """In its quickest form: gradients lie in the buckets, and the optimiser is fused."""
    import torch
    from torch import distributed

    rank, size = world().rank, world().size
    layers: list[torch.nn.Module] = []
    for weight, bias in zip(training.state[::2], training.state[1::2], strict=True):
        layers += torch.nn.Linear(*weight.shape), torch.nn.ReLU()
        layers[-2].load_state_dict({"weight": torch.from_numpy(weight.T), "bias": torch.from_numpy(bias)})
    x, y = (torch.from_numpy(array).chunk(size)[rank] for array in (training.x, training.y))
    with tempfile.TemporaryDirectory() as folder:
        address = f"file://{world().everyone(folder)[0]}/store"
        distributed.init_process_group("gloo", address, rank=rank, world_size=size)
        model = torch.nn.parallel.DistributedDataParallel(
            torch.nn.Sequential(*layers[:-1]), gradient_as_bucket_view=True
        )
        optimiser = torch.optim.SGD(model.parameters(), RATE, fused=True)

        def run() -> float:
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimiser.step()
            return loss.item()

        yield run
        distributed.destroy_process_group()
        world().everyone(None)  # the store must outlast every rank's use of it


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parallel_training", description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4.0, help="of steps for each engine")
    options = parser.parse_args()
    ranks.restart_on_ranks("benchmarks.parallel_training", options.ranks)

    training = MODELS["wide_mlp"]()
    plans = {name: ranks.find_plan(training, name != "assay") for name in options.engines if name != "ddp"}
    with contextlib.ExitStack() as stack:
        runs = [
            ranks.trainer(training, plans[name]) if name in plans else stack.enter_context(ddp(training))
            for name in options.engines
        ]
        losses = np.mean(world().everyone([[run() for _ in range(COMPARED_STEPS)] for run in runs]), 0)
        np.testing.assert_allclose(losses, losses[[0] * len(runs)], TOLERANCE, err_msg="the engines disagree")
        times = ranks.time_in_turns(runs, options.seconds)
    if world().rank == 0:
        table = Table("engine", "ms", "predicted ms", f"against {options.engines[0]}", box=box.MARKDOWN)
        for name, seconds in zip(options.engines, times, strict=True):
            predicted = f"{1e3 * plans[name].seconds:.1f}" if name in plans else ""
            table.add_row(name, f"{1e3 * seconds:.1f}", predicted, f"{seconds / times[0]:.2f}")
        Console(width=200).print(table)
        print(plans.get("assay", ""))


if __name__ == "__main__":
    main()
