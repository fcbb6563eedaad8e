"""Putting a backward rule on autograd's tape."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Rule = Callable[..., Sequence[Any]]  # From the cotangents, a call's tensors and their `needs_grad`, to the gradients.


def as_tuple(outputs: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def save(ctx: Any, rule: Rule, tensors: Sequence[Tensor | None]) -> None:
    ctx.set_materialize_grads(False)
    ctx.rule = rule
    ctx.save_for_backward(*tensors)  # No output, so that those may be changed in place.


def saved_gradients(ctx: Any, grads: Sequence[Tensor | None], first: int) -> tuple[Tensor | None, ...]:
    """By each argument of the `autograd.Function`, whose tensors start at `first`."""
    tensors, needs_grad = ctx.saved_tensors, ctx.needs_input_grad
    wanted: list[Tensor | None] = [None] * len(needs_grad)
    if any(each is not None for each in grads):
        for at, result in enumerate(ctx.rule(grads, tensors, needs_grad[first : first + len(tensors)]), first):
            wanted[at] = result if needs_grad[at] else None
    return tuple(wanted)


class Taped(torch.autograd.Function):
    """torch.func cannot take this older form, which binds no signature."""

    @staticmethod
    def forward(ctx: Any, work: Callable[[], Any], rule: Rule, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        save(ctx, rule, tensors)
        return as_tuple(work())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return saved_gradients(ctx, grads, 2)


# (work, rule, *tensors): the outputs of `work()`, which reverse mode takes back by `rule`
on_tape: Callable[..., Any] = Taped.apply
