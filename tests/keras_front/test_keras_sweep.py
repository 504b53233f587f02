"""Every public op and layer against Keras on JAX. keras_sweep.py says how."""

import pytest
from keras_sweep import areas, cases_of, failures_of, groups


def _groups():
    for area in areas():
        for is_sample in (True, False):
            cases = [case for case in cases_of(area) if case.sample == is_sample]
            for group in groups(cases):
                name = f"{area}-{group[0].name}"
                yield pytest.param(area, group, id=name, marks=() if is_sample else pytest.mark.full)


@pytest.mark.parametrize(("area", "cases"), list(_groups()))
def test_like_jax(area, cases):
    failures = failures_of(area, cases)
    assert not failures, "\n\n".join(failures)
