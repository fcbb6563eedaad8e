"""How an op meets autograd, `vmap`, `torch.func.grad` and `torch.func.jvp`.

`torch.library.custom_op` is not enough: under it `torch.func.grad` raises and `torch.func.jvp` returns zeros. An
`autograd.Function` with a `vmap` rule is right, but builds a class on every call, which takes ten times as long as a
small kernel. So these functions take one transform off the tensors, call the op again, and put the transform back.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

Tensors = Sequence[Tensor]
Work = Callable[[Tensors], Tensors]  # from an op's tensors to its outputs
Optionals = Sequence[Tensor | None]


class Rules(NamedTuple):
    """An op's derivatives. In their arguments and their results, None stands for zeros.

    backward(grads, tensors, wanted): the gradients by the first few tensors. `wanted` says which need one.
    forward(tangents, tensors): the tangents of the first few outputs. Without it, forward mode needs a composite.
    saving(tensors): the outputs, and *residuals* that spare `backward` some work. It gets those after the tensors.
    """

    backward: Callable[[Optionals, Tensors, Sequence[bool]], Optionals]
    forward: Callable[[Optionals, Tensors], Optionals] | None
    saving: Callable[[Tensors], tuple[Tensors, Tensors]] | None = None


def _is_smooth(tensor: Tensor) -> bool:
    """Whether its dtype can have a derivative."""
    return tensor.is_floating_point() or tensor.is_complex()


def _only_where(flags: Sequence[bool], tangents: Optionals) -> Optionals:
    return [each if flag else None for flag, each in itertools.zip_longest(flags, tangents)]


class _ByRules:
    """`apply(work, rules, *tensors)` gives `work(tensors)`, and autograd differentiates that by `rules`."""

    @staticmethod
    def forward(ctx: Any, work: Work, rules: Rules, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.rules = rules
        outputs, residuals = rules.saving(tensors) if rules.saving else (work(tensors), ())
        ctx.save_for_backward(*tensors, *residuals)  # No output is saved, so those may be changed in place.
        if rules.forward is not None:
            ctx.save_for_forward(*tensors)
            ctx.are_smooth = [_is_smooth(each) for each in outputs]
        return tuple(outputs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(_only_where(ctx.are_smooth, ctx.rules.forward(tangents[2:], ctx.saved_tensors)))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        found = ctx.rules.backward(grads, tensors, wanted) if any(each is not None for each in grads) else ()
        gradients = [each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=False)]
        return None, None, *gradients, *[None] * (len(wanted) - len(gradients))


class Recorded(_ByRules, torch.autograd.Function):
    """For plain autograd."""


class RecordedAtOneLevel(_ByRules, _SingleLevelFunction):
    """For the innermost `torch.func.grad`. Unlike a `Function`, it does not hand itself to the transforms."""


def with_autograd(work: Work, rules: Rules | None, tensors: Tensors) -> Tensors:
    return Recorded.apply(work, rules, *tensors)  # type: ignore[no-untyped-call, no-any-return]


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


def _under_grad(interpreter: Any, work: Work, rules: Rules | None, tensors: Tensors) -> Tensors:
    level, has_forward_mode = interpreter.level(), torch._C._is_fwd_grad_enabled()

    def below(tensors: Tensors) -> Tensors:
        inner = [functorch._unwrap_for_grad(each, level) for each in tensors]
        with interpreter.lower():
            outputs = work(inner)
        return [functorch._wrap_for_grad(each, level) for each in outputs]

    def recording(tensors: Tensors) -> Tensors:
        # `forward` runs with autograd off in both modes, but the outer transforms have to see the op too.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(has_forward_mode):
            return below(tensors)

    tensors = [interpreter._cptr.lift(each) for each in tensors]
    if rules is None or not torch.is_grad_enabled():
        return below(tensors)
    with enable_single_level_autograd_function():
        return RecordedAtOneLevel.apply(recording, Rules(rules.backward, None), *tensors)  # type: ignore[attr-defined, no-any-return]


def tangent_of(tensor: Tensor) -> Tensor | None:
    # Level 0, because a compiled graph has no current level. The public wrapper takes five times as long.
    return torch._unpack_dual(tensor, 0)[1]


def _under_jvp(interpreter: Any, work: Work, rules: Rules | None, composite: Work, tensors: Tensors) -> Tensors:
    level, tensors = interpreter.level(), [interpreter._cptr.lift(each) for each in tensors]
    tangents = [tangent_of(each) if rules else None for each in tensors]
    moves, push = any(each is not None for each in tangents), rules and rules.forward
    if moves and push is None:
        return composite(tensors)
    inner = [functorch._unwrap_for_grad(each, level) for each in tensors]
    tangents = [None if each is None else functorch._unwrap_for_grad(each, level) for each in tangents]
    with interpreter.lower():
        outputs = work(inner)
        changes = _only_where([_is_smooth(each) for each in outputs], push(tangents, inner) if moves and push else ())
    outputs = [functorch._wrap_for_grad(each, level) for each in outputs]
    return [
        output if change is None else torch._make_dual(output, functorch._wrap_for_grad(change, level), 0)
        for output, change in zip(outputs, changes, strict=True)
    ]


def under_the_innermost(work: Work, rules: Rules | None, composite: Work, tensors: Tensors) -> Tensors:
    """`work(tensors)` under the innermost transform: `vmap`, `grad` or `jvp`. An op with no derivative has no rules."""
    interpreter = retrieve_current_functorch_interpreter()
    tensors = [functorch.unwrap_if_dead(each) for each in tensors]
    if interpreter.key() == functorch.TransformType.Vmap:
        return _under_vmap(interpreter, work, tensors)
    if interpreter.key() == functorch.TransformType.Jvp:
        return _under_jvp(interpreter, work, rules, composite, tensors)
    return _under_grad(interpreter, work, rules, tensors)


def vjp(work: Work, grads: Sequence[Tensor | None], tensors: Tensors) -> list[Tensor | None]:
    """The gradient of `work` by each float or complex tensor. It can itself be differentiated."""
    # A saved tensor may be in the wrapper of a transform that has ended, and torch takes off only one such wrapper.
    tensors = [functorch.unwrap_if_dead(each) for each in tensors]
    places = [place for place, each in enumerate(tensors) if _is_smooth(each)]

    def of_floats(*floats: Tensor) -> list[Tensor]:
        replaced = dict(zip(places, floats, strict=True))
        outputs = work([replaced.get(place, each) for place, each in enumerate(tensors)])
        return [output for output, grad in zip(outputs, grads, strict=True) if grad is not None]

    backward = torch.func.vjp(of_floats, *[tensors[place] for place in places])[1]
    results = dict(zip(places, backward([grad for grad in grads if grad is not None]), strict=True))
    return [results.get(place) for place in range(len(tensors))]


def jvp(work: Work, tangents: Optionals, tensors: Tensors) -> Tensors:
    """The tangent of each output of `work`, or zeros for an integer one. It can itself be differentiated.

    It is the transpose of the gradient, because `torch.func.jvp` refuses to run inside `forward_ad.dual_level`.
    """
    places = [place for place, each in enumerate(tangents) if each is not None]

    def of_moving(*moving: Tensor) -> tuple[Tensors, Tensors]:
        replaced = dict(zip(places, moving, strict=True))
        outputs = list(work([replaced.get(place, each) for place, each in enumerate(tensors)]))
        return [each for each in outputs if _is_smooth(each)], outputs

    smooth, backward, outputs = torch.func.vjp(of_moving, *[tensors[place] for place in places], has_aux=True)  # type: ignore[misc]
    transposed = torch.func.vjp(backward, [torch.zeros_like(each) for each in smooth])[1]
    found = iter(transposed(tuple([tangents[place] for place in places]))[0])
    return [next(found) if _is_smooth(each) else torch.zeros_like(each) for each in outputs]
