"""The CPU's random programs, against plain NumPy, on a GPU. Each warp width gets seeds of its own."""

import pytest
from programs.test_random_programs import sweep

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


def seeds(device, start, count):
    first = start + count * ("gfx" in device)
    return range(first, first + count)


def test_small_arrays(each_gpu):
    sweep(seeds(each_gpu, 0, 8), scale="small")


def test_ill_conditioned_data(each_gpu):
    sweep(seeds(each_gpu, 100, 5), scale="small", ill_conditioned=True)


def test_long_arrays(each_gpu):
    sweep(seeds(each_gpu, 202, 3), scale="long")


def test_large_matrices(each_gpu):
    sweep(seeds(each_gpu, 300, 3), scale="square")


@pytest.mark.full
@pytest.mark.parametrize("ill_conditioned", [False, True])
@pytest.mark.parametrize("start", range(1000, 2000, 250))
def test_many_seeds(each_gpu, start, ill_conditioned):
    sweep(seeds(each_gpu, start, 125), ill_conditioned=ill_conditioned)
