"""The same functions for NumPy arrays."""
