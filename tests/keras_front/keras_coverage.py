"""Which of Keras's public names the sweep covers. Run it to write the tables of docs/keras-ops.md."""

import inspect
import pathlib
import re

from keras_sweep import areas, cases_of, public

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "keras-ops.md"
MODULES = {
    "ops": "ops ops.numpy ops.nn ops.linalg ops.image",
    "random": "random",
    "activations": "activations",
    "initialisers": "initializers",
    "layers": "layers",
    "losses": "losses",
    "metrics": "metrics",
    "optimisers and schedules": "optimizers optimizers.schedules",
    "regularisers and constraints": "regularizers constraints",
}
# Base classes and helpers, which compute nothing.
LEFT_OUT = """
    get serialize deserialize Layer Wrapper Input InputLayer InputSpec Initializer Loss Metric Optimizer
    LearningRateSchedule Regularizer Constraint SeedGenerator
"""
# They need TensorFlow or another back end. The page names them.
FOREIGN = """
    Hashing HashedCrossing IntegerLookup StringLookup TextVectorization TFSMLayer JaxLayer FlaxLayer
    TorchModuleWrapper
"""
WAYS = {"compiled": "compiled", "host": "host call", "eager": "eager step", "unsupported": "unsupported"}


def public_names():
    """Each function or class once, by its first name, under the title of its family."""
    found = {}
    for title, modules in MODULES.items():
        for module in modules.split():
            for name, member in vars(public(module)).items():
                if not (
                    name.startswith("_") or name in (LEFT_OUT + FOREIGN).split() or inspect.ismodule(member)
                ):
                    found.setdefault(member, (title, f"{module}.{name}"))
    return found


def cases_by_name():
    names = public_names()
    cases = {name: [] for name in names.values()}
    for area in areas():
        for case in cases_of(area):
            for member in filter(names.__contains__, map(public, case.covers)):
                cases[names[member]].append(case)
    return cases


def tables():
    """A name counts under the best way in which any of its cases runs."""
    ways = {
        name: [way for way in WAYS if any(x.runs == way for x in cases)]
        for name, cases in cases_by_name().items()
    }
    rows = [["family", "names", *WAYS.values()], ["---"] * (len(WAYS) + 2)]
    for title in MODULES:
        best = [found[0] for (family, _), found in ways.items() if family == title and found]
        rows.append([title, len(best), *map(best.count, WAYS)])
    rows += [], ["how it runs", "names (starred: only with some arguments)"], ["---"] * 2
    for way in list(WAYS)[1:]:
        names = [f"`{name}`" + "*" * (found[0] != way) for (_, name), found in ways.items() if way in found]
        rows.append([WAYS[way], ", ".join(sorted(names)).replace("*", r"\*") or "none"])
    return "\n".join(f"| {' | '.join(map(str, row))} |" if row else "" for row in rows)


def page():
    return re.sub(
        r"(?s)\| family .*?\| unsupported \| [`n].*?\n", lambda _: tables() + "\n", PAGE.read_text()
    )


if __name__ == "__main__":
    PAGE.write_text(page())
