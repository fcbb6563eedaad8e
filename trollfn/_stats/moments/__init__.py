"""Variances, covariances, skew and kurtosis, from power sums about an anchor."""
