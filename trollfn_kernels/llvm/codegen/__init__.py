"""The building blocks that kernels for a CPU are written with."""
