"""How an op meets autograd, `vmap` and `torch.func.grad`.

`torch.library.custom_op` is not enough: under it `torch.func.grad` raises and `torch.func.jvp` returns zeros. An
`autograd.Function` with a `vmap` rule is right, but builds a class on every call, which takes ten times as long as a
small kernel. So these functions take one transform off the tensors, call the op again, and put the transform back.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function

Tensors = Sequence[Tensor]
Work = Callable[[Tensors], Tensors]  # from an op's tensors to its outputs
# From the cotangents, the op's tensors and which of those need a gradient, to the gradients by the first few.
Rule = Callable[[Sequence[Tensor | None], Tensors, Sequence[bool]], Sequence[Tensor | None]]


class Recorded(torch.autograd.Function):
    """`Recorded.apply(work, rule, *tensors)` gives `work(tensors)`, and autograd takes that back by `rule`."""

    @staticmethod
    def forward(ctx: Any, work: Work, rule: Rule, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.rule = rule
        ctx.save_for_backward(*tensors)  # No output is saved, so those may be changed in place.
        return tuple(work(tensors))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        found = ctx.rule(grads, tensors, wanted) if any(each is not None for each in grads) else ()
        gradients = [each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=False)]
        return None, None, *gradients, *[None] * (len(wanted) - len(gradients))


def with_autograd(work: Work, rule: Rule | None, tensors: Tensors) -> Tensors:
    return Recorded.apply(work, rule, *tensors)  # type: ignore[no-untyped-call, no-any-return]


def _under_vmap(interpreter: Any, work: Work, tensors: Tensors) -> Tensors:
    """vmap's dimension becomes one more batch dimension of every tensor."""
    level, size = interpreter.level(), interpreter.batch_size()
    pairs = [functorch._unwrap_batched(each, level) for each in tensors]
    with interpreter.lower():
        if all(dim is None for _, dim in pairs):
            return work(tensors)
        outputs = work(
            [x.expand(size, *x.shape) if dim is None else x.movedim(dim, 0) if dim else x for x, dim in pairs]
        )
    return [functorch._add_batch_dim(each, 0, level) for each in outputs]


def _under_grad(interpreter: Any, work: Work, rule: Rule | None, tensors: Tensors) -> Tensors:
    level = interpreter.level()

    def below(tensors: Tensors) -> Tensors:
        inner = [functorch._unwrap_for_grad(each, level) for each in tensors]
        with interpreter.lower():
            outputs = work(inner)
        return [functorch._wrap_for_grad(each, level) for each in outputs]

    def recording(tensors: Tensors) -> Tensors:
        with torch.enable_grad():  # `forward` runs with autograd off, but an outer `grad` has to record the op too.
            return below(tensors)

    tensors = [interpreter._cptr.lift(each) for each in tensors]
    if rule is None or not torch.is_grad_enabled():
        return below(tensors)
    with enable_single_level_autograd_function():
        return super(torch.autograd.Function, Recorded).apply(recording, rule, *tensors)  # type: ignore[no-untyped-call, no-any-return]


def under_the_innermost(work: Work, rule: Rule | None, tensors: Tensors) -> Tensors:
    """`work(tensors)` under the innermost transform, which is `vmap` or `grad`. An op with no gradient has no rule."""
    interpreter = retrieve_current_functorch_interpreter()
    tensors = [functorch.unwrap_if_dead(each) for each in tensors]
    if interpreter.key() == functorch.TransformType.Vmap:
        return _under_vmap(interpreter, work, tensors)
    return _under_grad(interpreter, work, rule, tensors)


def vjp(work: Work, grads: Sequence[Tensor | None], tensors: Tensors) -> list[Tensor | None]:
    """The gradient of `work` by each float or complex tensor. It can itself be differentiated."""
    places = [place for place, each in enumerate(tensors) if each.is_floating_point() or each.is_complex()]

    def of_floats(*floats: Tensor) -> list[Tensor]:
        replaced = dict(zip(places, floats, strict=True))
        outputs = work([replaced.get(place, each) for place, each in enumerate(tensors)])
        return [output for output, grad in zip(outputs, grads, strict=True) if grad is not None]

    backward = torch.func.vjp(of_floats, *[tensors[place] for place in places])[1]
    results = dict(zip(places, backward([grad for grad in grads if grad is not None]), strict=True))
    return [results.get(place) for place in range(len(tensors))]
