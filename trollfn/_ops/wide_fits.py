"""Runs a fit on many regressors: in one kernel where that pays, and otherwise by pairs of series.

The pairs go a few series at a time, and a long one a *stretch* at a time, which bounds their memory.
A rolling stretch reads its windows' earlier and later steps too. Any other carries on from the last, as a stream does.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of
from trollfn._backends.eager import recording_gradients
from trollfn._eager.basics import given, in_chunks, is_capturing
from trollfn._ir.options import Windows
from trollfn._ops import elementwise
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, or_scratch, or_zeros
from trollfn._stats.moments.large_integers import EXACT, without_remainders
from trollfn._stats.regression.least_squares import OF_ONE, OF_TWO
from trollfn._stats.regression.wide_fits import MOST_SOLVED, fitted, for_pairs, masking, paired, solving

_PAIR_STEPS = 2**21  # in a stretch, unless a window is longer
_ON_A_GPU, _ROWS_ON_A_GPU = 4, 128  # A GPU takes so many times as many, or spends its time on launches.
_CARRYING = 8  # A stretch that carries on is tensor operations, which hold so many times the memory.

# The most regressors in one kernel. A CPU's limits keep compiling to seconds, and a GPU runs out of registers.
_MOST_IN_A_KERNEL = {"llvm": 16, "triton": 7}
_MOST_IN_A_RECURRENCE_GRADIENT = 8
_LEAST_FOR_A_KERNEL = {"llvm": 2**14, "triton": 2**20}  # Fewer elements are not worth compiling so large a kernel for.


class Wide(NamedTuple):
    """One call of a wide fit.

    shared: how many of the first inputs all pairs share, or if it is negative, of the last.
    options: a `Windows` or a `Decay`.
    whole(pairs, options): the outputs of `PAIRWISE`.
    continued(pairs, carried, options): the same and what it carries, for pairs that start with a gap.
    of_windows(inputs, names, windows): the op `reduce`, if the fit is one of windows.
    reach: how far a window reaches back and ahead. None if that is the whole past.
    """

    name: str
    shared: int
    options: Any
    whole: Callable[[Tensors, Any], Tensors]
    continued: Callable[[Tensors, Tensors, Any], tuple[Tensors, Tensors]]
    of_windows: Callable[[Tensors, Names, Windows], Tensors] | None = None
    reach: tuple[int, int] | None = None

    def series_among(self, inputs: Tensors) -> int:
        return without_remainders(self.name, len(inputs) - abs(self.shared))[1]

    def is_solved_by_a_kernel(self, inputs: Tensors) -> bool:
        return backend_of(inputs[0]) != "tensor" and self.series_among(inputs) <= 1 + MOST_SOLVED

    def goes_by_rows(self, inputs: Tensors) -> bool:
        """Whether `_by_rows` takes it, unless it is differentiated or carries on."""
        return self.of_windows is not None and not self.name.startswith(EXACT) and self.is_solved_by_a_kernel(inputs)

    def most_elements(self, inputs: Tensors, differentiable: bool) -> int:
        """How many elements of each input to take at once."""
        is_lean = not differentiable and self.goes_by_rows(inputs)
        factor = 1 if inputs[0].is_cpu else _ROWS_ON_A_GPU if is_lean else _ON_A_GPU
        return 2 * _PAIR_STEPS * factor // len(inputs) ** 2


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


def _stretches(wide: Wide, inputs: Tensors, differentiable: bool) -> list[_Stretch]:
    length, size = inputs[0].shape[-1], max(1, wide.most_elements(inputs, differentiable) // inputs[0][..., 0].numel())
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


def _solved(wide: Wide, inputs: Tensors, planes: Tensors, are_roots: bool, targets: Tensors) -> Tensors:
    options, dtype = wide.options, torch.promote_types(inputs[max(wide.shared, 0)].dtype, torch.float32)
    program = solving(wide.name, wide.series_among(inputs), options.acc_dtype, are_roots)
    is_direct = bool(targets) and targets[0].dtype == dtype
    results = targets if is_direct else [planes[0].new_empty(planes[0].shape, dtype=dtype) for _ in program.results]
    elementwise.write(results, program, planes, (options.eps, options.fill_value))
    return results


def _planes_of(pairwise: Tensors, series: int) -> Tensors:
    """The inputs of `solving`, from the outputs of `PAIRWISE`."""
    rows, weight, means, own, moments = (each.unbind(-2) for each in pairwise)
    firsts = [row * (row + 1) // 2 for row in range(series)]
    return [rows[0], weight[0], *(means[at] for at in firsts), *(own[at] for at in firsts), *moments]


def _by_rows(wide: Wide, inputs: Tensors, windows: Windows) -> Tensors:
    """The inputs of `solving`, from a launch for each row of the matrix. It copies no pair, and stays in float32."""
    assert wide.of_windows is not None
    real, series = windows.acc_dtype, inputs[wide.shared :]
    windows = for_pairs(windows, series[0].device)._replace(acc_dtype=real)
    masked = series[0].new_empty((len(series), *series[0].shape), dtype=real)
    program = masking(tuple([each.dtype for each in series]), real, windows.propagate)
    elementwise.write(masked.unbind(), program, series, ())
    masked, weights = masked.movedim(0, -2), [each.to(real).unsqueeze(-2) for each in inputs[: wide.shared]]

    def parts(name: str, *sides: Tensor) -> list[Tensors]:
        assert wide.of_windows is not None
        results = wide.of_windows([each.expand_as(sides[0]) for each in (*weights, *sides)], [name], windows)
        return [each.unbind(-2) for each in results]

    rows, weight, means, own, diagonal = parts(OF_ONE, masked)
    moments = [diagonal[0]]
    for row in range(1, len(series)):
        moments += [*parts(OF_TWO, masked[..., :row, :], masked[..., row : row + 1, :])[0], diagonal[row]]
    return [rows[0], weight[0], *means, *own, *moments]


def _composite(wide: Wide, inputs: Tensors) -> Tensors:
    pairwise = wide.whole(*_pairs(wide, inputs, _labels(wide.options)))
    return [each.to(inputs[max(wide.shared, 0)].dtype) for each in _fitted(wide, pairwise, True)]


def _results(
    wide: Wide, inputs: Tensors, stretch: _Stretch, carried: Tensors, differentiable: bool, targets: Tensors = ()
) -> tuple[Tensors, Tensors]:
    """`inputs` are what the stretch reads. A kernel may write the results into any `targets`."""
    (read, answered, carries), labels = stretch, {}
    are_queries = "own" in _labels(wide.options)
    for name, label in _labels(wide.options).items():
        steps = torch.arange(read.start - carries, read.stop, device=label.device).clamp(min=0)
        label = label[..., answered if are_queries else steps]
        is_position = name not in ("segments", "least")
        labels[name] = (label - read.start).clamp(0, read.stop - read.start) if is_position else label
    wide = wide._replace(options=wide.options._replace(stride=0)) if are_queries else wide
    first, stop = (each - read.start + carries for each in (answered.start, answered.stop))
    kept = slice(None) if are_queries else slice(first, stop)
    if not (differentiable or carries) and wide.goes_by_rows(inputs):
        planes = _by_rows(wide, inputs, wide.options._replace(**labels))
        return _solved(wide, inputs, [each[..., kept] for each in planes], True, targets), ()
    pairs, options = _pairs(wide, inputs, labels)
    if carries:
        pairs = [torch.nn.functional.pad(each, (1, 0), value=math.nan) for each in pairs]
        pairwise, carried = wide.continued(pairs, carried, options)
    else:
        pairwise = wide.whole(pairs, options)
    pairwise = [each[..., kept] for each in pairwise]
    if not differentiable and wide.is_solved_by_a_kernel(inputs):
        return _solved(wide, inputs, _planes_of(pairwise, wide.series_among(inputs)), False, targets), carried
    return _fitted(wide, pairwise, differentiable), carried


def _chunks(
    wide: Wide, inputs: Tensors, others: Tensors, differentiable: bool
) -> Iterator[tuple[Wide, Tensors, Tensors]]:
    labels, edge = _labels(wide.options), len(inputs) + len(others)
    most = wide.most_elements(inputs, differentiable)
    for chunk in in_chunks([*inputs, *others, *labels.values()], most, most):
        options = wide.options._replace(**dict(zip(labels, chunk[edge:], strict=True)))
        yield wide._replace(options=options), chunk[: len(inputs)], chunk[len(inputs) : edge]


def _write(outputs: Tensors, wide: Wide, inputs: Tensors) -> None:
    for part, series, targets in _chunks(wide, inputs, outputs, False):
        carried: Tensors = ()
        for stretch in _stretches(part, series, False):
            read, own = [each[..., stretch.read] for each in series], [each[..., stretch.answered] for each in targets]
            results, carried = _results(part, read, stretch, carried, False, own)
            for target, result in zip(own, results, strict=True):
                target.copy_(result)  # This does nothing if a kernel has written it there.


def _add_gradients(totals: Tensors, wide: Wide, inputs: Tensors, grads: Tensors) -> None:
    stretches = _stretches(wide, inputs, True)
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
    for part, series, others in _chunks(wide, inputs, [*gradients, *grads], True):
        totals = [torch.zeros_like(each, dtype=wide.options.acc_dtype) for each in series]
        _add_gradients(totals, part, series, others[len(inputs) :])
        for gradient, total in zip(others, totals, strict=False):
            gradient.copy_(total)


def is_worth_a_kernel(name: str, regressors: int, x: Tensor) -> bool:
    if (backend := backend_of(x)) == "tensor" or name.startswith(EXACT):
        return False
    return regressors <= _MOST_IN_A_KERNEL[backend] and x.numel() >= _LEAST_FOR_A_KERNEL[backend]


def _fits_a_kernel(wide: Wide, inputs: Tensors, is_gradient: bool) -> bool:
    """On a GPU only the window kernel's forward pass takes a wide fit. The others would compile for minutes."""
    x, options, regressors = inputs[0], wide.options, wide.series_among(inputs) - 1
    if not is_worth_a_kernel(wide.name, regressors, x):
        return False
    if backend_of(x) == "triton":
        slides = wide.reach is not None and not _labels(options) and not options.has_weights
        return slides and not is_gradient and options.acc_dtype == torch.float32
    return not is_gradient or wide.of_windows is not None or regressors <= _MOST_IN_A_RECURRENCE_GRADIENT


def implementation(narrow: Implementation, wide: Callable[[Tensors, Names, Any], Wide]) -> Implementation:
    """`narrow` is that of a fit in one kernel."""

    def write(outputs: Tensors, inputs: Tensors, names: Names, options: Any) -> None:
        if _fits_a_kernel(fit := wide(inputs, names, options), inputs, False):
            narrow.write(outputs, inputs, names, options)
        else:
            _write(outputs, fit, inputs)

    def write_gradient(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, options: Any) -> None:
        if _fits_a_kernel(fit := wide(inputs, names, options), inputs, True):
            narrow.write_gradient(gradients, grads, inputs, names, options)
        else:
            _write_gradients(or_scratch(gradients, inputs), fit, or_zeros(grads), inputs)

    def composite(inputs: Tensors, names: Names, options: Any) -> Tensors:
        return _composite(wide(inputs, names, options), inputs)

    return Implementation(narrow.allocate, write, composite, write_gradient)
