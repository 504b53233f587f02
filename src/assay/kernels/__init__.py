"""What fusion makes of a graph: kernels over flat buffers, and the steps of a program."""
