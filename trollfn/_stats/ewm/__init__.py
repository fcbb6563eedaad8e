"""Expresses the exponentially weighted statistics as linear recurrences."""
