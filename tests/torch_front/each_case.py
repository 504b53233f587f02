"""Holds many small functions to eager PyTorch in one compiled function, which is quicker than one each."""

import torch
from torch_cases import compiled


def assert_each_like_eager(cases, *args, rtol=None, atol=None, **options):
    """`cases` has functions by name. Those that eager refuses for these arguments are left out."""
    expected = {}
    for name, case in cases.items():
        try:
            expected[name] = case(*args)
        except (RuntimeError, TypeError, IndexError):
            continue
    assert len(expected) > len(cases) / 3
    functions = [cases[name] for name in expected]
    got = compiled(lambda *given: [f(*given) for f in functions], **options)(*args)
    faults = []
    for (name, theirs), ours in zip(expected.items(), got, strict=True):
        try:
            torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as mismatch:
            faults.append(f"{name}: {' '.join(str(mismatch).split())}")
    assert not faults, "\n".join(faults)


def named(names, call, label=""):
    """A case for each of these functions of `torch`, which `call` takes before the arguments."""

    def case(function):
        return lambda *args: call(function, *args)

    return {f"{name} {label}": case(getattr(torch, name)) for name in names.split()}
