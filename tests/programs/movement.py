"""Random lines that make, view, copy and overwrite arrays. Each function adds to a `Draft`."""

import numpy as np

from .arithmetic import augment, binary
from .calls import DTYPES

_SLICES = [":"] * 5 + [
    "1:",
    ":-1",
    "1:-1",
    "::2",
    "1::2",
    "::-1",
    "::-1",
    "::-2",
    ":2",
    "-2:",
    ":1",
    "2:0:-1",
]
_SLICES += ["::3", "3:", ":100", "-1:0:-1"]
# Each pair selects the same number of elements at any size.
_TWIN_SLICES = [("1:", ":-1"), ("2:", ":-2"), ("::-1", ":"), (":-1:2", "1::2"), ("1:-1", "2:"), (":1", "-1:")]


def _index(draft, x):
    rng, items = draft.rng, []
    counts = [name for name in draft.names if name.startswith("k")]
    for axis in range(rng.randint(1, max(draft.rank(x), 1))):
        bound = rng.choice([*counts, *counts, f"{x}.shape[{axis}] // 2"])
        choices = [rng.choice(_SLICES)] * 6 + [rng.choice(["0", "-1", "1", *counts])] * 2
        items.append(rng.choice([*choices, rng.choice([f"{bound}:", f":{bound}"])]))
    if rng.random() < 0.15:
        items.insert(rng.randint(0, len(items)), "None")
    return ", ".join(items)


def sliced(draft):
    x = draft.pick(1)
    ellipsis = "..., " if draft.rng.random() < 0.2 else ""
    draft.define("move", f"{{0}}[{ellipsis}{_index(draft, x)}]", x)


def _twin_indices(draft, x):
    before = ":, " * draft.rng.randrange(draft.rank(x))
    return [before + cut for cut in draft.rng.sample(draft.rng.choice(_TWIN_SLICES), 2)]


def stencil(draft):
    x = draft.pick(1)
    binary(draft, [draft.define("move", f"{{0}}[{index}]", x) for index in _twin_indices(draft, x)])


def rearranged(draft):
    rng, x = draft.rng, draft.pick(1)
    one, other, order = draft.axis(x), draft.axis(x), tuple(rng.sample(range(draft.rank(x)), draft.rank(x)))
    forms = ["{0}.T", "{0}.T", f"{{0}}.transpose({order})", f"np.swapaxes({{0}}, {one}, {other})"]
    forms += [
        f"np.moveaxis({{0}}, {one}, {other})",
        f"np.flip({{0}}, {one})",
        f"np.expand_dims({{0}}, {one})",
    ]
    forms += ["{0}.reshape(-1)", "{0}.ravel()", "{0}.flatten()", "{0}.reshape({0}.shape[::-1])"]
    forms += ["{0}.reshape(len({0}), -1)", "{0}.reshape(-1, {0}.shape[-1])", "{0}.reshape(-1, order='F')"]
    forms += ["{0}.reshape(-1)[: {0}.size // 2 * 2].reshape(-1, 2)", f"{{0}}.squeeze({one})"]
    forms += ["{0}.copy()", "{0}.copy()", "np.array({0})", "{0}.copy('F')", "np.ascontiguousarray({0})"]
    forms += [f"np.broadcast_to({{0}}, {draft.pick()}.shape)", "np.broadcast_to({0}, (2, *{0}.shape))"]
    draft.define("move", rng.choice(forms), x)


def joined(draft):
    rng, x = draft.rng, draft.pick()
    operands = [x, *(draft.pick() for _ in range(rng.choice([1, 1, 2])))]
    parts = ", ".join(f"{{{number}}}" for number in range(len(operands)))
    axis = draft.axis(x) if draft.rank(x) else 0
    forms = [f"np.concatenate([{parts}], axis={axis})", f"np.stack([{parts}], axis={axis})"] * 3
    forms += [f"np.hstack([{parts}])", f"np.vstack([{parts}])", f"np.array([{parts}])"]
    draft.define("move", rng.choice(forms), *operands)


def padded(draft):
    rng, x = draft.rng, draft.pick(1)
    widths = [(rng.randrange(3), rng.randrange(3)) for _ in range(draft.rank(x))]
    mode = rng.choice(["constant"] * 4 + ["edge", "reflect", "symmetric", "wrap"])
    call = f"np.pad({{0}}, {rng.choice([1, widths, widths])}, {mode!r}"
    fill = f", constant_values={rng.choice([1, 7])}" if mode == "constant" and rng.random() < 0.5 else ""
    draft.define("move", f"{call})", x, text=f"{call}{fill})")


def created(draft):
    rng, x, dtype = draft.rng, draft.pick(1), draft.rng.choice(DTYPES)
    size, fill = f"{x}.shape[{draft.axis(x)}]", rng.choice(["0", "1", "2.5", "100", "True"])
    forms = [f"np.zeros({x}.shape, {dtype})", f"np.ones({size})", f"np.full(({size}, 3), {fill})"]
    forms += [f"np.zeros_like({x})", f"np.ones_like({x}, {dtype})", f"np.full_like({x}, {fill})"]
    forms += [f"np.arange({size})", f"np.arange({x}.size).reshape({x}.shape)", f"np.arange({size}, 0, -1)"]
    forms += [f"np.arange({size}, dtype=np.float32)", f"np.arange(1, 2 * {size}, 2)", "np.array([1, -2, 3])"]
    choice = rng.random()
    if choice < 0.1:
        draft.define("map", f"np.linspace(1, {rng.choice([2, 7.5])}, {size})", name="linspace")
    elif choice < 0.2:
        draft.define("move", f"np.full({x}.shape, {{0}})", draft.scalar())
    elif choice < 0.3:  # filled at once, since its contents are unspecified
        empty = rng.choice([f"np.empty_like({x})", f"np.empty({x}.shape, {dtype})"])
        target = f"v{len(draft.steps)}"
        draft.define("move", "{0}", draft.pick(), text=f"{empty}; {target}[...] = {{0}}")
    else:
        draft.define("exact", rng.choice(forms))


def overwritten(draft):
    rng, x = draft.rng, draft.pick(1, np.ndarray)
    choice = rng.random()
    if choice < 0.25:
        index, source = _twin_indices(draft, x)
        source = draft.define("move", f"{{0}}[{source}]", rng.choice([x, draft.pick(1)]))
    elif choice < 0.5:
        index = _index(draft, x)
        source = draft.define("move", f"{{0}}[{index}]", rng.choice([x, draft.pick(1)]))
        source = binary(draft, [source, draft.scalar()]) if rng.random() < 0.6 else source
    else:
        index, source = _index(draft, x) if choice < 0.9 else ":", draft.operand()
    draft.update(f"{x}[{index}] = {{0}}", f"{x}[{index}, ...]", "move", "{0}", source)


def augmented(draft):
    x = draft.pick(kinds=np.ndarray)
    augment(draft, x, _index(draft, x) if draft.rank(x) and draft.rng.random() < 0.5 else None)


def filled(draft):
    x = draft.pick(kinds=np.ndarray)
    if draft.rng.random() < 0.5:
        draft.update(f"{x}.fill({{0}})", x, "move", "{0}", draft.scalar())
    else:
        draft.update(f"np.copyto({x}, {{0}})", x, "move", "{0}", draft.operand())
