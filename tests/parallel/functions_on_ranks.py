"""Scenarios for `mpiexec`, on `assay.parallel.jit`. The oracle is the same function in plain NumPy."""

import copy
import functools
import subprocess
import sys
import tracemalloc
import warnings
from dataclasses import dataclass

import numpy as np
from scenarios import main, raises

import assay
from assay import parallel
from assay.ir.layouts import Split, canonical
from assay.parallel.measuring import measured_cluster
from assay.parallel.rank_program import CALLS_BETWEEN_LEVELLINGS
from assay.parallel.searching import meshes_of, search_step
from assay.parallel.step_tracing import trace_step
from assay.parallel.world import world

ranks = world()
# Links without latency and slow devices make it pay to split even a tiny model.
LINK = {"latency": 0, "bandwidth": 1e6}
EAGER_TO_SPLIT = parallel.Cluster(
    ranks.size, flops=1e6, bandwidth=1e6, cache=0, kernel_seconds=0, within=LINK
)


def close(got, expected):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [*got.values()], [*expected.values()]
    if isinstance(expected, list | tuple):
        for x, y in zip(got, expected, strict=True):
            close(x, y)
    else:
        np.testing.assert_allclose(got, expected, 1e-9, 1e-12, strict=True)


def descend(weights, x, y, rate):
    hidden = np.tanh(x @ weights["first"])
    error = hidden @ weights["second"] - y
    slopes = {"first": x.T @ (error @ weights["second"].T * (1 - hidden**2)), "second": hidden.T @ error}
    return {name: w - rate / len(x) * slopes[name] for name, w in weights.items()}, np.mean(error**2)


def example(rows=7, width=13):
    rng = np.random.default_rng(0)
    weights = {"first": rng.normal(size=(5, width)), "second": rng.normal(size=(width, 3))}
    return weights, rng.normal(size=(rows, 5)), rng.normal(size=(rows, 3))


def split(fn, *args, **roles):
    """With the best plan among those that split the last axis of all state."""
    step, mesh = trace_step(fn, args, roles.get("state", ()), roles["batch"]), (ranks.size,)
    shapes = {k: shape for k in step.renewed if (shape := step.graph.inputs[k].shape)}
    layouts = {k: canonical(shape, (Split(len(shape) - 1),), mesh) for k, shape in shapes.items()}
    # Each rank searches for itself, so none may run out of time.
    plan = search_step(step, EAGER_TO_SPLIT, mesh=mesh, state_layouts=layouts, time_limit=1000)
    return parallel.jit(fn, plan=plan, **roles)


def training():
    """With a short batch between full ones, and another function that reads the state."""
    weights, x, y = example()
    step = split(descend, weights, x, y, 0.1, state="weights", batch=("x", "y"))
    state, expected, kept = weights, weights, []
    for rows, rate in [(7, 0.1), (7, 0.05), (2, 0.1), (7, 0.2)]:
        state, loss = step(state, x[:rows], y[:rows], rate=rate) if rows == 2 else step(state, x, y, rate)
        expected, wanted = descend(expected, x[:rows], y[:rows], rate)
        close(loss, wanted)
        kept.append((state, expected))
    for earlier, wanted in kept:  # no later call has changed them
        close(parallel.gather(earlier), wanted)
    close(weights, example()[0])
    predict = parallel.jit(lambda weights, x: (np.tanh(x @ weights["first"]), weights["second"].T), batch="x")
    close(predict(state, x), (np.tanh(x @ expected["first"]), expected["second"].T))
    if ranks.size > 1:
        assert len({(x.mesh, x.layout) for each, _ in kept for x in [each["first"]]}) == 1
        assert state["first"].local.size < state["first"].size and state["first"].local.base is None
        for misuse in (np.asarray, np.sum, lambda x: x + 1, lambda x: x[0]):
            with raises(TypeError, r"assay\.parallel\.gather"):
                misuse(state["first"])
        with raises(AttributeError, r"assay\.parallel\.gather"):
            state["first"].mean()
        close(parallel.gather(copy.deepcopy(state)), expected)


@dataclass
class Model:
    weights: np.ndarray
    frozen: np.ndarray
    steps: np.ndarray


def in_place():
    def update(model, x, turn):
        model.weights[...] -= x.T @ (x @ (model.weights * model.frozen)) / (turn + 10)
        return Model(model.weights, model.frozen, model.steps + 1)

    weights, x, _ = example()
    model = Model(weights["first"], weights["first"] ** 2, np.zeros((), np.int64))
    expected, step = copy.deepcopy(model), split(update, model, x, 0, state="model", batch="x")
    given, before = model, assay.stats()["traces"]
    for turn in range(5):
        earlier, model, expected = model, step(model, x, turn), update(expected, x, turn)
        if turn == 0:
            close(given.weights, expected.weights)  # as in NumPy
        else:
            assert model.weights is earlier.weights and model.frozen is earlier.frozen
    assert assay.stats()["traces"] - before <= 3
    close(vars(parallel.gather(model)), vars(expected))


def changes_and_draws():
    """A changed closure gives the new answer, and all ranks see one draw."""
    rng, twin, scale = np.random.default_rng(ranks.rank), np.random.default_rng(0), 1

    def noisy(w, x):
        return w + x.T @ (x + rng.standard_normal((7, 5))) * scale

    w, x = np.ones((5, 5)) * (1 + ranks.rank), example()[1]  # rank 0's state counts
    step, expected = split(noisy, w, x, state="w", batch="x"), np.ones((5, 5))
    with warnings.catch_warnings(action="ignore"):  # of the host call
        for scale in (1, 1, 2):
            w, expected = step(w, x), expected + x.T @ (x + twin.standard_normal((7, 5))) * scale
    close(parallel.gather(w), expected)


def drift():
    """Copies of replicated state that have parted, as they do on unlike CPUs, become equal again."""

    def update(state, x):
        state["written"][...] += x.sum(0)
        return state | {"returned": state["returned"] + x.T @ x, "number": state["number"] + x.sum()}

    state = {"written": np.zeros(2), "returned": np.zeros((2, 2)), "number": np.float64(0)}
    x, roles, mesh = np.ones((3, 2)), {"state": "state", "batch": "x"}, meshes_of(EAGER_TO_SPLIT)[-1]
    traced = trace_step(update, (state, x), **roles)
    plan = search_step(traced, EAGER_TO_SPLIT, mesh=mesh, data_parallel=True)
    step = parallel.jit(update, plan=plan, **roles)
    state = step(step(state, x), x)
    state["number"] += ranks.rank
    for name in ("written", "returned") * (ranks.size > 1):
        state[name].local += ranks.rank
    for _ in range(CALLS_BETWEEN_LEVELLINGS):
        state = step(state, x)
    total = 3.0 * (CALLS_BETWEEN_LEVELLINGS + 2)
    expected = {"written": np.full(2, total), "returned": np.full((2, 2), total), "number": 2 * total}
    close(parallel.gather(state), expected)


def host_call_on_state():
    """A trace tries a host call out, which would fail on anything but the sharded state's real values."""

    def update(w, x):
        return w + x.T @ x @ np.linalg.inv(w) / 100

    x, w, expected = example()[1], np.eye(5), np.eye(5)
    with warnings.catch_warnings(action="ignore"):  # of the host call
        step = split(update, w, x, state="w", batch="x")
        for rows in (7, 2):
            w, expected = step(w, x[:rows]), update(expected, x[:rows])
    close(parallel.gather(w), expected)


def shared_errors():
    """What all ranks raise alike can be caught, and the job goes on."""
    table, index = np.arange(24.0).reshape(8, 3), np.array([0, 1, 2, 3, 7])
    look_up = split(lambda table, index: table[index].sum(0), table, index, batch="index")
    for _ in range(2):
        with raises(IndexError, "out of"):
            look_up(table, index + 1)
        close(look_up(table, index), table[index].sum(0))
    plan = parallel.search(np.negative, table, cluster=EAGER_TO_SPLIT)
    with raises(ValueError, "graph"):
        parallel.jit(lambda x: x + 1, plan=plan)(table)
    with raises(ValueError, "devices"):
        parallel.jit(np.negative, plan=parallel.search(np.negative, table, cluster=parallel.Cluster(5)))
    if ranks.size > 1:
        with raises(ValueError, "on CPUs only"):
            parallel.jit(assay.jit(np.negative, device="gpu-sim"))
        with raises(ValueError, "x differs between rank 0 and rank 1"):
            parallel.jit(lambda x: x.sum(), batch="x")(table + ranks.rank)
        with raises(
            RuntimeError, r"rank 0 has x of type f64\[8, 3\], where rank 1 has x of type f64\[7, 3\]"
        ):
            parallel.jit(lambda x: x.sum(), batch="x")(table[ranks.rank :])


def other_forms():
    class Trainer:
        @functools.partial(parallel.jit, state=("count", "pair"), batch="x")
        def step(self, count, pair, *, x, rows=2):
            kept = x[x > 0].sum() + x[:rows].sum()  # a size from the data, and one from an int
            sums = assay.cond(kept > 0, lambda: x.sum(0), lambda: -x.sum(0))
            return count + 1, (pair[1] + sums, pair[0]), {"kept": kept, "rows": rows, "twice": x * 2}

    x = example()[1]
    ours = theirs = np.float32(0), (x[0].copy(), x[1].copy())
    for rows, batch in [(2, x), (3, x), (1, np.asfortranarray(x)), (1, x[:1]), (1, x[:0]), (2, x)]:
        *ours, report = Trainer().step(*ours, x=batch, rows=rows)
        *theirs, wanted = Trainer.step.__wrapped__(None, *theirs, x=batch, rows=rows)
        close(report, wanted)
    close(parallel.gather(ours), theirs)

    halves, flags = np.arange(12, dtype=np.float16).reshape(3, 4), np.arange(12).reshape(3, 4) % 3 == 0
    small = x[:3, :4].round().astype(np.int8)
    mixed = assay.jit(lambda state, x: (state[0] + x.sum(0, np.float16), state[1] ^ (x > 0)), check="always")
    step, state = split(mixed, (halves, flags), small, state="state", batch="x"), (halves, flags)
    for _ in range(2):
        state, (halves, flags) = step(state, small), mixed.__wrapped__((halves, flags), small)
    close(parallel.gather(state), (halves, flags))
    if ranks.size > 1:
        with raises(ValueError, "can't be traced"):
            parallel.jit(lambda x: print(x))(x)


def changing_index():
    table, row = np.arange(24.0).reshape(12, 2), parallel.jit(lambda table, turn: table[turn] * 2)
    before = assay.stats()["traces"]
    for turn in np.arange(12):
        close(row(table, turn), table[turn] * 2)
    assert assay.stats()["traces"] == before + 1
    with raises(assay.AssayWarning, "planned and compiled 9 times"):
        for turn in range(12):
            close(row(table, turn), table[turn] * 2)


def children():
    """A process that a rank starts is alone, although it inherits the launcher's settings."""
    code = "from assay.parallel.world import world; print(world().size)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


def searched():
    """A plan from measurements. A wide layer's weights are split, and the ranks keep only their parts."""
    weights, x, y = example(rows=8, width=1 << 16)
    step, expected = parallel.jit(descend, state="weights", batch=("x", "y")), weights
    state = weights
    for _ in range(2):
        (state, loss), (expected, wanted) = step(state, x, y, 1e-5), descend(expected, x, y, 1e-5)
    np.testing.assert_allclose(loss, wanted)
    tracemalloc.start()
    state, _ = step(state, x, y, 0.0)
    assert tracemalloc.get_traced_memory()[0] < 0.6 * sum(w.nbytes for w in weights.values())
    tracemalloc.stop()
    np.testing.assert_allclose(parallel.gather(state)["first"], expected["first"], atol=1e-9)
    assert len(set(ranks.everyone(measured_cluster()))) == 1 and measured_cluster().devices == ranks.size


if __name__ == "__main__":
    main(globals())
