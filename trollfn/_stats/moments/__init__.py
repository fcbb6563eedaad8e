"""Computes variances, covariances, skew and kurtosis from power sums about an anchor (see `power_sums`)."""
