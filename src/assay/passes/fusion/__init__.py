"""From a graph to a program of kernels. `pipeline` puts the parts in order."""
