"""Compiling and launching kernels on a GPU."""
