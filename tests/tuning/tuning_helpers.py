import os
import subprocess
import sys
import textwrap

import numpy as np

import assay
from assay import generate

A, B = np.random.default_rng(0).standard_normal((2, 24, 24)).astype(np.float32)
# In a script, before its own lines.
PRELUDE = """
import ctypes, os, sys, time, warnings
import numpy as np
import assay, assay.tuning
warnings.simplefilter("error")
A, B = np.random.default_rng(0).standard_normal((2, 24, 24)).astype(np.float32)
def product(a, b):
    return a @ b
def kernel_of(tune=True):
    return assay.explain(assay.jit(product, tune=tune), A, B).kernels[0]
"""


def product(a, b):
    return a @ b


def right(out, a, b):
    out[...] = np.einsum("...mk,...kn->...mn", a, b)


def kernel_of(function=product, *args, tune=True):
    (kernel,) = assay.explain(assay.jit(function, tune=tune), *(args or (A, B))).kernels
    return kernel


def by_name(kernel):
    return {candidate.name: candidate for candidate in kernel.candidates}


def keep_candidates(monkeypatch, pick):
    """Fewer of Assay's own candidates make a test quicker."""
    every = generate.candidates
    monkeypatch.setattr(generate, "candidates", lambda *args: pick(every(*args)))


def start_script(folder, source, **options):
    path = folder / "script.py"
    path.write_text(PRELUDE + textwrap.dedent(source))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, str(path)], **options)


def run_script(folder, source, **environment):
    """What a new interpreter prints. The script has no `__main__` guard."""
    process = start_script(folder, source, env=os.environ | environment)
    printed, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, ""), errors
    return printed.splitlines()
