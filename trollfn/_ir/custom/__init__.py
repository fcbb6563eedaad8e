"""Turning a user's own functions into programs."""
