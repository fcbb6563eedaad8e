"""The exponentially weighted statistics, as linear recurrences."""
