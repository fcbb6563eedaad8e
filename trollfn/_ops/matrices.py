"""The ops behind the matrices of a statistic of two series. Their one input is [..., series, time].

The output is [..., output, series, series], for every `step`-th position from `first` on, or for queries.
The pairs on and below the diagonal are worked out a *block* of rows at a time, as series of their own, and then
mirrored. Matrix products would have to take each series about one anchor, which can lie far from the values that it
shares with a partner.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.monoids import Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ops import ewm, fallback, statistics, strided
from trollfn._ops.lists import Optionals, Tensors, define_of_lists
from trollfn._ops.registration import Op, define
from trollfn._ops.windows import LIMITS, WINDOWS, define_twins
from trollfn._stats.lowering import numbers_of

_CPU_SCRATCH, _SCRATCH = 2**23, 2**25  # elements that a block may have
_STATES = 12  # how many elements of scratch a strided output takes


def mirrored(lower: Tensor) -> Tensor:
    return lower.where(torch.ones(lower.shape[-2:], dtype=torch.bool, device=lower.device).tril(), lower.mT)


def _shared(label: Any) -> Any:
    """What all series of a matrix share, against their pairs."""
    return label[..., :1, None, :] if isinstance(label, Tensor) else label


def _for_pairs(options: Any) -> Any:
    return type(options)(*map(_shared, options))


def _sides(x: Tensor, rows: slice) -> Tensors:
    """Of the pairs in these rows, up to the diagonal of the last."""
    return torch.broadcast_tensors(x[..., rows, None, :], x[..., None, : rows.stop, :])  # type: ignore[no-any-return]


def _blocks(x: Tensor, per_pair: int, outputs: int) -> Iterator[slice]:
    """Where a pair takes `per_pair` elements of scratch. A card is kept busy by as much of that as two outputs are."""
    size, matrices = x.shape[-2], x[..., 0, 0].numel()
    pairs = (_CPU_SCRATCH // matrices if x.is_cpu else max(2 * size * size * outputs, _SCRATCH // matrices)) // per_pair
    stop = size
    while stop:
        start = max(stop - max(1, pairs // stop), 0)
        start += -start % 32 if stop - start >= 64 else 0  # Rows of whole vectors.
        yield slice(start, stop)
        stop = start


def _write_blocks(output: Tensor, blocks: Iterator[slice], write: Callable[[Tensor, slice], None]) -> None:
    for rows in blocks:
        write(output[..., rows, : rows.stop].movedim(-3, -1), rows)
        output[..., : rows.start, rows] = output[..., rows, : rows.start].mT
        output[..., rows, rows] = mirrored(output[..., rows, rows])


def _in_time_order(x: Tensor) -> Tensor:
    """With neighbouring series as neighbours in memory, as they are in the output."""
    return x.mT.contiguous().mT


def _allocate(inputs: Tensors, name: str, first: int, step: int, options: Any) -> Tensors:
    *batch, size, length = inputs[-1].shape
    length = length if getattr(options, "own", None) is None else options.own.shape[-1]
    return [inputs[-1].new_empty((*batch, (length - first + step - 1) // step, size, size))]


def _write_windows(outputs: Tensors, inputs: Tensors, name: str, first: int, step: int, windows: Windows) -> None:
    (x,), count, windows = map(_in_time_order, inputs), outputs[0].shape[-3], _for_pairs(windows)
    stride = strided.stride_for(x, windows, first, step)
    steps = x.shape[-1] if stride is None else -(-(x.shape[-1] - first) // stride)
    scratch = steps * (1 if stride is None else _STATES)
    steps = steps if windows.own is None else count

    def launch(outputs: Tensors, reductions: tuple[Reduction, ...], pairs: Tensors, sides: Tensors) -> None:
        assert stride is not None
        strided.write(outputs, reductions[0], pairs, sides, windows, numbers_of(windows), first, stride)

    def write(block: Tensor, rows: slice) -> None:
        sides, is_direct = _sides(x, rows), steps == count
        whole = block if is_direct else x.new_empty((*block.shape[:-3], steps, *block.shape[-3:-1])).movedim(-3, -1)
        if stride is None:
            statistics.write([whole], sides[0], sides[1], [name], windows._replace(skip=first))
        else:
            fallback.write(launch, [whole], (statistics.reduction_of(sides, name, windows),), sides)
        if not is_direct:
            block.copy_(whole[..., first::step] if stride is None else whole[..., :: step // stride])

    _write_blocks(outputs[0], _blocks(x, max(scratch, steps), count), write)


def _write_decayed(outputs: Tensors, inputs: Tensors, name: str, first: int, step: int, decay: Decay) -> None:
    x, alpha = _in_time_order(inputs[-1]), _shared(inputs[0]) if len(inputs) > 1 else None

    def write(block: Tensor, rows: slice) -> None:
        whole = x.new_empty((*block.shape[:-3], x.shape[-1], *block.shape[-3:-1])).movedim(-3, -1)
        ewm.write_all([whole], _sides(x, rows), alpha, name, _for_pairs(decay))
        block.copy_(whole[..., first::step])

    _write_blocks(outputs[0], _blocks(x, x.shape[-1], outputs[0].shape[-3]), write)


def _define(name: str, options: str, record: type, write: Op, of_pairs: Op, vjp: Op) -> Op:
    """Both functions take a pair's two sides, any alpha, the name and the options. `vjp` first takes more."""

    def composite(inputs: Tensors, name: str, first: int, step: int, options: Any) -> Tensors:
        *alpha, x = inputs
        pairs = of_pairs(
            *_sides(x, slice(0, x.shape[-2])), *map(_shared, alpha), name=name, options=_for_pairs(options)
        )
        return [mirrored(pairs[..., first::step].movedim(-1, -3))]

    def write_gradient(
        gradients: Optionals, grads: Tensors, inputs: Tensors, name: str, first: int, step: int, options: Any
    ) -> None:
        (grad,), (*alpha, x), learns = grads, inputs, len(inputs) > 1 and gradients[0] is not None
        x = x.to(options.acc_dtype)
        totals = [torch.zeros_like(x) for _ in inputs]
        steps = x.shape[-1] if getattr(options, "own", None) is None else grad.shape[-3]
        for rows in _blocks(x, 4 * max(steps, x.shape[-1]), 0):
            sides, lower = _sides(x, rows), grad[..., rows, : rows.stop].to(x.dtype)
            both = (lower + grad[..., : rows.stop, rows].mT).tril(rows.start - 1)
            both.diagonal(rows.start, -2, -1).copy_(lower.diagonal(rows.start, -2, -1))
            cotangent = x.new_zeros((*sides[0].shape[:-1], steps))
            cotangent[..., first::step] = both.movedim(-3, -1)
            by = vjp(cotangent, learns, *sides, *map(_shared, alpha), name=name, options=_for_pairs(options))
            totals[-1][..., rows, :] += by[0].sum(-2)
            totals[-1][..., : rows.stop, :] += by[1].sum(-3)
            if learns:
                totals[0][..., 0, :] += by[2].sum((-3, -2))
        for gradient, total in zip(gradients, totals, strict=True):
            if gradient is not None:
                gradient.copy_(total)

    return define_of_lists(
        name,
        options,
        record=record,
        allocate=_allocate,
        write=write,
        composite=composite,
        write_gradient=write_gradient,
        axes=2,
        define=define_twins if record is Windows else define,
    )


_CHOICE = "str name, SymInt first, SymInt step, ScalarType acc_dtype"
window_matrix_op = _define(
    "window_matrix",
    f"{LIMITS}, {_CHOICE}, SymInt ddof, {WINDOWS}",
    Windows,
    _write_windows,
    lambda x, y, *, name, options: statistics.composite(x, y, [name], options)[0],
    lambda grad, learns, x, y, *, name, options: statistics.gradient_op(grad, x, y, name, options),
)
# Any alpha is an input before the series. It has their shape, but only its first row is read.
ewm_matrix_op = _define(
    "ewm_matrix",
    f"Tensor? segments, {_CHOICE}, float rate, {ewm.RULES}",
    Decay,
    _write_decayed,
    lambda x, y, alpha=None, *, name, options: ewm.composite_of_all([x, y], alpha, name, options)[0],
    lambda grad, learns, x, y, alpha=None, *, name, options: ewm.gradient_op(grad, x, y, alpha, name, learns, options),
)
