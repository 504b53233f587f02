"""Calls of a communication library, which compiled programs make with no Python in between."""

from __future__ import annotations

from assay.ops.host import HostCall
from assay.records import dataclass

# The words of an exchange: the status of the call that failed, the address of a count of finished exchanges,
# and the number of calls. Each call is then a function's address, and two words for each argument.
STATUS, FINISHED, CALL_COUNT, CALLS = range(4)
ARGUMENTS = 9
# An argument is its second word plus what the first names: nothing, the input's address or the result's.
NUMBER, SOURCE, TARGET = range(3)


@dataclass(frozen=True)
class Exchange(HostCall):
    """A host call with one input and one result, both C-ordered, that also has a native form.

    Its function has `words`, which list calls of C functions, and `raise_failure`. The words are read when a
    program is linked, so no stored image holds an address. Only the program check calls the function itself:
    it compares the input, and records the result so that no other process has to take part in a second run.
    """

    name = "exchange"
    in_place: bool = False  # the native form finds the input in the result's memory
