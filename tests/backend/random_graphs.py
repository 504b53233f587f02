"""Seeded random graphs of primitives, with random layouts and result places, and their comparison."""

import numpy as np

from assay import ops
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.ir.dtypes import F32, F64, I8, I32, I64, U8
from assay.ir.graph import GraphBuilder, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.ir.size import Symbol, dense_strides, evaluate, product
from assay.ir.text import format_graph

LENGTHS = [1, 2, 3, 3, 4, 5, 8, 10, 16, 17, 33, 48, 64, 100, 130, 257, 600, 2100, 9001]
DTYPES = [F32, F32, F32, F64, F64, I32, I64, I8, U8]


class RandomGraph:
    """Holds small whole numbers only, so that every order of summing gives the same bits."""

    def __init__(self, seed, most_elements=400_000):
        self.rng = np.random.default_rng(seed)
        self.most_elements = most_elements if self.chance(0.5) else 3000
        self.builder = GraphBuilder()
        self.sizes = {}
        self.symbolic = self.chance(0.4)
        self.parameters, self.layouts = [], []
        self.dtype = self.pick(DTYPES)
        self.bounds = {}  # the largest magnitude that each value can have
        self.values = []
        self.new_input(self.shape())
        moves = [self.binary] * 4 + [
            self.reduce,
            self.normalise,
            self.matmul,
            self.stencil,
            self.update,
            self.slice,
        ] * 2
        moves += [
            self.transpose,
            self.reshape,
            self.concatenate,
            self.scan,
            self.search,
            self.select,
            self.pairwise,
            self.stack,
        ]
        if self.chance(0.25):  # index arithmetic goes wrong in long chains of views
            moves = [
                self.transpose,
                self.reshape,
                self.reshape,
                self.slice,
                self.update,
                self.binary,
                self.scan,
            ]
        moves = self.with_more_moves(moves)
        for _ in range(self.rng.integers(1, 9)):
            self.pick(moves)(self.values[-1] if self.chance(0.7) else self.pick(self.values))
        self.finish()

    def with_more_moves(self, moves):
        return moves

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def now(self, dim):
        return evaluate(dim, self.sizes)

    def length(self, beside=()):
        room = self.most_elements // max(self.now(product(beside)), 1)
        length = self.pick([n for n in LENGTHS if n <= max(room, 1)])
        if not self.symbolic or length < 5 or self.chance(0.4):
            return length
        symbol = Symbol(f"n{len(self.sizes)}")
        self.sizes[symbol] = length
        return symbol.dim

    def shape(self):
        shape = []
        for _ in range(self.pick([1, 2, 2, 2, 3, 3, 4])):
            shape.insert(self.rng.integers(len(shape) + 1), self.length(shape))
        return tuple(shape)

    def order(self, rank):
        return tuple(map(int, self.rng.permutation(rank))) if self.chance(0.3) else tuple(range(rank))

    def new_input(self, shape):
        order = self.order(len(shape))
        steps = tuple(self.pick([1, 1, 2, -1, 5]) if self.chance(0.1) else 1 for _ in shape)
        whole = tuple(dim * abs(step) for dim, step in zip(shape, steps, strict=True))
        strides = tuple(s * step for s, step in zip(dense_strides(whole, order), steps, strict=True))
        self.parameters.append(Parameter(strides=strides))
        self.layouts.append((whole, order, steps))
        return self.keep(self.builder.input(TensorType(self.dtype, shape)), 3)

    def keep(self, value, bound):
        if bound > 200 and self.dtype.is_float:
            limit = self.builder.add(ops.Constant.scalar(7, self.dtype))
            value, bound = self.builder.add(ops.Elementwise("fmod"), value, limit), 7
        self.bounds[value] = bound
        self.values.append(value)
        return value

    def add(self, op, *inputs):
        return self.keep(self.builder.add(op, *inputs), max(self.bounds[x] for x in inputs))

    def small(self, x):
        """At most 3 in magnitude, so that a long sum stays exact."""
        if self.bounds[x] <= 3:
            return x
        low, high = (self.builder.add(ops.Constant.scalar(n, self.dtype)) for n in (0, 3))
        clipped = self.builder.add(ops.Elementwise("maximum"), x, low)
        return self.keep(self.builder.add(ops.Elementwise("minimum"), clipped, high), 3)

    def like(self, shape):
        same = [value for value in self.values if value.shape == shape]
        if same and self.chance(0.5):
            return self.pick(same)
        if self.chance(0.15) and all(isinstance(dim, int) for dim in shape):
            data = (
                self.rng.integers(0, 4, shape[::-1])
                .astype(self.dtype.numpy)[(slice(None, None, -1),) * len(shape)]
                .T
            )
            return self.keep(
                self.builder.add(ops.Constant(np.array(data) if self.chance(0.5) else np.asarray(data))), 3
            )
        if self.chance(0.15):
            scalar = self.keep(self.builder.add(ops.Constant.scalar(self.rng.integers(4), self.dtype)), 3)
            return self.add(ops.Broadcast(shape), scalar)
        thin = tuple(1 if self.chance(0.3) else dim for dim in shape)
        return self.add(ops.Broadcast(shape), self.new_input(thin))

    def combine(self, x, y):
        name = self.pick(["add", "subtract", "multiply", "maximum", "minimum"])
        a, b = self.bounds[x], self.bounds[y]
        return self.keep(self.builder.add(ops.Elementwise(name), x, y), max(a * b, a + b))

    def binary(self, x):
        self.combine(x, self.like(x.shape))

    def select(self, x):
        y = self.like(x.shape)
        if x.shape and self.chance(0.5):
            ramp = self.builder.add(ops.Convert(self.dtype), self.builder.add(ops.Iota(x.shape[-1])))
            y = self.keep(self.builder.add(ops.Broadcast(x.shape), ramp), 10_000)
        mask = self.builder.add(ops.Elementwise("less"), x, y)
        if x.shape and self.chance(0.4):
            found = self.builder.add(ops.Reduce(self.pick(["max", "min"]), self.axes(x)), mask)
            self.keep(self.builder.add(ops.Convert(self.dtype), found), 1)
        else:
            self.keep(
                self.builder.add(ops.Elementwise("where"), mask, x, y), max(self.bounds[x], self.bounds[y])
            )

    def axes(self, x):
        return tuple(a for a in range(x.type.rank) if self.chance(0.4)) or (
            int(self.rng.integers(x.type.rank)),
        )

    def reduce(self, x, axes=None):
        if not x.shape:
            return x
        kind = self.pick(["sum", "sum", "max", "min", *([] if self.dtype.is_float else ["prod"])])
        op = ops.Reduce(kind, axes or self.axes(x))
        if kind != "sum":
            return self.add(op, x)
        return self.keep(
            self.builder.add(op, self.small(x)), 3 * self.now(product(x.shape[a] for a in op.axes)) * 4
        )

    def normalise(self, x):
        if x.shape:
            axes = (x.type.rank - 1,) if self.chance(0.6) else self.axes(x)
            kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
            self.combine(
                x, self.add(ops.Broadcast(x.shape), self.add(ops.Reshape(kept), self.reduce(x, axes)))
            )

    def pairwise(self, x):
        if x.type.rank == 2:
            (n, d), m = x.shape, self.length(x.shape)
            spread = ops.Broadcast((n, m, d))
            left = self.add(spread, self.add(ops.Reshape((n, 1, d)), x))
            self.reduce(self.combine(left, self.add(spread, self.new_input((m, d)))), (2,))

    def search(self, x):
        if x.shape:
            found = self.builder.add(ops.Reduce(self.pick(["argmax", "argmin"]), self.axes(x)[:1]), x)
            self.keep(self.builder.add(ops.Convert(self.dtype), found), 10**6)

    def scan(self, x):
        if x.shape:
            op = ops.Scan(self.pick(["sum", "sum", "max", "min"]), self.axes(x)[0])
            self.keep(self.builder.add(op, self.small(x)), 10**6)

    def matmul(self, x):
        if x.type.rank >= 2:
            *batch, m, k = x.shape
            x, longest = self.small(x), max(m, k, key=self.now)
            y = self.small(self.like((*batch, k, self.length((*batch, longest)))))
            product = self.builder.add(ops.Matmul(), x, y)
            self.keep(product, 36 * self.now(k) if self.chance(0.7) else 10**6)

    def transpose(self, x):
        self.add(ops.Transpose(tuple(map(int, self.rng.permutation(x.type.rank)))), x)

    def reshape(self, x):
        factors = []
        for dim in x.shape:
            part = next(
                (p for p in (4, 3, 2) if isinstance(dim, int) and dim % p == 0 and self.chance(0.5)), 0
            )
            factors += self.pick([[part, dim // part], [dim // part, part]]) if part else [dim]
        if self.chance(0.2):
            factors.reverse()
        shape = []
        for factor in factors:
            if shape and self.chance(0.5):
                factor *= shape.pop()
            shape.append(factor)
        self.add(ops.Reshape(tuple(shape)), x)

    def window(self, x):
        """It fits for any symbolic size of 5 or more."""
        starts, shape, steps = [], [], []
        for dim in x.shape:
            before, after = (self.pick([0, 0, 1, 2]) for _ in range(2)) if self.now(dim) >= 5 else (0, 0)
            if not isinstance(dim, int) and dim not in [s.dim for s in self.sizes]:
                before = after = 0
            step = self.pick([1, 1, 1, 1, -1, 2, 3, -2])
            count = 1 if self.chance(0.1) else (dim - before - after - 1) // abs(step) + 1
            starts.append(before if step > 0 else dim - 1 - after)
            shape.append(count)
            steps.append(step)
        return ops.Slice(tuple(starts), tuple(shape), tuple(steps))

    def slice(self, x):
        self.add(self.window(x), x)

    def stencil(self, x):
        for _ in range(3):
            if x.shape and self.now(x.shape[0]) >= 40 and isinstance(x.shape[0], int):
                shape, rest = (x.shape[0] - 2, *x.shape[1:]), (0,) * (x.type.rank - 1)
                shifts = [self.add(ops.Slice((i, *rest), shape, (1,) * len(shape)), x) for i in (0, 1, 2)]
                x = self.combine(self.combine(*shifts[:2]), self.combine(*shifts[1:]))

    def update(self, x):
        window = self.window(x)
        if self.chance(0.5):
            ends = (
                s + (n - 1) * step
                for s, n, step in zip(window.starts, window.shape, window.steps, strict=True)
            )
            mirrored = ops.Slice(tuple(ends), window.shape, tuple(-step for step in window.steps))
            part = self.combine(self.add(self.pick([window, mirrored]), x), self.like(window.shape))
        else:
            part = self.like(window.shape)
        self.add(ops.Update(window.starts, window.steps), x, part)

    def concatenate(self, x):
        if x.shape and self.now(x.type.count) <= self.most_elements:
            axis = self.axes(x)[0]
            other = self.like(tuple(self.pick([1, 3, d]) if a == axis else d for a, d in enumerate(x.shape)))
            self.add(ops.Concatenate(axis), *self.pick([(x, other), (other, x, other)]))

    def stack(self, x):
        if self.now(x.type.count) <= self.most_elements // 2:
            parts = [x, *(self.like(x.shape) for _ in range(self.pick([1, 2, 3])))]
            self.add(ops.Concatenate(x.type.rank), *(self.add(ops.Reshape((*x.shape, 1)), p) for p in parts))

    def finish(self):
        outputs = [self.values[-1], *(self.pick(self.values) for _ in range(self.pick([0, 0, 1, 2])))]
        free = dict(enumerate(self.builder.inputs))
        results = []
        for value in outputs:
            same = [position for position, x in free.items() if x.type == value.type]
            into = self.pick(same) if same and self.chance(0.5) else None
            free.pop(into, None)
            results.append(Result(into=into) if into is not None else Result(self.order(value.type.rank)))
        self.graph = self.builder.finish(outputs)
        self.signature = Signature(
            tuple(self.parameters), tuple(results), tuple(self.sizes), (), dict(self.sizes)
        )

    def arguments(self, sizes):
        """The inputs, and the padded arrays that they are views of."""
        views, wholes = [], []
        for whole, order, steps in self.layouts:
            shape = [evaluate(whole[axis], sizes) for axis in order]
            count = int(np.prod(shape))
            wholes.append(
                self.rng.integers(-3 * (self.dtype is not U8), 4, count + 64).astype(self.dtype.numpy)
            )
            array = wholes[-1][32 : 32 + count].reshape(shape).transpose(np.argsort(order))
            views.append(array[(*(slice(None, None, step) for step in steps), ...)])
        return views, wholes


def check_random_graph(seed, choose=None, check="off", kind=RandomGraph):
    case = kind(seed)
    text = f"seed {seed}\n{format_graph(case.graph, brief=True)}{case.signature}"
    compiled = compile_graph(case.graph, case.signature, check=check, strict=True, choose=choose)
    others = {symbol: int(case.rng.integers(5, size + size // 4 + 2)) for symbol, size in case.sizes.items()}
    for sizes in [case.sizes, others] if case.sizes else [{}]:
        arguments, wholes = case.arguments(sizes)
        expected = [np.array(x) for x in interpret(case.graph, arguments, sizes)]
        before = [whole.copy() for whole in wholes]
        for result, value in zip(case.signature.results, expected, strict=True):
            if result.into is not None:
                arguments[result.into][...] = value
        after = [whole.copy() for whole in wholes]
        for whole, old in zip(wholes, before, strict=True):
            whole[...] = old

        results = compiled.call(*arguments, *sizes.values())
        wanted = [(r, x) for r, x in zip(case.signature.results, expected, strict=True) if r.into is None]
        for got, (result, value) in zip(results, wanted, strict=True):
            np.testing.assert_array_equal(got, value, strict=True, err_msg=text)
            assert got.transpose(result.order).flags.c_contiguous, text
        for whole, value in zip(wholes, after, strict=True):
            np.testing.assert_array_equal(whole, value, err_msg=text)
