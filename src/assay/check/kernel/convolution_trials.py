"""The sizes at which a convolution is tried: small images with all their borders, and several tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from assay.check.kernel.data import DATA_KINDS, Sizes, Trial
from assay.cpu.convolution.chain import BAND, STRIP
from assay.ir.size import Symbol, estimate, evaluate, symbols
from assay.kernels.chain import Link
from assay.kernels.convolution import Geometry
from assay.kernels.expr import Hints, extent
from assay.kernels.kernel import Kernel
from assay.kernels.reference_work import CHECKED_WORK, reference_work
from assay.loops.phase import Phase

# Two images show a row that is read from the neighbour in place of padding. Five rows have a top, a middle
# and a bottom, and one more than any tile of rows that divides four.
_IMAGES, _SIDE = 2, 5
_LEAST_PIXELS = 19  # whole tiles and a tail
_CHANNELS = 85  # whole panels, a whole vector and a tail
_LONGEST, _LONGEST_SIDE = 1 << 14, 256
_ENOUGH_TASKS = 3


def convolution_trials(
    kernel: Kernel,
    parts: Geometry,
    phases: Sequence[Phase],
    hints: Hints,
    lengths: Sequence[Symbol],
    complete: Callable[[Mapping[Symbol, int]], Sizes],
) -> Iterator[Trial]:
    """Whole numbers get the larger size. The other kinds of data get what time allows."""
    pixels = (*parts.batch, *(way.position for way in parts.directions if way.position))
    is_gradient = parts.is_weight_gradient(hints)
    images, channels = (
        ((parts.channel,), (*parts.batch, *parts.outputs)) if is_gradient else (parts.batch, (parts.channel,))
    )
    chosen = dict.fromkeys(lengths, _SIDE)
    for axes, length in ((images, _IMAGES), (channels, _CHANNELS)):
        chosen |= {symbol: length for axis in axes for symbol in symbols(extent(axis)) if symbol in chosen}

    def count(axes: Sequence[Symbol], sizes: Sizes) -> int:
        return math.prod(evaluate(extent(axis), sizes) for axis in axes)

    def grown(is_enough: Callable[[Sizes], bool]) -> Sizes:
        """Inner loops grow first."""
        best = complete(chosen)
        for symbol in reversed(lengths):
            while not is_enough(best) and chosen[symbol] < _LONGEST:
                longer = (chosen[symbol] * 3 // 2 + 1) | 1
                sizes = complete(chosen | {symbol: longer})
                # Wide vectors make long tasks, and a second one is worth a dearer trial.
                budget = (6 if evaluate(phases[0].tasks, best) == 1 else 2) * CHECKED_WORK
                if best[symbol] < chosen[symbol] or reference_work(kernel, sizes) > budget:
                    break
                best, chosen[symbol] = sizes, longer
        return best

    # More tasks than the outputs alone give, so that the pixels are cut too.
    least = complete(dict.fromkeys(lengths, 1))
    wanted = [
        (phase.tasks, min(max(evaluate(phase.tasks, least) + 1, _ENOUGH_TASKS), estimate(phase.tasks, hints)))
        for phase in phases
    ]
    small = grown(lambda sizes: count(pixels, sizes) >= _LEAST_PIXELS)
    yield Trial(
        grown(lambda sizes: all(evaluate(tasks, sizes) >= number for tasks, number in wanted)), "whole"
    )
    # Each trial makes the weights anew, packs them and looks for changes in them.
    work = reference_work(kernel, small) + count(tuple(parts.w.axes), small)
    yield from (Trial(small, kind) for kind in DATA_KINDS[1 : 1 + int(2 * CHECKED_WORK / max(work, 1))])


def chain_trials(
    links: Sequence[Link],
    phases: Sequence[Phase],
    lengths: Sequence[Symbol],
    complete: Callable[[Mapping[Symbol, int]], Sizes],
) -> Iterator[Trial]:
    """Several images and strips with bands of one row; bands of the real height; and special numbers."""
    last, band = links[-1], estimate(phases[0].choices.get(BAND, 1), {})

    def sizes(images: int, rows: int) -> Sizes:
        chosen = dict.fromkeys(lengths, 1)
        for axis, wanted in ((last.image, images), (last.row, rows), (last.column, _LEAST_PIXELS)):
            own = symbols(extent(axis)).intersection(lengths) if axis else ()
            while axis and own and evaluate(extent(axis), complete(chosen)) < wanted:
                if max(chosen[symbol] for symbol in own) > _LONGEST_SIDE:
                    break
                chosen |= {symbol: chosen[symbol] + 1 for symbol in own}
        return complete(chosen)

    yield Trial(sizes(_IMAGES, 3) | {STRIP: 2, BAND: 1}, "whole")
    yield Trial(sizes(1, band + 1) | {STRIP: band + 1, BAND: band}, "signed")
    yield Trial(sizes(1, 1), "sprinkled")
