"""Checks that a function gives the same results when it is streamed in chunks as it does in a single call."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks
from trollfn._streaming.calls import CannotStream
from trollfn._streaming.stream import stream
from trollfn._streaming.time_axes import time_axes

_NAME = "assert_streams"
_SIZES = (1, 1, 1, 2, 1, 3, 1, 1, 7, 1, 19)  # Short chunks expose a function that looks ahead.
_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-3, torch.float16: 2**-7, torch.bfloat16: 2**-4}


def _pieces(length: int) -> Iterator[tuple[int, int]]:
    """Yields the start and size of each chunk. A long series also gets long chunks, to keep the check fast."""
    start = 0
    for size in itertools.cycle((*_SIZES, max(1, length // 16))):
        if start >= length:
            return
        yield start, min(size, length - start)
        start += size


def _first_difference(got: Tensor, want: Tensor, typical: Tensor) -> list[int] | None:
    """Returns the index, with time first, of the first element that differs beyond the tolerance, or None."""
    same = (got == want) | ((got != got) & (want != want))
    if want.is_floating_point():
        same |= (got - want).abs() <= _TOLERANCES[want.dtype] * (got.abs().minimum(want.abs()) + typical)
    wrong = (~same).nonzero()
    return wrong[0].tolist() if len(wrong) else None


class _Output:
    """One output tensor of the single call, with time as its first dimension."""

    def __init__(self, name: str, whole: Tensor, axis: int, length: int) -> None:
        self.name, self.whole, self.axis = name, whole.movedim(axis, 0), axis
        if len(self.whole) != length:
            raise AssertionError(f"{name} has {len(self.whole)} steps along dimension {axis}, and the series {length}")
        sizes = self.whole.double().abs()
        self.typical = sizes.where(sizes.isfinite(), torch.nan).nanmedian(0).values.nan_to_num(0)

    def fault(self, piece: Any, start: int, size: int) -> tuple[int, str] | None:
        """Compares a chunk with this output. Returns the position of the first mismatch and a message, or None."""
        want = self.whole[start : start + size]
        form = want.movedim(0, self.axis).shape, want.dtype
        if not isinstance(piece, Tensor) or (piece.shape, piece.dtype) != form:
            allowed = f"a {want.dtype} tensor of shape {tuple(form[0])}"
            return start, str(checks.wrong_value(f"at position {start}", self.name, allowed, piece))
        got = piece.movedim(self.axis, 0)
        index = _first_difference(got, want, self.typical)
        if index is None:
            return None
        position, series = start + index[0], f" of series {tuple(index[1:])}" * (len(index) > 1)
        values = f"{want[tuple(index)].item()} whole, but {got[tuple(index)].item()} in pieces"
        return position, f"{self.name} differs at position {position}{series}: {values}"


def assert_streams(
    fn: Callable[..., Any], /, *series: Tensor, in_dims: Any = -1, out_dims: Any = -1, **kwargs: Any
) -> None:
    """Raises `AssertionError` unless `fn(*series, **kwargs)` gives in a `stream` what it gives in one call.

    This finds features that look ahead, or that carry their own state along time, as `cumsum` does. The message
    names the earliest position that differs by more than rounding, and the first output that does there.

    Args:
        fn: The function to check.
        series: Its arguments. Only these are split into pieces, so pass any times among them.
        in_dims: The dimension of time in `series`, either one for all or one for each.
        out_dims: The dimension of time in the results, either one for all or one for each.
        kwargs: More arguments for `fn`. A `capacity` or `group_count` among them goes to `stream`.

    Examples:
        >>> def smooth_change(x):
        ...     return trollfn.rolling_mean(trollfn.diff(x), 5)
        >>> trollfn.testing.assert_streams(smooth_change, torch.rand(3, 40))
    """
    checks.function_argument(_NAME, "fn", fn)
    sizes = {name: kwargs.pop(name, None) for name in ("capacity", "group_count")}
    tensors = [checks.tensor(_NAME, "each of series", each) for each in series]
    axes: Any = time_axes(_NAME, "in_dims", tuple(in_dims) if isinstance(in_dims, list) else in_dims, series)
    lengths = sorted({each.shape[axis] for each, axis in zip(tensors, axes, strict=True)})
    if len(lengths) != 1 or lengths[0] < 2:
        raise checks.wrong_value(_NAME, "series", "one or more tensors of one length, at least 2", lengths)
    with torch.no_grad():
        whole, state = fn(*[each.clone() for each in tensors], **kwargs), None
        leaves = pytree.tree_flatten_with_path(whole)[0]
        outputs = {
            path: _Output(f"the result{pytree.keystr(path)}", leaf, axis, lengths[0])
            for (path, leaf), axis in zip(leaves, time_axes(_NAME, "out_dims", out_dims, whole), strict=True)
            if axis is not None
        }
        if not outputs:
            raise checks.wrong_value(_NAME, "fn's result", "one or more tensors", whole)
        for start, size in _pieces(lengths[0]):
            chunks = [each.narrow(axis, start, size).clone() for each, axis in zip(tensors, axes, strict=True)]
            try:
                result, state = stream(lambda *each: fn(*each, **kwargs), *chunks, state=state, **sizes)
            except CannotStream as error:
                raise AssertionError(str(error)) from error
            found = dict(pytree.tree_flatten_with_path(result)[0])
            faults = [fault for path, each in outputs.items() if (fault := each.fault(found.get(path), start, size))]
            if faults:
                raise AssertionError(min(faults, key=lambda fault: fault[0])[1])
