"""The `Backend` of tensor operations. It takes a few series at a time, which bounds its temporaries."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _SetExcludeDispatchKeyGuard

from trollfn._backends import queries
from trollfn._eager import scans, select, sequential
from trollfn._eager.basics import in_chunks, unexpanded, widest
from trollfn._eager.direct import in_pieces
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.recurrence import Recurrences
from trollfn._eager.reduce import ReductionRunner, gradients_of, outputs_of
from trollfn._eager.segments import cuts_of
from trollfn._eager.sorted_windows import Covered, in_turn
from trollfn._eager.windows import covered_by, with_covered
from trollfn._ir.direct import Formula, Operands
from trollfn._ir.monoids import Backward, Derived, Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Program
from trollfn._ir.recurrences import RecurrenceGradient
from trollfn._ir.selections import Quantiles, Ranks
from trollfn._runtime.guards import AUTOGRAD
from trollfn._stats import robust
from trollfn._stats.direct import Differentiable
from trollfn._stats.ewm import lowering as ewm
from trollfn._stats.ewm.lowering import EwmConfig

Tensors = Sequence[Tensor]
Numbers = Sequence[float]
_REDUCE_CHUNK = 2**20  # Most operations take one step of each run, which has to be worth sharing among threads.
_SELECT_CHUNK = 2**15  # for each thread. A walk down the tree keeps many temporaries, each larger than its input.


@contextlib.contextmanager
def recording_gradients() -> Iterator[None]:
    """Turns autograd on inside an op's implementation, where the dispatcher has turned it off."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for key in (AUTOGRAD, torch.DispatchKey.ADInplaceOrView):
            stack.enter_context(_SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(torch.enable_grad())
        yield


def _copy_all(outputs: Tensors, results: Tensors) -> None:
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)


def _reduced(
    reductions: Sequence[Reduction], inputs: Tensors, windows: Windows, covered: Covered, interpreter: Interpreter
) -> list[Tensor]:
    runners = [ReductionRunner(queries.suited(each, windows), interpreter) for each in reductions]
    return [output for each in runners for output in outputs_of(each, inputs, (), covered)]


def reduce_differentiably(
    reductions: Sequence[Reduction], inputs: Tensors, windows: Windows, numbers: Numbers
) -> list[Tensor]:
    """The outputs of `reduce`, from operations whose every derivative is right."""
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=True)
    return _reduced(reductions, inputs, windows, covered_by(inputs[0], windows), interpreter)


def reduce(
    outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Numbers
) -> None:
    interpreter, count = Interpreter(inputs[0].device, numbers, differentiable=False), len(inputs)
    for chunk, covered in with_covered([*inputs, *outputs], windows, _REDUCE_CHUNK):
        _copy_all(chunk[count:], _reduced(reductions, chunk[:count], windows, covered, interpreter))


def by_autograd(function: Callable[[Tensors], Tensors], grads: Tensors, inputs: Tensors) -> Tensors:
    """The gradient of `function` by each float input, from the cotangent of each float output."""
    with recording_gradients():
        inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
        floats = [each for each in function(inputs) if each.is_floating_point()]
        pairs = [(each, grad.to(each.dtype)) for each, grad in zip(floats, grads, strict=True) if each.requires_grad]
        wanted = [each for each in inputs if each.requires_grad]
        if not pairs:
            return [torch.zeros_like(each) for each in wanted]
        outputs, cotangents = zip(*pairs, strict=True)
        return torch.autograd.grad(outputs, wanted, cotangents, allow_unused=True, materialize_grads=True)


def reduce_gradient(
    outputs: Tensors, forms: Sequence[Backward], grads: Tensors, inputs: Tensors, windows: Windows, numbers: Numbers
) -> None:
    form: Any = forms[0]
    grads, windows = queries.without_a_stride(grads, inputs[0], windows)
    interpreter = Interpreter(inputs[0].device, numbers, differentiable=isinstance(form, Derived))
    for chunk, covered in with_covered([*inputs, *grads, *outputs], windows, _REDUCE_CHUNK):
        series, cotangents = chunk[: len(inputs)], chunk[len(inputs) : -len(outputs)]

        def function(series: Tensors, covered: Covered = covered) -> Tensors:
            return _reduced([form.reduction], series, windows, covered, interpreter)

        if isinstance(form, Derived):
            results = by_autograd(function, cotangents, series)
        else:
            results = gradients_of(queries.suited_gradient(form, windows), interpreter, cotangents, series, covered)
        _copy_all(chunk[-len(outputs) :], results)


recurrence_config = ewm.in_the_widest_float


def _affine(a: Tensor, b: Tensor) -> Tensor:
    y = b.to(widest(b.device), copy=True)
    scans.affine_in_place(a.to(y.dtype).expand(*a.shape[:-1], y.shape[-1]), y)
    return y.to(b.dtype)


def _with_recurrences(tensors: Tensors, decay: Decay) -> Iterator[tuple[Tensors, Recurrences]]:
    cuts = [] if decay.segments is None else [cuts_of(unexpanded(decay.segments))]
    for chunk in in_chunks([*tensors, *cuts]):
        runner = Recurrences(chunk[0].device, ewm.numbers_of(decay), False, _affine, chunk[-1] if cuts else None)
        yield chunk[: len(tensors)], runner


def recurrence(outputs: Tensors, config: EwmConfig, series: Tensors, alpha: Tensor | None, decay: Decay) -> None:
    for chunk, runner in _with_recurrences([*outputs, *([] if alpha is None else [alpha]), *series], decay):
        _copy_all(chunk[: len(outputs)], runner.outputs(ewm.of_values(config), chunk[len(outputs) :]))


def recurrence_gradient(
    outputs: Tensors,
    form: Callable[[EwmConfig], RecurrenceGradient],
    config: EwmConfig,
    groups: tuple[Tensors, Tensors, Tensors],
    decay: Decay,
) -> None:
    grads, shared, series = groups
    for chunk, runner in _with_recurrences([*outputs, *shared, *series, *grads], decay):
        remaining = iter(chunk)
        targets, *parts = ([next(remaining) for _ in group] for group in (outputs, shared, series, grads))
        _copy_all(targets, runner.gradients(form(config), *parts))


def _for_selection(tensors: Tensors, windows: Windows) -> Iterator[tuple[Tensors, Covered]]:
    return with_covered(tensors, windows, _SELECT_CHUNK * torch.get_num_threads())


def scan(
    step: Program,
    outputs: Tensors,
    inputs: Tensors,
    ends: Tensors,
    starts: Tensors,
    numbers: Numbers,
    reverse: bool = False,
) -> None:
    run, carried = Interpreter(inputs[0].device, numbers, False), sequential.columns(starts)
    for position, values in sequential.positions(inputs, reverse):
        results = run(step, values, carried)
        carried = results[len(outputs) :]
        for output, result in zip(outputs, results, strict=False):
            output.narrow(-1, position, 1).copy_(result)
    for end, value in zip(sequential.columns(ends), carried, strict=True):
        end.copy_(value)


def quantiles(output: Tensor, form: Quantiles, x: Tensor, windows: Windows, numbers: Numbers) -> None:
    for (series, *chunks), covered in _for_selection([x, *output.unbind(-1)], windows):
        _copy_all(chunks, select.quantiles(form, series, covered, numbers, windows.parameters, False))


def quantile_gradient(
    output: Tensor, form: Quantiles, grad: Tensor, x: Tensor, windows: Windows, numbers: Numbers
) -> None:
    for (chunk, series, *grads), covered in _for_selection([output, x, *grad.unbind(-1)], windows):
        chunk.copy_(select.quantile_gradient(form, grads, series, covered, numbers, windows.parameters))


def ranks(output: Tensor, form: Ranks, x: Tensor, windows: Windows, numbers: Numbers) -> None:
    for (series, chunk), covered in _for_selection([x, output], windows):
        chunk.copy_(select.ranks(form, series, covered, numbers))


def direct(
    output: Tensor, formula: Formula, x: Tensor, weights: Tensors, windows: Windows, sides: Tensors = ()
) -> None:
    for (series, chunk, *rest), covered in with_covered([x, output, *sides, *weights], windows):
        operands = Operands([series], rest[: len(sides)], rest[len(sides) :])
        for outputs, (value,) in in_pieces(formula, operands, covered, windows, widest(x.device)):
            chunk[..., outputs] = value


def direct_gradient(
    outputs: Tensors, statistic: Differentiable, grad: Tensor, x: Tensor, weights: Tensors, windows: Windows
) -> None:
    real, count = widest(x.device), len(weights)
    by_weights = [x.new_zeros((*x.shape[:-1], each.shape[-1]), dtype=real) for each in outputs[1:]]
    for (chunk, series, grad_chunk, *rest), covered in with_covered(
        [outputs[0], x, grad, *weights, *by_weights], windows
    ):
        total = torch.zeros_like(chunk, dtype=real)
        operands = Operands([series], [grad_chunk], rest[:count], rest[count:], [total])
        list(in_pieces(statistic.scattered, operands, covered, windows, real))
        chunk.copy_(total)
    _copy_all(outputs[1:], [total.sum_to_size(each.shape) for each, total in zip(outputs[1:], by_weights, strict=True)])


def sorted_windows(output: Tensor, name: str, inputs: Tensors, windows: Windows) -> None:
    config, scalars = robust.config_for(inputs[0], windows), robust.scalars_for(inputs[0], windows)
    for (*chunk, target), covered in with_covered([*inputs, output], windows):
        for held in in_turn(chunk[0], covered, windows.skip):
            series = [held.of(each).to(config.real) for each in chunk]
            target[..., held.outputs] = robust.value_of(name, config, series, held.sizes, held.with_least(scalars))[0]


def sorted_windows_gradient(output: Tensor, name: str, grad: Tensor, x: Tensor, windows: Windows) -> None:
    config, scalars = robust.config_for(x, windows), robust.scalars_for(x, windows)
    for (target, grads, chunk), covered in with_covered([output, grad, x], windows):
        total = torch.zeros_like(target, dtype=config.real)
        for held in in_turn(target, covered):
            values, cotangent, numbers = (
                held.of(chunk).to(config.real),
                grads[..., held.outputs],
                held.with_least(scalars),
            )
            held.add_to(total, robust.gradient_of(name, config, values, held.sizes, cotangent, numbers))
        target.copy_(total)
