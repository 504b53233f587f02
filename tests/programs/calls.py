"""Random parameters, and source text for arguments that fit them."""

import math
from dataclasses import dataclass

FLOATS = ["np.float16", "bfloat16", "np.float32", "np.float64"]
INTEGERS = [f"np.{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["np.bool_", *INTEGERS, *FLOATS, *["np.float32"] * 5, *["np.float64"] * 3, "np.int32", "np.int64"]
SCALARS = {
    "float": [
        *("0.5", "2.0", "-1.5", "0.1", "3.0", "1.0", "-1.0", "0.0", "-0.0", "1e-3", "7.25", "1e30"),
        *("np.inf", "-np.inf", "np.nan"),
    ],
    "int": [
        "0",
        "1",
        "2",
        "2",
        "3",
        "-1",
        "-2",
        "4",
        "5",
        "7",
        "8",
        "31",
        "64",
        "127",
        "255",
        "-128",
        "70000",
    ],
    "bool": ["True", "False"],
    "count": ["0", "1", "2", "3", "-1", "-2"],
}
_PLAIN = ["normal", "normal", "positive", "whole", "wide", "special", "special"]
_ILL = ["offset", "cancelling", "tied", "huge", "tiny", "special"]
_SMALL = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 17, 31, 33]
_LAYOUTS = ["plain"] * 6 + ["transposed", "transposed", "sliced", "stepped", "reversed", "mixed", "broadcast"]


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: str  # or a key of SCALARS
    axes: tuple[str | int, ...] | None = None  # a letter stands for a size that changes between calls
    twin: str | None = None  # an earlier parameter of this shape and dtype, which it may overlap


class Family:
    """Parameters whose sizes are of one scale: "small", "long" (a product past the threading threshold)
    or "square" (matrices of some hundred rows)."""

    def __init__(self, rng, scale, ill_conditioned):
        self.rng, self.scale, self.ill_conditioned = rng, scale, ill_conditioned
        self.letters = "abc"[: 3 if scale == "square" else rng.choice([1, 2, 2, 2, 3, 3])]
        self.dtypes = [*FLOATS, "np.float16", "np.float32"] if ill_conditioned else DTYPES
        first = tuple(self.letters[:2] if scale == "square" else self.letters)
        self.parameters = [Parameter("x0", rng.choice(self.dtypes), first)]
        for number in range(1, rng.randint(1, 4)):
            self.parameters.append(self._array_parameter(f"x{number}"))
        for number in range(rng.choice([0, 0, 1, 1, 2])):
            kind = rng.choice(["float", "float", "int", "int", "bool", "count", rng.choice(DTYPES)])
            self.parameters.append(Parameter(f"{'k' if kind == 'count' else 's'}{number}", kind))

    def _array_parameter(self, name):
        rng, first = self.rng, self.parameters[0]
        if rng.random() < 0.15 and not any(parameter.twin for parameter in self.parameters):
            return Parameter(name, first.dtype, first.axes, first.name)
        rank = rng.randint(0, len(first.axes))
        choices = [
            first.axes,
            first.axes[-max(rank, 1) :],
            tuple(rng.choice([axis, axis, 1]) for axis in first.axes),
            tuple(rng.sample(self.letters, rank)),
            (first.axes[-1], "c" if self.scale == "square" else rng.choice([2, 3, 10])),
        ]
        return Parameter(
            name, first.dtype if rng.random() < 0.6 else rng.choice(self.dtypes), rng.choice(choices)
        )

    def probes(self):
        """Small sizes to try each line on, with the most elements that it may give at them.

        The sizes differ, so a line that runs on all does not rest on a coincidence. The limits refuse lines
        whose results would be too big at the real sizes.
        """
        if self.scale == "long":
            turns = [dict(zip(self.letters, s, strict=False)) for s in [(37, 2, 4), (4, 37, 2), (2, 4, 37)]]
            turns += [{x: 74 if size == 37 else size for x, size in sizes.items()} for sizes in turns]
            return [(sizes, 4 * math.prod(sizes.values())) for sizes in turns]
        if self.scale == "square":
            return [({"a": 19, "b": 23, "c": 29}, 2500), ({"a": 6, "b": 5, "c": 4}, 2500)]
        return [({"a": 5, "b": 6, "c": 7}, 2000), ({"a": 7, "b": 4, "c": 5}, 2000)]

    def grows_too_fast(self, counts):
        """From a result's size at each probe: whether it more than doubles with one long axis."""
        return self.scale == "long" and any(counts[turn + 3] > 3 * counts[turn] for turn in range(3))

    def sizes(self, is_large):
        rng, count = self.rng, len(self.letters)
        if not is_large:
            longer = [63, 64, 65, 100, 129] if count == 1 else []
            values = [rng.choice(_SMALL + longer) for _ in self.letters]
        elif self.scale == "square":
            values = [rng.choice([rng.randint(500, 640), 512, rng.randint(40, 200)]) for _ in self.letters]
        else:
            values = [rng.choice([1, 2, 3, 3, 4, 10, 17, 64, 100]) for _ in range(count - 1)]
            values.insert(rng.randrange(count), rng.randint(300_000, 400_000) // math.prod(values))
        return dict(zip(self.letters, values, strict=True))

    def calls(self):
        rng, is_large = self.rng, self.scale != "small"
        sizes, layouts = self.sizes(is_large), rng.random()
        texts = [self.call(sizes, layouts)]
        for _ in range(rng.choice([0, 1, 2] if is_large else [0, 1, 2, 3, 4])):
            other = self.sizes(is_large and rng.random() < 0.7)
            if is_large:
                sizes = other
            else:
                sizes = {letter: rng.choice([sizes, other, other])[letter] for letter in sizes}
            layouts = rng.choice([layouts, layouts, rng.random()])
            texts.append(self.call(sizes, layouts))
        if is_large:
            rng.shuffle(texts)
        return tuple(texts)

    def call(self, sizes, layouts=None):
        """`layouts` seeds the strides, so that two calls can have the same kind. None gives plain arrays."""
        rng, lines = self.rng, []
        layout_rng = type(rng)(layouts or 0)
        for p in self.parameters:
            if p.axes is None:
                plain = SCALARS.get(p.dtype)
                if plain and layouts is None:
                    text = plain[1]
                else:
                    text = rng.choice(plain) if plain else self._sample((), p.dtype) + "[()]"
                lines.append(f"{p.name} = {text}")
                continue
            shape = tuple(sizes.get(axis, axis) for axis in p.axes)
            layout = "plain" if layouts is None or not shape else layout_rng.choice(_LAYOUTS)
            if p.twin and layouts is not None and rng.random() < 0.75:
                lines.append(self._overlapping(p, shape))
            else:
                lines.append(f"{p.name} = {self._array(shape, p.dtype, layout, layout_rng)}")
        return "\n".join(lines)

    def _sample(self, shape, dtype):
        flavour = self.rng.choice(_ILL if self.ill_conditioned else _PLAIN)
        return f"sample({self.rng.randrange(1000)}, {tuple(shape)}, {dtype}, {flavour!r})"

    def _overlapping(self, parameter, shape):
        name, twin = parameter.name, parameter.twin
        longer = self._sample((shape[0] + 1, *shape[1:]), parameter.dtype)
        shifted = f"{name} = {longer}; {twin}, {name} = {name}[1:], {name}[:-1]"
        return self.rng.choice([f"{name} = {twin}", f"{name} = {twin}[::-1]", shifted, shifted])

    def _array(self, shape, dtype, layout, rng):
        if layout == "plain":
            return self._sample(shape, dtype)
        if layout == "broadcast":
            axis = rng.randrange(len(shape))
            return f"np.broadcast_to({self._sample((*shape[:axis], 1, *shape[axis + 1 :]), dtype)}, {shape})"
        order = list(range(len(shape)))
        if layout in ("transposed", "mixed"):
            order = order[::-1] if rng.random() < 0.6 else rng.sample(order, len(order))
        cuts = {
            "sliced": ["1:-1", "1:-1", ":"],
            "stepped": ["::2", "::2", ":"],
            "reversed": ["::-1", "::-1", ":"],
        }
        cuts |= {"transposed": [":"], "mixed": [":", "1:-1", "::2", "::-1", "::-2"]}
        chosen = [rng.choice(cuts[layout]) for _ in shape]
        stored = [
            shape[axis] + 2 if cut == "1:-1" else shape[axis] * (1 + cut.endswith("2"))
            for axis, cut in zip(order, chosen, strict=True)
        ]
        back = tuple(order.index(axis) for axis in range(len(shape)))
        text = f"{self._sample(stored, dtype)}[{', '.join(chosen)}]"
        return text if order == sorted(order) else f"{text}.transpose{back}"
