"""One kernel per way of combining values, each with its launcher. No engine knows a statistic."""
