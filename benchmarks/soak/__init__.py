"""Mixed calls from several threads, with forks and distinct compiles: `python -m benchmarks.soak`."""

import os

# NumPy is the oracle. A fork can hang in OpenBLAS while another thread is in one of its threaded products.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
