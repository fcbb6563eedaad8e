"""The building blocks that kernels for a GPU are written with."""
