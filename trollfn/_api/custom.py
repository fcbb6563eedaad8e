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
    """Your own `Statistic` of each window.

    Args:
        statistic: The `Statistic` to compute.
        x: The series, or a tuple of series that broadcast, one for each argument of `lift`. A position is missing
            if any of them is missing there.

    Returns:
        What the statistic's `finish` returns, with a value for each output in every tensor.

    Examples:
        >>> norm = trollfn.Statistic(lift=torch.square, merge=torch.add, finish=torch.sqrt)
        >>> trollfn.rolling_statistic(norm, torch.tensor([3.0, 4.0, 0.0, 12.0]), 2)
        tensor([nan,  5.,  4., 12.])
    """


@public(EXPANDING, custom.statistic, "statistic", x_is=ONE_OR_SEVERAL)
def expanding_statistic(statistic: Statistic, x: Tensor | Sequence[Tensor], **options: Unpack[ExpandingSums]) -> Any:
    """Your own `Statistic` of the series so far.

    Args:
        statistic: The `Statistic` to compute.
        x: The series, or a tuple of series that broadcast, one for each argument of `lift`. A position is missing
            if any of them is missing there.

    Returns:
        What the statistic's `finish` returns, with a value for each output in every tensor.

    Examples:
        >>> norm = trollfn.Statistic(lift=torch.square, merge=torch.add, finish=torch.sqrt)
        >>> trollfn.expanding_statistic(norm, torch.tensor([3.0, 4.0, 0.0, 12.0]))
        tensor([ 3.,  5.,  5., 13.])
    """


@public(ROLLING, apply.evaluate, "apply", x_is=ONE_OR_SEVERAL)
def rolling_apply(
    fn: Callable[..., Any], x: Tensor | Sequence[Tensor], window: Window, **options: Unpack[Rolling]
) -> Any:
    """Applies any function to each window.

    Its cost grows with the window, so prefer a built-in statistic or a `Statistic` where one fits.

    A window holds NaN for a missing value and beyond the ends of its series. So if `min_periods` is below `window`,
    `fn` should skip NaN. On each side, the padding is at most the series' length or 4,096 positions, whichever is
    more. A longer window is cut there, and loses only NaN. With `times` or a tensor of windows, NaN pads every
    window to the size of the fullest. A window whose result will be `fill_value` anyway holds ones.

    `fn` is called once on each chunk of windows, and a chunk has a bounded size.

    The backward pass repeats `fn`'s torch operations a chunk at a time, so its memory is bounded too. Autograd keeps
    what `fn` saves for all windows only in `torch.compile`, with forward and reverse mode together, or where the
    operations cannot be repeated: if `fn` draws random numbers, changes a tensor that it captures, or itself uses
    NumPy, a compiled function, a transform, `no_grad`, autocast or an `autograd.Function`.

    Args:
        fn: A function that takes a batch of windows and reduces their last dimension, which holds each window's
            values, the oldest first. It returns a tensor or a pytree of them.
        x: The series, or a tuple of series that broadcast. `fn` gets a batch of windows for each, and a position
            that is missing in one is missing in all.

    Returns:
        What `fn` returns, with a value for each output in every tensor.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.rolling_apply(lambda windows: (windows**2).sum(-1), x, 2)
        tensor([nan,  5., 20., 80.])
    """
