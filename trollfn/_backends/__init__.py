"""The interface that the ops run on, and its two implementations: tensor operations and compiled kernels."""
