"""Statistics of the user's own: a `Statistic`, or any function of a window."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from typing_extensions import Unpack

from trollfn._api.options import (
    ExpandingSums,
    Rolling,
    RollingSums,
    Window,
)
from trollfn._frontend import custom
from trollfn._frontend.apply import apply
from trollfn._frontend.call import EXPANDING, ONE_OR_SEVERAL, ROLLING
from trollfn._frontend.custom import Statistic
from trollfn._frontend.entry import public


@public(ROLLING, custom.statistic, "statistic", x_is=ONE_OR_SEVERAL)
def rolling_statistic(
    statistic: Statistic, x: Tensor | Sequence[Tensor], window: Window, **options: Unpack[RollingSums]
) -> Any:
    """Your own `Statistic` of each window, in the structure that its `finish` returns.

    `x` is a tensor, or a tuple of tensors that broadcast. A position is missing if any of them is missing there.
    """


@public(EXPANDING, custom.statistic, "statistic", x_is=ONE_OR_SEVERAL)
def expanding_statistic(statistic: Statistic, x: Tensor | Sequence[Tensor], **options: Unpack[ExpandingSums]) -> Any:
    """Your own `Statistic` of the series so far. `x` is as in `rolling_statistic`."""


@public(ROLLING, apply.evaluate, "apply", x_is=ONE_OR_SEVERAL)
def rolling_apply(
    fn: Callable[..., Any], x: Tensor | Sequence[Tensor], window: Window, **options: Unpack[Rolling]
) -> Any:
    """`fn` of each window. It gets a batch of windows, oldest value first, and reduces the last dimension.

    If `x` is a tuple of tensors that broadcast, `fn` gets a batch for each, and a position is missing in all if it is
    in any. `fn` returns a tensor or a pytree of them, and the result has that structure.

    A window holds NaN for a missing value and beyond the ends of its series, so with `min_periods` below
    `window`, `fn` should skip NaN. That padding reaches at most the series' length or 4,096 positions, whichever
    is more, on each side: a longer window is cut there, and loses only NaN. With `times` or a tensor of windows, NaN
    pads the windows to the size of the fullest. Where the result is absent anyway, a window holds ones.

    `fn` is called once on each chunk of windows, and a chunk has a bounded size. The backward pass repeats `fn`'s torch
    operations a chunk at a time, so its memory is bounded too. Autograd keeps what `fn` saves for all windows only in
    `torch.compile`, with forward and reverse mode together, or where the operations cannot be repeated: if `fn` draws
    random numbers, changes a tensor that it captures, or itself uses NumPy, a compiled function, a transform,
    `no_grad`, autocast or an `autograd.Function`.
    """
