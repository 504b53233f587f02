"""The kernel check runs all the code of a sort, and sees a fault in any part of it."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from assay import AssayWarning, config
from assay.llvm import module
from assay.llvm.machine import host
from assay.target import choose_target

sys.path.append(str(Path(__file__).parents[1] / "backend"))
from ordering_cases import COUNT, LENGTH, ROWS, Ordering

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

LANES = choose_target(host(), config.cpu_name()).vector_bytes // 4
COLUMNS = np.zeros((40 * LANES, 100), np.float32).T
KERNELS = {
    "sort": ("sort", "float32", (ROWS, LENGTH), 0, "whole rows"),
    "long sort": ("sort", "uint64", (10**6,), 0, "shared rows"),
    "long argsort": ("argsort", "float64", (10**6,), 0, "shared rows"),
    "many rows": ("sort", "float32", (4096, 32 * LANES), 0, "whole rows"),
    "short rows": ("argsort", "float32", (10**5, 5), 0),
    "columns": ("sort", "float32", COLUMNS.shape, 0, None, None, COLUMNS),
    "top-k": ("top_k", "float64", (50_000,), COUNT, "selection"),
    "long nonzero": ("nonzero", "bool", (10**7,), 10**6, "shared rows"),
    "nonzero": ("nonzero", "bool", (ROWS, LENGTH)),
}
FUNCTION = re.compile(r"define [^@]*@(\w+).*?\n}", re.DOTALL)
# Only the pieces of a shared row can be shorter than a vector when they are partitioned or reversed.
TOO_SHORT = r"(reverse|partition): store i"
UNREACHED = {
    "long sort": "$",
    "long argsort": "positions: call void @ties",  # it takes a row of over 2**31 elements
    "top-k": TOO_SHORT + r"|kernel0: store i64 %loop",  # it takes a row that changes meanwhile
}


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """`plant(change)` changes the text of a kernel's first candidate."""
    original = module.module_text
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def install(change):
        def changed(*args):
            return change(text) if "@kernel0(" in (text := original(*args)) else text

        monkeypatch.setattr(module, "module_text", changed)

    return install


@pytest.mark.parametrize("name", KERNELS)
def test_the_check_runs_every_store(plant, name):
    has_run, sites = np.zeros(10_000, bool), []

    def mark(function):
        def marked(store):
            address = has_run.ctypes.data + len(sites)
            sites.append(f"{function[1]}: {store[1]}")
            return f"{store[0]}\n  store i8 1, ptr inttoptr (i64 {address} to ptr)"

        return re.sub(r"  (store .*, align \d+|call void .*)", marked, function[0])

    plant(lambda text: FUNCTION.sub(mark, text))
    assert Ordering(*KERNELS[name], check="first").kernel.verdict == "passed"
    assert sites
    missed = [site for site, ran in zip(sites, has_run, strict=False) if not ran]
    assert [site for site in missed if not re.match(UNREACHED.get(name, TOO_SHORT), site)] == []


VECTOR_STORE = r"store <.*, align \d+"
FAULTS = [
    *(
        (
            "many rows",
            f"network{vectors}",
            r"= call (\S+ x i32>) @llvm.smin.\w+\(\1 (\S+), .*",
            r"= freeze \1 \2",
        )
        for vectors in (2, 4, 8, 16)
    ),
    ("many rows", "partition", VECTOR_STORE, ""),
    ("many rows", "reverse", VECTOR_STORE, ""),
    ("many rows", "quicksort", r"call void @copy.*", ""),
    (
        "many rows",
        "quicksort",
        r"icmp slt (<\d+ x i32>) (\S+), \S+",
        r"icmp slt \1 \2, \2",
    ),  # all looks sorted
    ("sort", "kernel0", "fcmp une", "fcmp one"),  # a NaN keeps its sign
    ("short rows", "kernel0", r"(fadd .*)0x0000000000000000", r"\g<1>0x8000000000000000"),  # so does a zero
    ("short rows", "kernel0", "icmp eq", "icmp ugt"),
    ("long sort", "split", r"call void @reverse.*", ""),
    ("long sort", "kernel0_2", r"call void @copy.*", ""),
    ("long argsort", "kernel0_1", r"(\.i, 1\n.* = or i64 \S+) \S+", r"\1 0"),  # ties part
    ("long argsort", "ties", r"call void @positions.*", ""),
    ("top-k", "kernel0", r"icmp sle <", "icmp slt <"),
    ("long nonzero", "kernel0", r"(= add i64 \S+), (%v\d+)(?=\n  store i64 %v\d+, ptr %v\d+\n)", r"\1, 0"),
    ("long nonzero", "kernel0_2", r"llvm.cttz.i64\((.*), i1 false", r"llvm.ctpop.i64(\1"),
]


@pytest.mark.parametrize(("name", "where", "old", "new"), FAULTS, ids=[f"{f[0]}, {f[1]}" for f in FAULTS])
@pytest.mark.halved
def test_a_planted_fault_is_caught(plant, name, where, old, new):
    def spoil(function):
        if function[1] != where:
            return function[0]
        # The first wire and the first comparator of a network are right without these parts.
        text, changes = re.subn(old, new, function[0], count=0 if name == "short rows" else 1)
        assert changes
        return text

    plant(lambda text: FUNCTION.sub(spoil, text))
    with pytest.warns(AssayWarning, match="failed its check"):
        kernel = Ordering(*KERNELS[name], check="first").kernel
    assert kernel.candidates[0].status == "wrong_result"
    assert kernel.verdict == "passed"
