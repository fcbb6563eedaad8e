"""Power sums about an anchor, and how to move the anchor.

Sums of (x - anchor)^k need no division to take in a value, and lose nothing to the data's level. They lose
digits only as the anchor lies far from the mean, by a factor of at most the count. So a run of a few values
is summed about one of them (`keep`), and each larger merge moves the anchor to the mean (`recentre`).

Both take each side as (count, anchor, first power sum), and return the common anchor and how far each
side's deviations grow. An anchor may be a position, so that positions are differenced as integers.
"""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import one_over


@triton.jit
def keep(count_a: tl.tensor, anchor_a: tl.tensor, count_b: tl.tensor, anchor_b: tl.tensor) -> tl.tuple:
    """The anchor of the first side that has one, and the second side's shift."""
    shift = tl.where(count_a * count_b > 0, anchor_b - anchor_a, 0)
    return tl.where(count_a > 0, anchor_a, anchor_b), shift.to(count_a.dtype)


@triton.jit
def recentre(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    base, gap = keep(a[0], a[1], b[0], b[1])
    move = (a[2] + b[2] + b[0] * gap) * one_over(tl.maximum(a[0] + b[0], 1.0))
    anchor = base + move.to(base.dtype)
    shift_a = tl.where(a[0] > 0, a[1] - anchor, 0).to(move.dtype)
    shift_b = tl.where(b[0] > 0, b[1] - anchor, 0).to(move.dtype)
    return anchor, shift_a, shift_b


@triton.jit
def shifted(count: tl.tensor, first: tl.tensor, second: tl.tensor, shift: tl.tensor) -> tl.tuple:
    """Σ d and Σ d², after every d has grown by `shift`."""
    moved = first + count * shift
    return [moved, second + shift * (first + moved)]
