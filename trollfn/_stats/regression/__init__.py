"""Fits least-squares regressions that have several regressors."""
