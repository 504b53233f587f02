"""Twenty NumPy programs as scientists and students write them, with no thought for a compiler.

Each takes a decorator, and gives a function from a seed to its results. None may be changed to suit `jit`.
"""

from .analysis import bootstrap, groups, moving_windows, newton, pca, regression
from .images import edges, life, mandelbrot, median_filter
from .simulations import heat_rod, ising, particles, pendulum, random_walk, schrodinger, sir, wave
from .stateful import kalman, small_net

PROGRAMS = {
    program.__name__: program
    for program in (
        *(ising, sir, pendulum, wave, heat_rod, particles, schrodinger, random_walk),
        *(edges, median_filter, mandelbrot, life),
        *(bootstrap, regression, moving_windows, groups, pca, newton),
        *(kalman, small_net),
    )
}
