"""One call on one piece of a series, for `stream` and `over_time`."""
