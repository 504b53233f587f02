"""Why fusion leaves work apart, in the words that a report shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from assay.ir.graph import Node
    from assay.kernels.stage import Stage

# Why a node's value is stored, and why the first stage of a kernel did not join the kernel before it.
Refusals: TypeAlias = "dict[Node | Stage, str]"

# A value is stored, and not computed inside its readers' loops, because:
IS_RESULT = "it is a result of the program, or of a branch or a loop's turn"
TAKEN_WHOLE = "a branch, a loop, a test or a call outside the kernels takes it whole"
READ_FROM_MEMORY = "a matmul, convolution, attention, lookup or sort reads its operands from memory"
ALWAYS_STORED = "a scan, an update, a concatenation, a scatter or a sort is always stored"
BEFORE_UPDATE = "its source is updated in place later, and reading it after that would need a whole copy"
READER_TOO_LONG = "its reader already has as many ops as one loop may hold"
TOO_MANY_READS = "it is read in too many places to be computed in each"
PRODUCT_REREAD = "a product fuses only into one elementwise reader that takes each element once, in order"
SMALL_REDUCTION = "it is a reduction far smaller than its input, so storing it costs little"
REDUCTION_REREAD = "it is a long reduction that is read more than once"
CHEAPER_STORED = "computing it again for each read would cost more than storing it"

# A stage does not join the kernel before it, to take turns on a tile of rows, because:
TOO_MANY_STAGES = "this kernel already has as many stages as one may hold"
NO_ROWS = "it makes a single number, so it has no rows to share"
OWN_SCHEDULE = "a matmul, convolution, attention, scatter or sort has a schedule of its own"
OTHER_ROWS = "it does not work on the same rows"
IN_CACHE = "the arrays are small enough to be in cache anyway"
ROWS_DEPEND = "its rows don't match these one to one, or there are too few for the threads"
