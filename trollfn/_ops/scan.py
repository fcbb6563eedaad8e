"""The op `scan`: a user's step, run along time. Its one name is the step's stored text.

The first input has the full shape. The others broadcast against it, and so do the `starts`, which have length 1. The op
gives the step's outputs, and then the last carry.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._backends.interface import backend_for_tensor
from trollfn._eager.basics import given as not_none
from trollfn._eager.basics import widest
from trollfn._eager.interpreter import Interpreter
from trollfn._eager.sequential import looped
from trollfn._ir import duals, serialize
from trollfn._ir.custom.undefined import with_undefined_marked
from trollfn._ir.options import Scanning
from trollfn._ir.program import Program
from trollfn._ir.scans import ScanGradient, gradient_of
from trollfn._ir.serialize import StoredStep
from trollfn._ir.simplify import simplified
from trollfn._ops import transforms
from trollfn._ops.registration import Arguments, define
from trollfn._ops.schemas import RecordSchema
from trollfn._ops.transforms import Optionals

Tensors = Sequence[Tensor]
Names = Sequence[str]

# The backward pass keeps the carry of as many positions as fit in the memory of this many series, or in a small floor.
RECORDED_SERIES, RECORDED_BYTES = 2, 2**23
_ALIGNMENT = 32  # positions. A stretch that starts at a multiple is as well aligned as its series.


@functools.lru_cache(maxsize=1024)
def step_of(text: str) -> StoredStep:
    stored = serialize.read_step(text)
    return stored._replace(program=simplified(with_undefined_marked(stored)))


def _checked_step(inputs: Tensors, names: Names, options: Scanning, starts: Tensors) -> StoredStep:
    """An exported program reaches the op without the front end's checks, and a kernel trusts what it is given."""
    step = step_of(names[0])
    numbers = step.program.count_of_numbers
    if len(inputs) != len(step.inputs) or len(starts) != len(step.carried) or len(options.parameters) < numbers:
        raise ValueError("trollfn: a scan's step takes other arguments than it is given")
    return step


def _carry_like(x: Tensor, dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    return [x.new_empty((*x.shape[:-1], 1), dtype=dtype) for dtype in dtypes]


def _allocate(inputs: Tensors, names: Names, options: Scanning, starts: Tensors) -> list[Tensor]:
    step = _checked_step(inputs, names, options, starts)
    dtypes = step.program.dtypes[: len(step.program.results) - len(starts)]
    outputs = [torch.empty_like(inputs[0], dtype=options.dtype if each.is_floating_point else each) for each in dtypes]
    return [*outputs, *_carry_like(inputs[0], step.carried)]


def _run(step: Program, results: Tensors, inputs: Tensors, starts: Tensors, options: Scanning) -> None:
    """Fills in `results`, which are the outputs and then the last carry."""
    x, count = inputs[0], len(results) - len(starts)
    starts = [start.to(end.dtype).expand(end.shape) for start, end in zip(starts, results[count:], strict=True)]
    if x.shape[-1]:
        inputs, backend = [each.expand(x.shape) for each in inputs], backend_for_tensor(x)
        backend.scan(step, results[:count], inputs, results[count:], starts, options.parameters, options.reverse)
    else:
        for end, start in zip(results[count:], starts, strict=True):
            end.copy_(start)


def _write(results: Tensors, inputs: Tensors, names: Names, options: Scanning, starts: Tensors) -> None:
    _run(step_of(names[0]).program, results, inputs, starts, options)


def _composite(inputs: Tensors, names: Names, options: Scanning, starts: Tensors) -> list[Tensor]:
    step, run = _checked_step(inputs, names, options, starts), Interpreter(inputs[0].device, options.parameters, True)
    results = looped(functools.partial(run, step.program), inputs, starts, options.reverse)
    count = len(results) - len(starts)
    outputs = [each.to(options.dtype) if each.is_floating_point() else each for each in results[:count]]
    return [*outputs, *[each.to(dtype) for each, dtype in zip(results[count:], step.carried, strict=True)]]


def _floats(tensors: Tensors) -> list[int]:
    return [at for at, each in enumerate(tensors) if each.is_floating_point()]


def _backward(grads: Sequence[Tensor | None], arguments: Arguments, wanted: Sequence[bool]) -> list[Tensor | None]:
    inputs, names, options, starts = arguments
    given = [at for at, each in enumerate(grads) if each is not None]
    learned = [at for at in _floats(inputs) if wanted[at]]
    found = _gradient_op(inputs, names, options, starts, [grads[at] for at in given], given, learned)
    places = [*learned, *[len(inputs) + at for at in _floats(starts)]]
    by_place = dict(zip(places, found, strict=True))
    return [by_place.get(at) for at in range(len(inputs) + len(starts))]


@functools.lru_cache(maxsize=1024)
def _dual_text(text: str, moving: duals.Flags, with_values: bool) -> str:
    return serialize.write_step(duals.of_step(serialize.read_step(text), moving, with_values))


def _dual_call(
    arguments: Arguments, by_inputs: Optionals, by_starts: Optionals, with_values: bool = False
) -> tuple[Tensors, Names, Scanning, Tensors]:
    """The arguments of the scan of the dual step, which `duals.of_step` describes. It is a scan like any other."""
    inputs, names, options, starts = arguments
    text = _dual_text(names[0], tuple([each is not None for each in by_inputs]), with_values)
    firsts = [torch.zeros_like(starts[at]) if by_starts[at] is None else by_starts[at] for at in _floats(starts)]
    return [*inputs, *not_none(*by_inputs)], [text], options, [*starts, *not_none(*firsts)]


def _float_results(names: Names) -> list[int]:
    return [at for at, dtype in enumerate(step_of(names[0]).program.dtypes) if dtype.is_floating_point]


def _forward(tangents: Optionals, arguments: Arguments) -> Optionals:
    (inputs, names, _, starts), places = arguments, _float_results(arguments[1])
    if not places:
        return ()
    results = scan_op(*_dual_call(arguments, tangents[: len(inputs)], tangents[len(inputs) :]))
    count = len(places) - len(_floats(starts))
    by_place = dict(zip(places, [*results[:count], *results[count + len(starts) :]], strict=True))
    return [by_place.get(at) for at in range(len(step_of(names[0]).program.results))]


# The backward op gets the cotangents of the results `given`. It gives the gradients by the inputs `learned`, and then
# by the float starts. Each has the whole batch shape, which autograd sums to its tensor's.


def _allocate_gradient(
    inputs: Tensors,
    names: Names,
    options: Scanning,
    starts: Tensors,
    grads: Tensors,
    given: Sequence[int],
    learned: Sequence[int],
) -> list[Tensor]:
    x, carried = inputs[0], step_of(names[0]).carried
    by_inputs = [
        _carry_like(x, [widest(x.device)])[0] if each.shape[-1] == 1 else torch.empty_like(x, dtype=each.dtype)
        for each in (inputs[at] for at in learned)
    ]
    return [*by_inputs, *_carry_like(x, [carried[at] for at in _floats(starts)])]


def _composite_gradient(
    inputs: Tensors,
    names: Names,
    options: Scanning,
    starts: Tensors,
    grads: Tensors,
    given: Sequence[int],
    learned: Sequence[int],
) -> list[Tensor]:
    count, by_place = len(inputs), dict(zip(given, grads, strict=True))
    tensors = [each.expand(*inputs[0].shape[:-1], -1) for each in (*inputs, *starts)]
    cotangents = [by_place.get(at) for at in range(len(step_of(names[0]).program.results))]
    found = transforms.vjp(lambda each: _composite(each[:count], names, options, each[count:]), cotangents, tensors)
    places = [*learned, *[count + at for at in _floats(starts)]]
    likes = _allocate_gradient(inputs, names, options, starts, grads, given, learned)
    return [found[at].to(like.dtype) for at, like in zip(places, likes, strict=True)]  # type: ignore[union-attr]


class _Stretch(NamedTuple):
    """Some consecutive positions of a scan's inputs, of its outputs' cotangents, and of the gradients to be written."""

    inputs: Tensors
    cotangents: Tensors
    gradients: Tensors

    def halves(self, reverse: bool) -> list["_Stretch"]:
        """In the order in which the scan meets them."""
        length = self.inputs[0].shape[-1]
        middle = length // 2 // _ALIGNMENT * _ALIGNMENT or length // 2
        parts = slice(middle), slice(middle, None)
        halves = [_Stretch(*[[each[..., part] for each in group] for group in self]) for part in parts]
        return halves[::-1] if reverse else halves


def _time_first(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns scratch of x's shape in which neighbouring series are adjacent, so that no kernel has to transpose it."""
    return x.new_empty((x.shape[-1], *x.shape[:-1]), dtype=dtype).movedim(0, -1)


def _pulled_back(
    steps: ScanGradient, stretch: _Stretch, starts: Tensors, after: Tensors, options: Scanning, most: int
) -> Tensors:
    """Writes the stretch's gradients. Takes what the backward step carries `after` it, and gives that before it.

    The backward step needs the carry at every position. If that is more than `most` positions, the later half goes
    first, from a carry that is computed for it. This is checkpointing by bisection, as Griewank describes it.
    """
    x, dtypes = stretch.inputs[0], steps.advance.dtypes
    if x.shape[-1] > most:
        (early, late), middle = stretch.halves(options.reverse), _carry_like(x, dtypes)
        _run(steps.advance, middle, early.inputs, starts, options)
        after = _pulled_back(steps, late, middle, after, options, most)
        del middle
        return _pulled_back(steps, early, starts, after, options, most)
    recorded = {at: _time_first(x, dtypes[at]) for at in steps.recorded}
    if recorded:
        _run(steps.record, [*recorded.values(), *_carry_like(x, dtypes)], stretch.inputs, starts, options)
    inputs = [*stretch.inputs, *[recorded.get(at, x) for at in range(len(starts))], *stretch.cotangents]
    before = _carry_like(x, steps.backward.dtypes[len(stretch.gradients) :])
    _run(steps.backward, [*stretch.gradients, *before], inputs, after, options._replace(reverse=not options.reverse))
    return before


def _write_gradient(
    outputs: Tensors,
    inputs: Tensors,
    names: Names,
    options: Scanning,
    starts: Tensors,
    grads: Tensors,
    given: Sequence[int],
    learned: Sequence[int],
) -> None:
    x, step = inputs[0], step_of(names[0])
    count, by_place = len(step.program.results) - len(starts), dict(zip(given, grads, strict=True))
    by_inputs = dict(zip(learned, outputs, strict=False))
    varying, constant = (tuple(at for at in learned if (inputs[at].shape[-1] == 1) == each) for each in (False, True))
    steps = gradient_of(step, tuple(at for at in given if at < count), varying, constant, widest(x.device))
    carried = [*outputs[len(learned) :], *[by_inputs[at] for at in constant]]
    after = [by_place.get(count + at) for at in _floats(starts)] + [None] * len(constant)
    zeros = {dtype: x.new_zeros((), dtype=dtype) for dtype in {each.dtype for each in carried}}
    firsts = [zeros[like.dtype] if each is None else each for each, like in zip(after, carried, strict=True)]
    room = max(RECORDED_SERIES * x.numel() * max(options.dtype.itemsize, 4), RECORDED_BYTES)
    each_position = x.shape[:-1].numel() * sum(step.carried[at].itemsize for at in steps.recorded)
    most = max(room // each_position, 1) if each_position else x.shape[-1]
    cotangents = [by_place[at] for at in given if at < count]
    whole = _Stretch([each.expand(x.shape) for each in inputs], cotangents, [by_inputs[at] for at in varying])
    for output, total in zip(carried, _pulled_back(steps, whole, starts, firsts, options, most), strict=True):
        output.copy_(total)


def _forward_of_gradient(tangents: Optionals, arguments: Arguments) -> Optionals:
    """The tangent of the gradient is a gradient of the dual step."""
    inputs, names, _, starts, grads, given, learned = arguments
    edge, places, floats = len(inputs) + len(starts), _float_results(names), len(_floats(starts))
    call = _dual_call(arguments[:4], tangents[: len(inputs)], tangents[len(inputs) : edge], with_values=True)
    count, outputs = len(places) - floats, len(step_of(names[0]).program.results) - len(starts)
    cotangents: dict[int, Tensor | None] = {}
    for at, grad, change in zip(given, grads, tangents[edge:], strict=True):
        index = places.index(at)
        # The dual's results are the outputs' tangents, the outputs, the carry, and the carry's tangents.
        value, tangent = (
            (count + index, index) if at < outputs else (2 * count + at - outputs, count + len(starts) + index)
        )
        cotangents |= {tangent: grad, value: change}
    wanted = sorted(at for at, each in cotangents.items() if each is not None)
    found: Tensors = _gradient_op(*call, [cotangents[at] for at in wanted], wanted, learned)
    return found[: len(learned) + floats]


def _backward_of_gradient(cotangents: Optionals, arguments: Arguments, wanted: Sequence[bool]) -> Optionals:
    """A Hessian is symmetric, so the gradients' cotangents serve as tangents of the inputs and starts."""
    inputs, _, _, starts, grads, given, learned = arguments
    edge, carried = len(inputs) + len(starts), [len(inputs) + at for at in _floats(starts)]
    by_place = dict(zip([*learned, *carried], cotangents, strict=True))
    tangents, learned = [by_place.get(at) for at in range(edge)], [at for at in _floats(inputs) if wanted[at]]
    found = _forward_of_gradient([*tangents, *[None] * len(grads)], [*arguments[:-1], learned])
    by_place = dict(zip([*learned, *carried], found, strict=True))
    by_grads = _forward(tangents, arguments[:4]) if any(wanted[edge:]) else ()
    return [*[by_place.get(at) for at in range(edge)], *[by_grads[at] for at in given if by_grads]]


scan_op = define(
    RecordSchema("scan", Scanning, ", Tensor[] starts"),
    allocate=_allocate,
    write=_write,
    composite=_composite,
    backward=_backward,
    forward=_forward,
    takes_no_steps=True,
)
_gradient_op = define(
    RecordSchema("scan_backward", Scanning, ", Tensor[] starts, Tensor[] grads, int[] given, int[] learned"),
    allocate=_allocate_gradient,
    write=_write_gradient,
    composite=_composite_gradient,
    backward=_backward_of_gradient,
    forward=_forward_of_gradient,
    takes_no_steps=True,
)
