"""Defines the op of one algebra, such as `reduce`, together with the ops of its derivatives.

Every such op is `op(inputs, names, options) -> outputs`. `names` say which statistics it works out.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._backends import selected
from trollfn._eager.basics import given
from trollfn._ir.options import Windows
from trollfn._ops.registration import Arguments, Residuals, define
from trollfn._ops.schemas import RecordSchema
from trollfn._ops.transforms import jvp, vjp
from trollfn._runtime.guards import is_jvp_nested

Tensors = Sequence[Tensor]
Optionals = Sequence[Tensor | None]
Names = Sequence[str]
Flags = Sequence[bool]


class Implementation(NamedTuple):
    """What an op does for some of its statistics. The arguments of each function end in `inputs, names, options`.

    allocate(...): the outputs, not yet written.
    write(outputs, ...): fills them in.
    composite(...): the same outputs from tensor operations, whose every derivative is right.
    write_gradient(gradients, grads, ...): fills in the gradient by each input. It gets None for a gradient that nobody
        wants, and for an output that has no cotangent.

    The next two are optional. Without them, forward mode and second derivatives differentiate the composite. They get
    None for a tangent of 0, but at least one input has a tangent.

    write_tangent(outputs, tangents, ...): fills in the tangent of each output.
    write_gradient_tangent(gradients, grads, grad_tangents, tangents, ...): fills in the tangent of each gradient.

    write_selected(outputs, ...): if the output only selects values of the input, it may do what `write` does and return
        where they came from, as `_backends.selected` describes. Otherwise it writes nothing and returns nothing.
    """

    allocate: Callable[..., Tensors]
    write: Callable[..., None]
    composite: Callable[..., Tensors]
    write_gradient: Callable[..., None]
    write_tangent: Callable[..., None] | None = None
    write_gradient_tangent: Callable[..., None] | None = None
    write_selected: Callable[..., Tensors] = lambda *call: ()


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


def _spaced(tensors: Iterable[Any], flags: Flags) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if flag else None for flag in flags]


def _flags(tensors: Optionals) -> list[bool]:
    return [each is not None for each in tensors]


def _split(tensors: Sequence[Any], count: int, *flags: Flags) -> tuple[Any, ...]:
    """A derivative's op gets the `count` inputs, and then those tensors of each further list that are not None."""
    remaining = iter(tensors[count:])
    return tensors[:count], *[_spaced(remaining, each) for each in flags]


class _Algebra:
    """The four ops of an algebra: itself, its gradient, its tangent, and the tangent of its gradient.

    A Hessian is symmetric, so the last op also gives the gradients of the two before it.
    """

    def __init__(self, name: str, record: type, choose: Callable[[Tensors, Names, Any], Implementation]) -> None:
        self._choose = choose
        self.op = define(
            RecordSchema(name, record),
            allocate=lambda *call: choose(*call).allocate(*call),
            write=lambda outputs, *call: choose(*call).write(outputs, *call),
            composite=lambda *call: choose(*call).composite(*call),
            backward=lambda grads, call, wanted: self._gradients(call, wanted[: len(call[0])], grads),
            forward=lambda tangents, call: self._tangents(call, tangents[: len(call[0])]),
            # A tangent's own tangent has no kernel, and the plain composite is quicker than the tangent's.
            has_forward=lambda *call: self._chosen(call).write_tangent is not None and not is_jvp_nested(),
            residuals=Residuals(
                lambda outputs, *call: choose(*call).write_selected(outputs, *call),
                lambda grads, residuals, call: [selected.gradient(given(*grads)[0], residuals, call[0][0])],
            ),
        )
        self._gradient_op = define(
            RecordSchema(f"{name}_backward", record, ", bool[] wanted, bool[] has_grad"),
            allocate=self._allocate_gradients,
            write=self._write_gradients,
            composite=self._composite_gradients,
            backward=self._backward_of_gradients,
            forward=self._forward_of_gradients,
            has_backward=self._has_both_tangents,
            has_forward=lambda *arguments: self._behind(*arguments).write_gradient_tangent is not None,
        )
        self._tangent_op = define(
            RecordSchema(f"{name}_jvp", record, ", bool[] moving"),
            allocate=self._allocate_tangents,
            write=self._write_tangents,
            composite=self._composite_tangents,
            backward=self._backward_of_tangents,
            has_backward=self._has_both_tangents,
        )
        self._gradient_tangent_op = define(
            RecordSchema(f"{name}_backward_jvp", record, ", bool[] wanted, bool[] has_grad, bool[] moving"),
            allocate=self._allocate_gradients,
            write=self._write_gradient_tangents,
            composite=self._composite_gradient_tangents,
        )

    def _chosen(self, call: Arguments) -> Implementation:
        chosen = self._choose(*call)
        is_flat = chosen.write_gradient is write_zeros
        return chosen._replace(write_tangent=write_zeros, write_gradient_tangent=write_zeros) if is_flat else chosen

    def _behind(self, tensors: Tensors, names: Names, options: Any, by_input: Flags, *_: Flags) -> Implementation:
        """The implementation behind a derivative's op, whose first list of flags has one for each input."""
        return self._chosen((tensors[: len(by_input)], names, options))

    def _has_both_tangents(self, *arguments: Any) -> bool:
        chosen = self._behind(*arguments)
        return chosen.write_tangent is not None and chosen.write_gradient_tangent is not None

    # The derivatives of a `call` of the first op. None stands for zeros, in their arguments and in their results.

    def _gradients(self, call: Arguments, wanted: Flags, grads: Optionals) -> Optionals:
        inputs, *rest = call
        if not (any(wanted) and given(*grads)):
            return [None] * len(wanted)
        return _spaced(self._gradient_op([*inputs, *given(*grads)], *rest, list(wanted), _flags(grads)), wanted)

    def _tangents(self, call: Arguments, tangents: Optionals) -> Optionals:
        inputs, *rest = call
        return self._tangent_op([*inputs, *given(*tangents)], *rest, _flags(tangents)) if given(*tangents) else ()

    def _gradient_tangents(
        self, call: Arguments, wanted: Flags, grads: Optionals, grad_tangents: Optionals, tangents: Optionals
    ) -> Optionals:
        (inputs, *rest), changes = call, [*tangents, *grad_tangents]
        if not (any(wanted) and given(*tangents)):  # A gradient is linear in its cotangents.
            return self._gradients(call, wanted, grad_tangents)
        tensors, flags = [*inputs, *given(*grads, *changes)], (list(wanted), _flags(grads), _flags(changes))
        return _spaced(self._gradient_tangent_op(tensors, *rest, *flags), wanted)

    # The gradient's op gives only the gradients that are wanted.

    def _allocate_gradients(self, tensors: Tensors, names: Names, options: Any, wanted: Flags, *_: Flags) -> Tensors:
        return [torch.empty_like(each) for each, flag in zip(tensors, wanted, strict=False) if flag]

    def _write_gradients(self, outputs: Tensors, *arguments: Any) -> None:
        tensors, names, options, wanted, has_grad = arguments
        inputs, grads = _split(tensors, len(wanted), has_grad)
        self._behind(*arguments).write_gradient(_spaced(outputs, wanted), grads, inputs, names, options)

    def _composite_gradients(self, *arguments: Any) -> Tensors:
        (tensors, names, options, wanted, has_grad), composite = arguments, self._behind(*arguments).composite
        inputs, grads = _split(tensors, len(wanted), has_grad)
        results = vjp(lambda each: composite(each, names, options), grads, inputs)
        return given(*itertools.compress(results, wanted))

    def _forward_of_gradients(self, changes: Optionals, arguments: Arguments) -> Optionals:
        tensors, names, options, wanted, has_grad = arguments
        (inputs, grads), (tangents, grad_tangents) = (
            _split(each, len(wanted), has_grad) for each in (tensors, changes)
        )
        return given(*self._gradient_tangents((inputs, names, options), wanted, grads, grad_tangents, tangents))

    def _backward_of_gradients(self, cotangents: Optionals, arguments: Arguments, needs_grad: Flags) -> Optionals:
        tensors, names, options, wanted, has_grad = arguments
        (inputs, grads), tangents, count = (
            _split(tensors, len(wanted), has_grad),
            _spaced(cotangents, wanted),
            len(wanted),
        )
        call = inputs, names, options
        by_inputs = self._gradient_tangents(call, needs_grad[:count], grads, [None] * len(grads), tangents)
        by_grads = self._tangents(call, tangents) if any(needs_grad[count:]) else ()
        return [*by_inputs, *itertools.compress(by_grads, has_grad)]

    # The tangent's op gives a tensor for every output. For an integer one that is zeros.

    def _allocate_tangents(self, tensors: Tensors, names: Names, options: Any, moving: Flags) -> Tensors:
        return self._behind(tensors, names, options, moving).allocate(tensors[: len(moving)], names, options)

    def _write_tangents(self, outputs: Tensors, tensors: Tensors, names: Names, options: Any, moving: Flags) -> None:
        inputs, tangents = _split(tensors, len(moving), moving)
        write = self._behind(tensors, names, options, moving).write_tangent
        assert write is not None
        write(outputs, tangents, inputs, names, options)

    def _composite_tangents(self, tensors: Tensors, names: Names, options: Any, moving: Flags) -> Tensors:
        inputs, tangents = _split(tensors, len(moving), moving)
        composite = self._behind(tensors, names, options, moving).composite
        return jvp(lambda each: composite(each, names, options), tangents, inputs)

    def _backward_of_tangents(self, grads: Optionals, arguments: Arguments, needs_grad: Flags) -> Optionals:
        tensors, names, options, moving = arguments
        (inputs, tangents), (wanted, learned) = (_split(each, len(moving), moving) for each in (tensors, needs_grad))
        call = inputs, names, options
        by_inputs = self._gradient_tangents(call, wanted, grads, [None] * len(grads), tangents)
        by_tangents = self._gradients(call, [bool(each) for each in learned], grads)
        return [*by_inputs, *itertools.compress(by_tangents, moving)]

    # The op of the gradient's tangent. Its `moving` says which inputs have a tangent, and then which cotangents.

    def _write_gradient_tangents(self, outputs: Tensors, *arguments: Any) -> None:
        (tensors, names, options, wanted, has_grad, moving), count = arguments, len(arguments[3])
        inputs, grads, changes = _split(tensors, count, has_grad, moving)
        write = self._behind(*arguments).write_gradient_tangent
        assert write is not None
        write(_spaced(outputs, wanted), grads, changes[count:], changes[:count], inputs, names, options)

    def _composite_gradient_tangents(self, tensors: Tensors, *arguments: Any) -> Tensors:
        (*rest, moving), (wanted, has_grad) = arguments, arguments[2:4]
        inputs, grads, changes = _split(tensors, len(wanted), has_grad, moving)
        tangents = [*changes[: len(wanted)], *itertools.compress(changes[len(wanted) :], has_grad)]
        return jvp(lambda each: self._composite_gradients(each, *rest), tangents, [*inputs, *given(*grads)])


def define_algebra(
    name: str, record: type, choose: Callable[[Tensors, Names, Any], Implementation]
) -> Callable[..., Tensors]:
    """`choose(inputs, names, options)` says which implementation serves a call."""
    return _Algebra(name, record, choose).op
