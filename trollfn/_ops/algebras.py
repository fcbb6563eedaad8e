"""Defines the op of one algebra, such as `reduce`, together with the op of its gradient.

Every such op is `op(inputs, names, options) -> outputs`. `names` say which statistics it works out.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._eager.basics import given
from trollfn._ir.options import Windows
from trollfn._ops.registration import Arguments, define
from trollfn._ops.schemas import RecordSchema
from trollfn._ops.transforms import vjp

Tensors = Sequence[Tensor]
Optionals = Sequence[Tensor | None]
Names = Sequence[str]


class Implementation(NamedTuple):
    """What an op does for some of its statistics. The arguments of each function end in `inputs, names, options`.

    allocate(...): the outputs, not yet written.
    write(outputs, ...): fills them in.
    composite(...): the same outputs from tensor operations, whose every derivative is right.
    write_gradient(gradients, grads, ...): fills in the gradient by each input. It gets None for a gradient that nobody
        wants, and for an output that has no cotangent.
    """

    allocate: Callable[..., Tensors]
    write: Callable[..., None]
    composite: Callable[..., Tensors]
    write_gradient: Callable[..., None]


def new_output(x: Tensor, windows: Windows, dtype: torch.dtype | None = None) -> Tensor:
    """With an entry for each position of `x`, or for each query."""
    if windows.own is None:
        return torch.empty_like(x, dtype=dtype)
    return x.new_empty((*x.shape[:-1], windows.own.shape[-1]), dtype=dtype)


def or_zeros(grads: Optionals) -> list[Tensor]:
    like = given(*grads)[0]
    return [like.new_zeros(()).expand(like.shape) if each is None else each for each in grads]


def or_scratch(gradients: Optionals, inputs: Tensors) -> list[Tensor]:
    """For a kernel that writes the gradient by every float input, wanted or not."""
    pairs = [pair for pair in zip(gradients, inputs, strict=True) if pair[1].is_floating_point()]
    like = given(*[each for each, _ in pairs], *inputs)[0]
    return [torch.empty_like(like, dtype=x.dtype) if each is None else each for each, x in pairs]


def write_zeros(gradients: Optionals, *unused: Any) -> None:
    """The `write_gradient` of a count or a rank."""
    for each in given(*gradients):
        each.zero_()


def write_sum(gradients: Optionals, writers: Iterable[Callable[[Optionals], None]]) -> None:
    """Adds up the gradients that each of the `writers` writes."""
    writers = iter(writers)
    next(writers, write_zeros)(gradients)
    for write in writers:
        terms = [None if each is None else torch.empty_like(each) for each in gradients]
        write(terms)
        for gradient, term in zip(given(*gradients), given(*terms), strict=True):
            gradient += term


def _spaced(tensors: Tensors, flags: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(tensors)
    return [next(remaining) if flag else None for flag in flags]


def define_algebra(
    name: str, record: type, choose: Callable[[Tensors, Names, Any], Implementation]
) -> Callable[..., Tensors]:
    """`choose(inputs, names, options)` says which implementation serves a call."""

    def allocate_gradients(tensors: Tensors, names: Names, options: Any, wanted: Sequence[bool], _: Any) -> Tensors:
        return [torch.empty_like(each) for each, flag in zip(tensors, wanted, strict=False) if flag]

    def write_gradients(
        outputs: Tensors, tensors: Tensors, names: Names, options: Any, wanted: Sequence[bool], has_grad: Sequence[bool]
    ) -> None:
        call, grads = (tensors[: len(wanted)], names, options), _spaced(tensors[len(wanted) :], has_grad)
        choose(*call).write_gradient(_spaced(outputs, wanted), grads, *call)

    def composite_gradients(
        tensors: Tensors, names: Names, options: Any, wanted: Sequence[bool], has_grad: Sequence[bool]
    ) -> Tensors:
        inputs, grads = tensors[: len(wanted)], _spaced(tensors[len(wanted) :], has_grad)
        results = vjp(lambda each: choose(each, names, options).composite(each, names, options), grads, inputs)
        return given(*[result for result, flag in zip(results, wanted, strict=True) if flag])

    # Its tensors are the inputs, and then the cotangents that there are. It gives only the gradients that are wanted.
    gradient_op = define(
        RecordSchema(f"{name}_backward", record, ", bool[] wanted, bool[] has_grad"),
        allocate=allocate_gradients,
        write=write_gradients,
        composite=composite_gradients,
    )

    def backward(grads: Optionals, arguments: Arguments, needs_grad: Sequence[bool]) -> Optionals:
        inputs, names, options = arguments
        wanted, has_grad = list(needs_grad[: len(inputs)]), [each is not None for each in grads]
        return _spaced(gradient_op([*inputs, *given(*grads)], names, options, wanted, has_grad), wanted)

    return define(
        RecordSchema(name, record),
        allocate=lambda *call: choose(*call).allocate(*call),
        write=lambda outputs, *call: choose(*call).write(outputs, *call),
        composite=lambda *call: choose(*call).composite(*call),
        backward=backward,
    )
