"""Least squares on several regressors."""
