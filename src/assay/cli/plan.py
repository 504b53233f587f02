"""`assay plan`: the best split of a training step over a cluster."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import os
import runpy
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.cli import models
from assay.errors import AssayError, error
from assay.files import write_text

if TYPE_CHECKING:
    from assay.parallel import Cluster, Plan
    from assay.parallel.step import Step

_FORMS = "MODEL.keras, SCRIPT.py:NAME or PLAN.json"
_STEP_KEYS = ("fn", "args", "state", "batch")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Search for the fastest split of a training step over a cluster, and print each layer's split, "
        "memory and communication, and the predicted gain over data parallelism. It needs no MPI."
    )
    parser.epilog = (
        "NAME is a Keras model, a dict of the fn, args, state and batch of assay.parallel.search, or a "
        "function with no arguments that returns one of these. The exit status is 0 on success, and 2 if "
        "there is no plan."
    )
    add, machines = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("model", metavar="MODEL", help=f"{_FORMS}; a saved plan is only shown")
    machines("-c", "--cluster", metavar="FILE.toml", help="the machines")
    machines("-n", "--devices", type=models.at_least(1), metavar="N", help="so many, with the default speeds")
    add("-b", "--batch-size", type=models.at_least(1), metavar="N", help="of all devices together, for Keras")
    add("--loss", metavar="NAME", help="compile the Keras model with this loss, as in mse")
    add("--optimizer", metavar="NAME", default="sgd", help="with --loss (default: sgd)")
    add("--time-limit", type=models.positive, default=10.0, metavar="SECONDS", help="(default: 10)")
    add("--load", metavar="PLAN.json", help="in place of a search, test that this plan suits the model")
    add("--save", metavar="PLAN.json", help="write the plan")
    add("--dot", metavar="FILE.dot", help="write the operator graph for Graphviz, also if the search fails")
    add("--json", action="store_true", help="print the plan's JSON in place of text")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from assay.parallel import Cluster, Plan

    is_saved = options.model.lower().endswith(".json")
    if is_saved and options.load:
        raise error(ValueError, f"--load tests a plan against a model, and {options.model} is a plan")
    cluster = Cluster.load(options.cluster) if options.cluster else None
    cluster = Cluster(options.devices) if options.devices else cluster
    try:
        plan = Plan.load(options.model, cluster) if is_saved else _plan(options, cluster)
    except AssayError as failure:
        if options.dot and hasattr(failure, "dot"):
            write_text(options.dot, failure.dot)
        raise
    for path, text in ((options.save, plan.to_json), (options.dot, plan.to_dot)):
        if path:
            write_text(path, text())
    print(plan.to_json().rstrip() if options.json else plan)
    return 0


def _plan(options: argparse.Namespace, cluster: Cluster | None) -> Plan:
    from assay.parallel import Plan
    from assay.parallel.searching import search_step

    if cluster is None and not options.load:
        raise error(ValueError, "say which machines the plan is for, with --cluster FILE.toml or --devices N")
    saved = Plan.load(options.load, cluster) if options.load else None
    os.environ.update(KERAS_BACKEND="assay", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
    with contextlib.redirect_stdout(sys.stderr):  # what a script prints is no part of the plan
        model = _load(options.model)
    started = time.monotonic()
    with models.waiting("tracing and searching"):
        step = _step(model, options)
        if saved:
            saved.assignment(step)
            return saved
        assert cluster is not None
        return search_step(step, cluster, time_limit=options.time_limit, started=started)


def _load(given: str) -> Any:
    script, _, name = given.rpartition(":")
    is_script = script.endswith(".py")
    if not is_script and not given.lower().endswith((".keras", ".h5")):
        why = ", and an ONNX file has none" * given.lower().endswith(".onnx")
        raise error(ValueError, f"a plan is for a training step{why}: expected {_FORMS}, not {given}")
    path = Path(script if is_script else given)
    if not path.exists():
        raise error(FileNotFoundError, f"there is no file {path}")
    if is_script:
        return _from_script(path, name)
    import assay.keras  # noqa: F401, I001  (it says what is wrong with the installation)
    import keras

    try:
        return keras.saving.load_model(path.resolve())
    except Exception as cause:
        advice = "For a model with layers of your own, give SCRIPT.py:NAME"
        raise error(ValueError, f"Keras can't load {path}: {str(cause).rstrip('.')}. {advice}") from cause


def _from_script(path: Path, name: str) -> Any:
    """What the script raises keeps its traceback, which is the user's own."""
    sys.path.insert(0, str(path.resolve().parent))  # as `python SCRIPT.py` does
    names = runpy.run_path(str(path), run_name=path.stem)
    if name not in names:
        raise error(ValueError, f"{path} has nothing named {name!r}")
    found = names[name]
    if not callable(found) or _is_keras_model(found):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError:
        advice = f"name a function that takes none, or a dict such as dict(fn={name}, args=(...), state=...)"
        raise error(TypeError, f"{path}:{name} needs arguments; {advice}") from None
    return found()


def _is_keras_model(found: Any) -> bool:
    return "keras" in sys.modules and isinstance(found, sys.modules["keras"].Model)


def _step(model: Any, options: argparse.Namespace) -> Step:
    if not _is_keras_model(model):
        from assay.parallel.step_tracing import trace_step

        if not isinstance(model, dict) or not {"fn", "args"} <= set(model) <= set(_STEP_KEYS):
            expected = f"a Keras model, or a dict with the keys {', '.join(_STEP_KEYS)}"
            given = f"one with {[*model]}" if isinstance(model, dict) else f"a {type(model).__name__}"
            raise error(TypeError, f"{options.model} must give {expected}, not {given}")
        if not isinstance(model["args"], tuple | list):
            raise error(TypeError, f"the args of {options.model} must be a tuple of the arguments of its fn")
        if options.batch_size or options.loss:
            raise error(ValueError, "--batch-size and --loss are for Keras models; args gives a step's sizes")
        return trace_step(model["fn"], tuple(model["args"]), model.get("state", ()), model.get("batch", ()))
    from assay.keras.planning import training_step

    if not options.batch_size:
        raise error(ValueError, "give the number of samples in a step with --batch-size N")
    if options.loss:
        keras = sys.modules["keras"]
        try:
            model.compile(keras.optimizers.get(options.optimizer), keras.losses.get(options.loss))
        except ValueError as cause:
            raise error(ValueError, f"--loss or --optimizer is not one that Keras knows: {cause}") from None
    elif not model.compiled:
        raise error(ValueError, f"{options.model} is not compiled; name a loss, as in --loss mse")
    return training_step(model, options.batch_size)
