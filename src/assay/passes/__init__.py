"""The passes, a file each. `pipeline` orders those on graphs, and `fusion` turns a graph into kernels."""
