"""Every public op and layer against Keras on JAX. keras_sweep.py says how."""

import pytest
from keras_coverage import PAGE, cases_by_name, page
from keras_sweep import areas, cases_of, failures_of, groups


def _groups():
    for area in areas():
        for is_sample in (True, False):
            cases = [case for case in cases_of(area) if case.sample == is_sample]
            for group in groups(cases):
                name = f"{area}-{group[0].name}"
                yield pytest.param(area, group, id=name, marks=() if is_sample else pytest.mark.full)


@pytest.mark.parametrize(("area", "cases"), list(_groups()))
@pytest.mark.halved
def test_like_jax(area, cases):
    failures = failures_of(area, cases)
    assert not failures, "\n\n".join(failures)


def test_each_public_name_has_a_case():
    assert [name for (_, name), cases in cases_by_name().items() if not cases] == []


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), "run `python tests/keras_front/keras_coverage.py`"
