"""Assay beside NumPy, JAX and Inductor. Run `python -m benchmarks --help` from the checkout."""
