"""The kernels for a GPU, one file for each algorithm."""
