"""Registering an op of any number of inputs and outputs, together with the op of its gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ops.registration import Call, Op, define, given, unused, vjp

Tensors = Sequence[Tensor]
Optionals = Sequence[Tensor | None]


def or_zeros(grads: Optionals, like: Tensor) -> list[Tensor]:
    return [like.new_zeros(()).expand(like.shape) if each is None else each for each in grads]


def or_scratch(gradients: Optionals, inputs: Tensors) -> list[Tensor]:
    """For an engine that writes the gradient by every float input, wanted or not."""
    pairs = [pair for pair in zip(gradients, inputs, strict=True) if pair[1].is_floating_point()]
    return [torch.empty_like(inputs[0], dtype=x.dtype) if each is None else each for each, x in pairs]


def _spaced(tensors: Tensors, flags: Sequence[bool]) -> list[Tensor | None]:
    remaining = iter(tensors)
    return [next(remaining) if flag else None for flag in flags]


def define_of_lists(
    name: str,
    options: str,
    *,
    record: type,
    allocate: Op,
    write: Op,
    composite: Op,
    write_gradient: Op,
    axes: int = 1,
    define: Op = define,
) -> Op:
    """As `define`, for `name(Tensor[] inputs, options) -> Tensor[]`. The inputs have one shape.

    write_gradient(gradients, grads, inputs, *options): it gets None for each gradient that nobody wants, and for each
        output that has no cotangent.
    define: what registers each of the two.
    """

    def unpacked(tensors: Tensors, *arguments: Any) -> tuple[Tensors, Optionals, Sequence[bool], tuple[Any, ...]]:
        *own, wanted, has_grad, packed = arguments
        return tensors[: len(wanted)], _spaced(tensors[len(wanted) :], has_grad), wanted, (*own, packed)

    def allocate_gradients(*arguments: Any) -> Tensors:
        inputs, _, wanted, _ = unpacked(*arguments)
        pairs = zip(inputs, wanted, strict=True)
        return [torch.empty_like(inputs[0], dtype=each.dtype) if flag else unused(each) for each, flag in pairs]

    def write_gradients(outputs: Tensors, *arguments: Any) -> None:
        inputs, grads, wanted, rest = unpacked(*arguments)
        write_gradient(
            [each if flag else None for each, flag in zip(outputs, wanted, strict=True)], grads, inputs, *rest
        )

    def composite_gradients(*arguments: Any) -> Tensors:
        inputs, grads, wanted, rest = unpacked(*arguments)
        results = vjp(lambda *series: composite(series, *rest), grads, inputs)
        return [result if flag else unused(x) for result, x, flag in zip(results, inputs, wanted, strict=True)]  # type: ignore[misc]

    def backward(grads: Optionals, call: Call) -> list[Tensors]:
        inputs, *own, packed = call.arguments
        flags = list(call.needs_grad[: len(inputs)]), [each is not None for each in grads]
        return [gradient_op([*inputs, *given(*grads)], *own, *flags, packed)]

    gradient_op: Op = define(
        f"{name}_backward(Tensor[] tensors, {options}, bool[] wanted, bool[] has_grad) -> Tensor[]",
        record=record,
        allocate=allocate_gradients,
        write=write_gradients,
        composite=composite_gradients,
        axes=axes,
    )
    text = f"{name}(Tensor[] inputs, {options}) -> Tensor[]"
    return define(  # type: ignore[no-any-return]
        text, record=record, allocate=allocate, write=write, composite=composite, backward=backward, axes=axes
    )
