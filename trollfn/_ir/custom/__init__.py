"""Turns user-defined functions into programs."""
