"""The ops that turn times, ids and windows into positions. None of them has a gradient."""
