"""Compiling and launching kernels on a CPU."""
