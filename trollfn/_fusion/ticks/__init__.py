"""The tick of a fused function: a piece of one position, run by kernels that are compiled for the whole function."""
