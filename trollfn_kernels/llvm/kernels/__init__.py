"""The kernels for a CPU, one file for each algorithm."""
