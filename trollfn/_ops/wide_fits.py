"""Running a wide fit in bounded memory: a few series at a time, and a long one a *stretch* at a time.

A rolling stretch reads its windows' earlier and later steps too. Any other carries on from the last, as a stream does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._backends.eager import recording_gradients
from trollfn._eager.basics import given, in_chunks, is_capturing
from trollfn._ir.options import Windows
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, or_scratch, or_zeros
from trollfn._stats.regression.wide_fits import fitted, for_pairs, paired

_PAIR_STEPS = 2**21  # in a stretch, unless a window is longer
_CARRYING = 8  # A stretch that carries on is tensor operations, which hold so many times the memory.


class Wide(NamedTuple):
    """One call of a wide fit.

    shared: how many of the first inputs all pairs share, or if it is negative, of the last.
    options: a `Windows` or a `Decay`.
    whole(pairs, options): the outputs of `PAIRWISE`.
    continued(pairs, carried, options): the same and what it carries, for pairs that start with a gap.
    reach: how far a window reaches back and ahead. None if that is the whole past.
    """

    name: str
    shared: int
    options: Any
    whole: Callable[[Tensors, Any], Tensors]
    continued: Callable[[Tensors, Tensors, Any], tuple[Tensors, Tensors]]
    reach: tuple[int, int] | None = None


class _Stretch(NamedTuple):
    read: slice
    answered: slice
    carries: bool = False


def _labels(options: Any) -> dict[str, Tensor]:
    return {name: each for name, each in options._asdict().items() if isinstance(each, Tensor)}


def _of_queries(windows: Windows, length: int, size: int) -> list[_Stretch]:
    """Each has as many as lie in `size` steps on average, and reads all that they cover."""
    assert windows.own is not None
    count, stretches = windows.own.shape[-1], []
    if max(length, count) <= size or is_capturing(windows.own):
        return [_Stretch(slice(0, length), slice(0, count))]
    for start in range(0, count, each := max(1, size * count // max(length, count))):
        low, high, own = (label[..., start : start + each] for label in given(windows.low, windows.high, windows.own))
        read = slice(int(min(low.min(), own.min())), int(max(high.max(), own.max() + 1)))
        stretches.append(_Stretch(read, slice(start, start + each)))
    return stretches


def _stretches(wide: Wide, inputs: Tensors) -> list[_Stretch]:
    length, size = inputs[0].shape[-1], max(1, 2 * _PAIR_STEPS // (len(inputs) ** 2 * inputs[0][..., 0].numel()))
    if getattr(wide.options, "own", None) is not None:
        return _of_queries(wide.options, length, size)
    before, after = (max(each, 0) for each in wide.reach or (0, 0))
    if max(size, before + after) >= length:
        return [_Stretch(slice(0, length), slice(0, length))]
    size = max(size, before + after) if wide.reach else max(1, size // _CARRYING)
    ends = [(start, min(start + size, length)) for start in range(0, length, size)]
    return [_Stretch(slice(max(a - before, 0), min(b + after, length)), slice(a, b), not wide.reach) for a, b in ends]


def _pairs(wide: Wide, inputs: Tensors, labels: dict[str, Tensor]) -> tuple[Tensors, Any]:
    """And their options."""
    options = for_pairs(wide.options._replace(**labels), inputs[0].device)
    propagate = getattr(options, "propagate", False)
    return paired(wide.name, inputs, wide.shared, propagate), options


def _fitted(wide: Wide, pairwise: Tensors, differentiable: bool) -> Tensors:
    options = wide.options
    return fitted(pairwise, wide.name, options.eps, options.fill_value, options.acc_dtype, differentiable)


def _composite(wide: Wide, inputs: Tensors) -> Tensors:
    pairwise = wide.whole(*_pairs(wide, inputs, _labels(wide.options)))
    return [each.to(inputs[max(wide.shared, 0)].dtype) for each in _fitted(wide, pairwise, True)]


def _results(
    wide: Wide, inputs: Tensors, stretch: _Stretch, carried: Tensors, differentiable: bool
) -> tuple[Tensors, Tensors]:
    """`inputs` are what the stretch reads."""
    (read, answered, carries), labels = stretch, {}
    are_queries = "own" in _labels(wide.options)
    for name, label in _labels(wide.options).items():
        steps = torch.arange(read.start - carries, read.stop, device=label.device).clamp(min=0)
        label = label[..., answered if are_queries else steps]
        is_position = name not in ("segments", "least")
        labels[name] = (label - read.start).clamp(0, read.stop - read.start) if is_position else label
    pairs, options = _pairs(wide, inputs, labels)
    if are_queries:
        return _fitted(wide, wide.whole(pairs, options._replace(stride=0)), differentiable), ()
    if carries:
        pairs = [torch.nn.functional.pad(each, (1, 0), value=math.nan) for each in pairs]
        pairwise, carried = wide.continued(pairs, carried, options)
    else:
        pairwise = wide.whole(pairs, options)
    kept = slice(answered.start - read.start + carries, answered.stop - read.start + carries)
    return _fitted(wide, [each[..., kept] for each in pairwise], differentiable), carried


def _chunks(wide: Wide, inputs: Tensors, others: Tensors) -> Iterator[tuple[Wide, Tensors, Tensors]]:
    labels, edge = _labels(wide.options), len(inputs) + len(others)
    most = 2 * _PAIR_STEPS // len(inputs) ** 2
    for chunk in in_chunks([*inputs, *others, *labels.values()], most, most):
        options = wide.options._replace(**dict(zip(labels, chunk[edge:], strict=True)))
        yield wide._replace(options=options), chunk[: len(inputs)], chunk[len(inputs) : edge]


def _write(outputs: Tensors, wide: Wide, inputs: Tensors) -> None:
    for part, series, targets in _chunks(wide, inputs, outputs):
        carried: Tensors = ()
        for stretch in _stretches(part, series):
            results, carried = _results(part, [each[..., stretch.read] for each in series], stretch, carried, False)
            for target, result in zip(targets, results, strict=True):
                target[..., stretch.answered] = result


def _add_gradients(totals: Tensors, wide: Wide, inputs: Tensors, grads: Tensors) -> None:
    stretches = _stretches(wide, inputs)
    starts: list[Sequence[Tensor]] = [()]
    for stretch in stretches[:-1]:
        read = [each[..., stretch.read] for each in inputs]
        starts.append(_results(wide, read, stretch, starts[-1], False)[1] if stretch.carries else ())
    by_carried: Optionals = ()
    for stretch, start in zip(reversed(stretches), reversed(starts), strict=True):
        with recording_gradients():
            read = [each[..., stretch.read].detach().requires_grad_() for each in inputs]
            start = [each.detach().requires_grad_(each.is_floating_point()) for each in start]
            results, carried = _results(wide, read, stretch, start, True)
            pairs = zip(
                [*results, *carried], [*(each[..., stretch.answered] for each in grads), *by_carried], strict=False
            )
            ends, cotangents = zip(
                *[(a, b.to(a.dtype)) for a, b in pairs if a.requires_grad and b is not None], strict=True
            )
            leaves = [*read, *(each for each in start if each.requires_grad)]
            found = iter(torch.autograd.grad(ends, leaves, cotangents, allow_unused=True, materialize_grads=True))
        for total in totals:
            total[..., stretch.read] += next(found)
        by_carried = [next(found) if each.requires_grad else None for each in start]


def _write_gradients(gradients: Tensors, wide: Wide, grads: Tensors, inputs: Tensors) -> None:
    for part, series, others in _chunks(wide, inputs, [*gradients, *grads]):
        totals = [torch.zeros_like(each, dtype=wide.options.acc_dtype) for each in series]
        _add_gradients(totals, part, series, others[len(inputs) :])
        for gradient, total in zip(others, totals, strict=False):
            gradient.copy_(total)


def implementation(allocate: Callable[..., Tensors], wide: Callable[[Tensors, Names, Any], Wide]) -> Implementation:
    def write_gradient(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, options: Any) -> None:
        _write_gradients(or_scratch(gradients, inputs), wide(inputs, names, options), or_zeros(grads), inputs)

    return Implementation(
        allocate,
        lambda outputs, inputs, *rest: _write(outputs, wide(inputs, *rest), inputs),
        lambda inputs, *rest: _composite(wide(inputs, *rest), inputs),
        write_gradient,
    )
