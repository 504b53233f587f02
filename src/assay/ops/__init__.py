"""The primitives, a file a family. Each has its reference and its rules side by side."""

from assay.ops.attention import Attend
from assay.ops.collective import Collective
from assay.ops.contraction import Matmul
from assay.ops.control import Cond, DefineSize, Require
from assay.ops.convolution import Conv
from assay.ops.creation import Constant, Iota, SizeValue
from assay.ops.elementwise import FUNCTIONS, Bitcast, Convert, Elementwise
from assay.ops.exchange import Exchange
from assay.ops.host import HostCall
from assay.ops.indexing import Gather, Scatter, SearchSorted
from assay.ops.integer_matmul import IntegerMatmul
from assay.ops.markers import CustomGradient, StopGradient
from assay.ops.movement import Broadcast, Concatenate, Reshape, Slice, Transpose, Update, View
from assay.ops.native import NativeCall, NativeFunction
from assay.ops.reduction import Reduce, Scan
from assay.ops.repetition import Loop, While
from assay.ops.restride import Restride
from assay.ops.sorting import Argsort, Nonzero, Ordering, Sort, TopK

__all__ = [
    "FUNCTIONS",
    "Argsort",
    "Attend",
    "Bitcast",
    "Broadcast",
    "Collective",
    "Concatenate",
    "Cond",
    "Constant",
    "Conv",
    "Convert",
    "CustomGradient",
    "DefineSize",
    "Elementwise",
    "Exchange",
    "Gather",
    "HostCall",
    "IntegerMatmul",
    "Iota",
    "Loop",
    "Matmul",
    "NativeCall",
    "NativeFunction",
    "Nonzero",
    "Ordering",
    "Reduce",
    "Require",
    "Reshape",
    "Restride",
    "Scan",
    "Scatter",
    "SearchSorted",
    "SizeValue",
    "Slice",
    "Sort",
    "StopGradient",
    "TopK",
    "Transpose",
    "Update",
    "View",
    "While",
]
