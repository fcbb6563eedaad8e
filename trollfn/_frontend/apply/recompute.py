"""A gradient that is added up one chunk at a time, so that only one chunk's intermediate tensors exist at once.

The whole computation is one node of autograd's graph. A node for each chunk, as `torch.utils.checkpoint` would make,
leaves small objects between the chunks' large ones, and the C library's heap then grows with every chunk.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import get_interpreter_stack
from torch.autograd import forward_ad

Part = slice | None  # of a tensor's last dimension. None is the whole tensor.


class Term(NamedTuple):
    """A pure function that takes a part of each of some tensors, and gives what to add to a part of each total."""

    function: Callable[..., Sequence[Tensor]]
    reads: Sequence[Part]
    writes: Sequence[Part]


def part_of(tensor: Tensor, part: Part) -> Tensor:
    """Always a view. A tensor that an ended `torch.func` transform has saved is usable only through one."""
    return tensor.view_as(tensor) if part is None else tensor.narrow(-1, part.start, part.stop - part.start)


def _pulled_back(function: Callable[..., Any], inputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
    """Only `torch.func.vjp` works under a transform. Elsewhere it would not do, since it refuses saved-tensor hooks."""
    if get_interpreter_stack() or forward_ad._current_level >= 0:
        return torch.func.vjp(function, *inputs)[1](tuple(cotangents))
    is_nested = torch.is_grad_enabled()  # The gradient is then being differentiated in its turn.
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [each if is_nested and each.requires_grad else each.detach().requires_grad_() for each in inputs]
        pairs = [pair for pair in zip(function(*inputs), cotangents, strict=True) if pair[0].requires_grad]
        outputs, grads = [output for output, _ in pairs], [grad for _, grad in pairs]
        return torch.autograd.grad(outputs, inputs, grads, create_graph=is_nested, materialize_grads=True)


def _transposed(term: Term, places: Sequence[int]) -> Term:
    """From the term's tensors, and then the cotangents of its totals, to the gradient by the tensors at `places`."""

    def gradients(*arguments: Tensor) -> Any:
        tensors, cotangents = arguments[: len(term.reads)], arguments[len(term.reads) :]

        def of_chosen(*chosen: Tensor) -> tuple[Tensor, ...]:
            replaced = dict(zip(places, chosen, strict=True))
            return tuple(term.function(*(replaced.get(place, each) for place, each in enumerate(tensors))))

        return _pulled_back(of_chosen, [tensors[place] for place in places], cotangents)

    return Term(gradients, [*term.reads, *term.writes], [term.reads[place] for place in places])


def _totals(terms: Sequence[Term], shapes: Sequence[torch.Size], *tensors: Tensor) -> tuple[Tensor, ...]:
    totals: list[Tensor] = []
    for function, reads, writes in terms:
        addends = function(*map(part_of, tensors, reads))
        # Under vmap, zeros that are made from an addend have its batch dimension.
        totals = totals or [each.new_zeros(shape) for each, shape in zip(addends, shapes, strict=True)]
        for total, part, addend in zip(totals, writes, addends, strict=True):
            part_of(total, part).add_(addend)
    return tuple(totals)


def _gradients(
    terms: Sequence[Term], tensors: Sequence[Tensor], needs_grad: Sequence[bool], cotangents: Sequence[Tensor]
) -> list[Tensor | None]:
    """They are a sum of terms too, so a derivative of any order takes as little memory."""
    places = [place for place, is_needed in enumerate(needs_grad) if is_needed]
    if not places:
        return [None] * len(tensors)
    transposed = [_transposed(term, places) for term in terms]
    work = functools.partial(_totals, transposed, [tensors[place].shape for place in places])
    if forward_ad._current_level >= 0:  # `_Totals` has no rule for forward mode, but plain operations have theirs.
        totals = work(*tensors, *cotangents)
    else:
        totals = _Totals.apply(work, functools.partial(_gradients, transposed), *tensors, *cotangents)  # type: ignore[no-untyped-call]
    found = dict(zip(places, totals, strict=True))
    return [found.get(place) for place in range(len(tensors))]


class _Totals(torch.autograd.Function):
    """`work(*tensors)`, whose backward pass is `gradients`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(work: Callable[..., Any], gradients: Callable[..., Any], *tensors: Tensor) -> Any:
        return work(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.gradients = inputs[1]
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients(ctx.saved_tensors, ctx.needs_input_grad[2:], cotangents)


class _KnownTotals(torch.autograd.Function):
    """The same for totals that are known already. The first `count` tensors are those, and it gives copies of them."""

    generate_vmap_rule = True

    @staticmethod
    def forward(count: int, gradients: Callable[..., Any], *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(each.clone() for each in tensors[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.gradients = inputs[1]
        ctx.save_for_backward(*inputs[2 + len(output) :])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        needs_grad = ctx.needs_input_grad[2 + len(cotangents) :]
        return None, None, *cotangents, *ctx.gradients(ctx.saved_tensors, needs_grad, cotangents)


def with_gradient_of(terms: Sequence[Term], tensors: Sequence[Tensor], totals: Sequence[Tensor]) -> Any:
    """`totals`, to which the terms were added with no gradient, now with that gradient besides any that they had."""
    return _KnownTotals.apply(len(totals), functools.partial(_gradients, terms), *totals, *tensors)  # type: ignore[no-untyped-call]
