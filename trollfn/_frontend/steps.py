"""Says from which `step` on it pays to work out only the outputs that are kept.

A window on its own shares no work with its neighbours, so with a short step it is quicker to work out every output and
keep some. `python -m bench.sweep` shows where these limits are wrong.
"""

from trollfn._frontend.call import Function

LEAST_STRIDE = 8  # for any statistic
_SELECTIONS = ("median", "quantile", "rank")
_PASSES = ("mad", "weighted_sum", "weighted_mean")
_COSTLY = ("ols", "spearman", "apply")  # Most of their work is for one output alone.


def least_stride(function: Function, size: int, is_cpu: bool) -> int:
    """For windows of `size` positions, or 0 if they depend on times."""
    statistic = function.statistic
    if statistic in _SELECTIONS:  # Short windows have a kernel that is several times quicker than any other.
        return 128 if 0 < size <= (512 if is_cpu else 64) else 16
    if statistic in ("median_abs_deviation", "trimmed_mean"):
        return 64 if is_cpu and size > 32 else 16
    if statistic == "nunique":  # All outputs of a long window cost little more than the sort that any of them needs.
        return max(32, size // 16)
    if statistic in _PASSES:
        return 16
    # A merged state costs a CPU so little that folding a few steps into one saves nothing.
    return 24 if is_cpu and size > 0 and not function.is_matrix and statistic not in _COSTLY else LEAST_STRIDE
