"""What the scripts that run on ranks share. They don't import pytest, which would slow each rank's start."""

import contextlib
import re
import sys
import warnings

import assay
from assay.parallel import world


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as problem:
        assert re.search(pattern, str(problem)), problem
        assert isinstance(problem, assay.AssayError | assay.AssayWarning)
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def main(scenarios):
    """Runs those named on the command line, each as `name` or with numbers, as `name:1:2`."""
    warnings.simplefilter("error", assay.AssayWarning)
    world._SECONDS_TO_FAIL_ALIKE = 120  # on a loaded machine one rank may be far behind
    for given in sys.argv[1:]:
        name, *numbers = given.split(":")
        scenarios[name](*map(int, numbers))
    print("all passed", flush=True)
