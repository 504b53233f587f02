"""PyTorch's own samples of its operators, and the page that says how each op runs."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"

# A run of the tool in which sin is wrong, cos crashes and tan has no lowering.
PLANTED = """
import os, runpy, sys, torch
from assay.torch.ops.table import table
aten = torch.ops.aten
table()[aten.sin.default] = lambda node, x: x * 1.0001
table()[aten.cos.default] = lambda node, x: os._exit(1)
del table()[aten.tan.default]
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def statuses(*arguments, program=()):
    """In a process of its own, since importing the catalogue changes PyTorch's settings."""
    command = [sys.executable, *program, os.fspath(TOOLS / "torch_opinfo.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert lines and " operators: " in lines[-1], done.stderr
    return {line[11:].split()[0]: line[:10].strip() for line in lines[:-1]}, done.stdout


@pytest.mark.full
def test_some_operators_pass_and_planted_faults_show():
    names = ["addmm", "var_mean", "gather", "cat", "log_softmax", "nn.functional.conv2d"]
    found, report = statuses(*names, "sin", "cos", "tan", "t", "--samples=2", program=("-c", PLANTED))
    others = {name: status for name, status in found.items() if status != "compiled"}
    assert others == {"sin": "WRONG", "cos": "WRONG", "tan": "host call", "t": "view"}, report
    assert found.keys() >= set(names)


@pytest.mark.full
def test_no_operator_is_wrong_and_most_are_compiled():
    found, report = statuses()
    assert "WRONG" not in found.values(), report
    assert list(found.values()).count("compiled") >= 400


def test_the_page_is_current():
    tool = runpy.run_path(str(TOOLS / "torch_table.py"))
    written = tool["PAGE"].read_text()
    # Another version of PyTorch has other ops.
    assert tool["page"]() == written or f"{tool['VERSION']} " not in written, (
        "run `python tools/torch_table.py`"
    )
