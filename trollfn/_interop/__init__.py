"""Wraps the public functions so that they take and return NumPy arrays, frames and labelled arrays."""
