"""Random graphs that also gather, scatter, search and sort."""

from random_graphs import RandomGraph

from assay import ops
from assay.ir.dtypes import I64
from assay.ir.size import product


class RandomLookups(RandomGraph):
    def with_more_moves(self, moves):
        return moves + self.own_moves() * (len(moves) // len(self.own_moves()))

    def own_moves(self):
        return [self.gather, self.gather, self.scatter, self.scatter, self.search_sorted, self.ordering]

    def indices(self, x):
        """For some leading axes of `x`. Some count along an axis, and some are out of range."""
        b, count = self.builder, int(self.rng.integers(1, x.type.rank + 1))
        shape = []
        for _ in range(self.pick([0, 1, 1, 1, 2])):
            dim = self.pick(x.shape[:count]) if self.chance(0.4) else self.length((*x.shape[count:], *shape))
            if self.now(product((*x.shape[count:], *shape, dim))) <= 2 * self.most_elements:
                shape.append(dim)
        shape, indices = tuple(shape), []
        for dim in x.shape[:count]:
            if dim in shape and self.chance(0.6):
                indices.append(self.ramp(shape, shape.index(dim)))
                continue
            index = b.add(ops.Convert(I64), self.small(self.like(shape)))
            if shape and self.chance(0.8):
                spread = b.add(ops.Elementwise("multiply"), self.ramp(shape, -1), self.integer(7))
                room = b.add(ops.SizeValue(dim + self.pick([0, 2])))
                index = b.add(
                    ops.Elementwise("remainder"), b.add(ops.Elementwise("add"), index, spread), room
                )
            indices.append(index)
        return indices, (*shape, *x.shape[count:])

    def integer(self, number):
        return self.builder.add(ops.Constant.scalar(number, I64))

    def ramp(self, shape, axis):
        b, thin = self.builder, [1] * len(shape)
        thin[axis] = shape[axis]
        return b.add(ops.Broadcast(shape), b.add(ops.Reshape(tuple(thin)), b.add(ops.Iota(shape[axis]))))

    def gather(self, x):
        if x.shape:
            self.keep(self.builder.add(ops.Gather(), x, *self.indices(x)[0]), self.bounds[x])

    def scatter(self, x):
        if x.shape:
            indices, shape = self.indices(x)
            kind = self.pick(["set", "set", "sum", "sum", "max", "min", *["prod"] * self.dtype.is_integer])
            if self.chance(0.2):
                updates = self.keep(self.builder.add(ops.Gather(), x, *indices[::-1]), self.bounds[x])
                updates = updates if updates.shape == shape else self.like(shape)
            else:
                updates = self.like(shape)
            self.keep(self.builder.add(ops.Scatter(kind), x, self.small(updates), *indices), 10**6)

    def positions(self, found):
        self.keep(self.builder.add(ops.Convert(self.dtype), found), 10**6)

    def search_sorted(self, x):
        if x.shape:
            values = self.like((*x.shape[:-1], self.length(x.shape[:-1])))
            table = self.builder.add(ops.Sort(), x) if self.chance(0.7) else x
            self.positions(self.builder.add(ops.SearchSorted(self.pick(["left", "right"])), table, values))

    def ordering(self, x):
        if not x.shape:
            return None
        length = x.shape[-1]
        count = self.pick(
            [1, length, (length + 1) // 2, *[min(3, self.now(length))] * isinstance(length, int)]
        )
        op = self.pick([ops.Sort(), ops.Argsort(), ops.TopK(count), ops.Nonzero(count)])
        if isinstance(op, ops.Sort):
            return self.add(op, x)
        if isinstance(op, ops.Nonzero):
            x = self.builder.add(ops.Elementwise("less"), x, self.like(x.shape))
        return self.positions(self.builder.add(op, x))
