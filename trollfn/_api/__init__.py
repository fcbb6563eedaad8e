"""The public functions: they check their arguments, put time last and call an op."""
