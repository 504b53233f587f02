"""Mixed calls from several threads, with forks and distinct compiles: `python -m benchmarks.soak`."""
