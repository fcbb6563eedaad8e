"""Holds the formula of every statistic, written once for all backends."""
