"""The primitives, a file a family. Each has its type rule and its NumPy reference side by side."""

from assay.ops.contraction import Matmul
from assay.ops.control import Cond, DefineSize, Require, While
from assay.ops.creation import Constant, Iota, SizeValue
from assay.ops.elementwise import FUNCTIONS, Bitcast, Convert, Elementwise
from assay.ops.host import HostCall
from assay.ops.movement import Broadcast, Concatenate, Reshape, Slice, Transpose, Update, View
from assay.ops.reduction import Reduce, Scan

__all__ = [
    "FUNCTIONS",
    "Bitcast",
    "Broadcast",
    "Concatenate",
    "Cond",
    "Constant",
    "Convert",
    "DefineSize",
    "Elementwise",
    "HostCall",
    "Iota",
    "Matmul",
    "Reduce",
    "Require",
    "Reshape",
    "Scan",
    "SizeValue",
    "Slice",
    "Transpose",
    "Update",
    "View",
    "While",
]
