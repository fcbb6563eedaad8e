"""How the ops `reduce` and `recurrence` work out the matrices of a statistic of two series.

The names are `[PAIRS, statistic]`, and the input is [..., series, time]. Any alpha has the same shape, but only its
first row is read. The `sizes` are `first` and `step`. The output is [..., output, series, series], for every `step`-th
position from `first` on, or for queries.

The pairs on and below the diagonal are worked out a block of rows at a time, as series of their own, and then mirrored.
Matrix products would have to take each series about one anchor, which can lie far from the values that it shares with
a partner.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from trollfn._backends import fallback, strided
from trollfn._ir.monoids import Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ops import links, monoids
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors
from trollfn._stats.lowering import numbers_of

PAIRS = "pairs"  # Exported programs store this.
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


def _allocate(inputs: Tensors, names: Names, options: Any) -> Tensors:
    (*batch, size, length), (first, step) = inputs[0].shape, options.sizes
    length = length if getattr(options, "own", None) is None else options.own.shape[-1]
    return [inputs[0].new_empty((*batch, (length - first + step - 1) // step, size, size))]


def _write_windows(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    x, count, windows, (first, step) = (
        _in_time_order(inputs[0]),
        outputs[0].shape[-3],
        _for_pairs(windows),
        windows.sizes,
    )
    stride = strided.stride_for(x, windows, first, step)
    steps = x.shape[-1] if stride is None else -(-(x.shape[-1] - first) // stride)
    scratch = steps * (1 if stride is None else _STATES)
    steps = steps if windows.own is None else count

    def write(block: Tensor, rows: slice) -> None:
        pairs, is_direct = _sides(x, rows), steps == count
        whole = block if is_direct else x.new_empty((*block.shape[:-3], steps, *block.shape[-3:-1])).movedim(-3, -1)

        def launch(outputs: Tensors, reductions: tuple[Reduction, ...], sides: Tensors) -> None:
            strided.write(outputs, reductions[0], pairs, sides, windows, numbers_of(windows), first, stride or 1)

        if stride is None:
            monoids.write([whole], pairs, names[1:], windows._replace(skip=first))
        else:
            fallback.write(launch, [whole], monoids.reductions_for(pairs, names[1:], windows))
        if not is_direct:
            block.copy_(whole[..., first::step] if stride is None else whole[..., :: step // stride])

    _write_blocks(outputs[0], _blocks(x, max(scratch, steps), count), write)


def _write_recurrences(outputs: Tensors, inputs: Tensors, names: Names, decay: Decay) -> None:
    x, alpha, (first, step) = _in_time_order(inputs[0]), [_shared(each) for each in inputs[1:]], decay.sizes

    def write(block: Tensor, rows: slice) -> None:
        whole = x.new_empty((*block.shape[:-3], x.shape[-1], *block.shape[-3:-1])).movedim(-3, -1)
        links.write([whole], [*_sides(x, rows), *alpha], names[1:], _for_pairs(decay))
        block.copy_(whole[..., first::step])

    _write_blocks(outputs[0], _blocks(x, x.shape[-1], outputs[0].shape[-3]), write)


def _of_pairs(write: Callable[..., None], of_one_pair: Implementation) -> Implementation:
    def composite(inputs: Tensors, names: Names, options: Any) -> Tensors:
        (x, *alpha), (first, step) = inputs, options.sizes
        pairs = [*_sides(x, slice(0, x.shape[-2])), *map(_shared, alpha)]
        return [
            mirrored(of_one_pair.composite(pairs, names[1:], _for_pairs(options))[0][..., first::step].movedim(-1, -3))
        ]

    def write_gradient(gradients: Optionals, grads: Tensors, inputs: Tensors, names: Names, options: Any) -> None:
        (grad,), (x, *alpha), (first, step) = grads, inputs, options.sizes
        x, learns = x.to(options.acc_dtype), bool(alpha) and gradients[1] is not None
        totals = [torch.zeros_like(x) for _ in inputs]
        steps = x.shape[-1] if getattr(options, "own", None) is None else grad.shape[-3]
        for rows in _blocks(x, 4 * max(steps, x.shape[-1]), 0):
            pairs, lower = [*_sides(x, rows), *map(_shared, alpha)], grad[..., rows, : rows.stop].to(x.dtype)
            both = (lower + grad[..., : rows.stop, rows].mT).tril(rows.start - 1)
            both.diagonal(rows.start, -2, -1).copy_(lower.diagonal(rows.start, -2, -1))
            cotangent = x.new_zeros((*pairs[0].shape[:-1], steps))
            cotangent[..., first::step] = both.movedim(-3, -1)
            by = [torch.empty_like(each, dtype=x.dtype) for each in pairs[: 2 + learns]]
            of_one_pair.write_gradient([*by, None][: len(pairs)], [cotangent], pairs, names[1:], _for_pairs(options))
            totals[0][..., rows, :] += by[0].sum(-2)
            totals[0][..., : rows.stop, :] += by[1].sum(-3)
            if learns:
                totals[1][..., 0, :] += by[2][..., 0, 0, :]
        for gradient, total in zip(gradients, totals, strict=True):
            if gradient is not None:
                gradient.copy_(total)

    def write_tangent(outputs: Tensors, tangents: Optionals, inputs: Tensors, names: Names, options: Any) -> None:
        (x, *alpha), (by_x, *by_alpha), (first, step) = inputs, tangents, options.sizes
        x, by_x = _in_time_order(x), None if by_x is None else _in_time_order(by_x)
        steps = x.shape[-1] if getattr(options, "own", None) is None else outputs[0].shape[-3]

        def write_block(block: Tensor, rows: slice) -> None:
            assert of_one_pair.write_tangent is not None
            whole = x.new_empty((*block.shape[:-3], steps, *block.shape[-3:-1])).movedim(-3, -1)
            changes = [*((None, None) if by_x is None else _sides(by_x, rows)), *map(_shared, by_alpha)]
            pairs = [*_sides(x, rows), *map(_shared, alpha)]
            of_one_pair.write_tangent([whole], changes, pairs, names[1:], _for_pairs(options))
            block.copy_(whole[..., first::step])

        _write_blocks(outputs[0], _blocks(x, max(steps, x.shape[-1]), outputs[0].shape[-3]), write_block)

    return Implementation(_allocate, write, composite, write_gradient, write_tangent)


OF_WINDOWS = _of_pairs(_write_windows, monoids.IMPLEMENTATION)
OF_RECURRENCES = _of_pairs(_write_recurrences, links.IMPLEMENTATION)
