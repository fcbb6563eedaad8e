"""Every statistic's formula, written once for all backends."""
