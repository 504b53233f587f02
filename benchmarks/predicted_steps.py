"""The step times that the search predicts from its own measurements of the ranks, beside the real ones."""

import argparse

from rich import box
from rich.console import Console
from rich.table import Table

from assay.parallel.measuring import measured_cluster
from assay.parallel.world import world
from benchmarks import ranks
from benchmarks.training_steps import MODELS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.predicted_steps", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: all of {', '.join(MODELS)}")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.5, help="of steps for each plan")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"unknown models: {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    ranks.restart_on_ranks("benchmarks.predicted_steps", options.ranks)

    table = Table("model", "plan", "predicted ms", "measured ms", "error", box=box.MARKDOWN)
    for name in options.models or MODELS:
        training = MODELS[name]()
        measured_cluster.cache_clear()  # as in a job of its own, since a shared machine's speed drifts
        plans = {"best": ranks.find_plan(training), "data parallel": ranks.find_plan(training, True)}
        times = ranks.time_in_turns([ranks.trainer(training, x) for x in plans.values()], options.seconds)
        for (title, plan), seconds in zip(plans.items(), times, strict=True):
            figures = (
                f"{1e3 * plan.seconds:.2f}",
                f"{1e3 * seconds:.2f}",
                f"{plan.seconds / seconds - 1:+.0%}",
            )
            table.add_row(name, title, *figures)
    if world().rank == 0:
        Console(width=200).print(table)
        print(measured_cluster())


if __name__ == "__main__":
    main()
