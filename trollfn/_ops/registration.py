"""Registers an op, so that autograd, torch.func, torch.compile and torch.export all get it right.

The private names of torch's that this takes are listed in `_torch_names`.
"""

import contextvars
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _AutoDispatchBelowAutograd as below_autograd

from trollfn._eager.basics import given
from trollfn._ops import transforms
from trollfn._ops.exporters import refuse_onnx
from trollfn._ops.schemas import Schema, tensors_in, with_tensors
from trollfn._ops.transforms import Optionals, Rules, Tensors
from trollfn._runtime import recorder
from trollfn._runtime.guards import (
    have_rules,
    is_only_transformed,
    is_plain,
    is_saving_hooked,
    may_be_differentiated,
    needs_grad,
)
from trollfn._runtime.launch_cache import cached, key_of

LIBRARY = torch.library.Library("trollfn", "DEF")
_UNDER_TORCH_FUNC = "FuncTorchDynamicLayerFrontMode"
_PLAIN_KEYS = {
    torch.DispatchKeySet(torch.DispatchKey.CPU).add(torch.DispatchKey.AutogradCPU).raw_repr(),
    torch.DispatchKeySet(torch.DispatchKey.CUDA).add(torch.DispatchKey.AutogradCUDA).raw_repr(),
}
_HOLE = torch.empty(0, device="cpu")  # It holds a tensor's place in arguments that must not keep the tensor alive.
# A compiled graph can carry tangents that `is_plain` does not see. So the ops in a composite use the dispatcher.
_IN_A_COMPOSITE = contextvars.ContextVar("in a composite", default=False)

Function = Callable[..., Any]
Arguments = Sequence[Any]
# From the cotangents, the packed arguments and which of their tensors need a gradient, to the gradients.
Backward = Callable[[Sequence[Tensor | None], Arguments, Sequence[bool]], Sequence[Tensor | None]]
# From the tangent of each tensor and the packed arguments, to the tangent of each output.
Forward = Callable[[Optionals, Arguments], Optionals]


class Residuals(NamedTuple):
    """What a call under plain autograd may save beside its inputs, so that its gradient need not repeat the call.

    write(outputs, *arguments): fills the outputs in, and returns the residuals. If it returns none, it wrote nothing.
    backward(grads, residuals, arguments): the gradients, which cannot be differentiated again.
    """

    write: Callable[..., Tensors]
    backward: Callable[[Optionals, Tensors, Arguments], Optionals]


COMPOSITES: dict[Any, Function] = {}  # for every op, tensor operations that take its flat arguments


def _untraced(function: Function) -> Function:
    """Keeps Dynamo out of `function` without importing Dynamo, which takes seconds."""
    disabled: Function | None = None

    def call(*arguments: Any) -> Any:
        nonlocal disabled
        if disabled is None:
            if "torch._dynamo" not in sys.modules:
                return function(*arguments)
            disabled = torch.compiler.disable(function)
        return disabled(*arguments)

    return call


def _as_list(outputs: Tensor | Tensors) -> Tensors:
    return [outputs] if isinstance(outputs, Tensor) else outputs


def _declared(schema: Schema) -> tuple[str, Any]:
    name = LIBRARY.define(schema.text, tags=(torch.Tag.pt2_compliant_tag,))
    return name, getattr(torch.ops.trollfn, name).default


class _Op:
    """See `define`. Its methods take packed arguments."""

    def __init__(
        self,
        schema: Schema,
        allocate: Function,
        write: Function,
        composite: Function,
        backward: Backward | None,
        takes_no_steps: bool = False,
        forward: Forward | None = None,
        has_forward: Function = lambda *arguments: True,
        residuals: Residuals | None = None,
    ) -> None:
        self.residuals = residuals
        self._takes_no_steps, self.forward, self.has_forward = takes_no_steps, forward, has_forward
        self.schema, (self.name, self.overload) = schema, _declared(schema)
        self._allocate, self._write, self._composite, self.backward = allocate, write, composite, backward
        # An argument whose name says so holds a number, and stays on the CPU.
        self._on_host = [at for at, each in enumerate(self.overload._schema.arguments) if each.name.startswith("host_")]

    def allocate(self, *arguments: Any) -> Any:
        refuse_onnx()
        first, *others = tensors_in(arguments)
        for each in others:  # An exported program reaches the op without the front end's checks.
            if each.device != first.device and not any(each is arguments[place] for place in self._on_host):
                raise ValueError(f"trollfn: all tensors must be on one device, got {first.device} and {each.device}")
        return self._allocate(*arguments)

    def _has_work(self, arguments: Arguments) -> bool:
        first = tensors_in(arguments[:1])[0]
        return bool(math.prod(first.shape[:-1]) if self._takes_no_steps else first.numel())

    def written(self, *arguments: Any) -> Any:
        return self._filled(self.allocate(*arguments), arguments)

    def _filled(self, outputs: Any, arguments: Arguments) -> Any:
        if self._has_work(arguments):
            self._write(outputs, *arguments)
        else:
            for output in _as_list(outputs):
                output.zero_()  # The gradient by a parameter has elements even if the series has none.
        return outputs

    def with_residuals(self, *arguments: Any) -> tuple[Tensors, Tensors]:
        outputs = self.allocate(*arguments)
        if self.residuals and self._has_work(arguments) and (saved := self.residuals.write(outputs, *arguments)):
            return _as_list(outputs), saved
        return _as_list(self._filled(outputs, arguments)), ()

    def decomposed(self, *arguments: Any) -> Any:
        if not self._has_work(arguments):
            return self.written(*arguments)
        token = _IN_A_COMPOSITE.set(True)
        try:
            return self._composite(*arguments)
        finally:
            _IN_A_COMPOSITE.reset(token)

    def by_composite(self, grads: Sequence[Tensor | None], arguments: Arguments, wanted: Sequence[bool]) -> Any:
        return transforms.vjp(_Bound(self, arguments).decomposed, grads, tensors_in(arguments))

    def bound(self, method: Callable[["_Bound", Tensors], Tensors], arguments: Arguments) -> Any:
        outputs = method(_Bound(self, arguments), tensors_in(arguments))
        return outputs[0] if self.schema.is_single else outputs

    def directly(self, *arguments: Any) -> Any:
        return self.bound(_Bound.run, arguments)

    def under_vmap(self, info: Any, dims: Sequence[int | None], *arguments: Any) -> tuple[Any, int]:
        """For an op with no gradient, whose tensors are all plain arguments."""

        def batched(x: Any, dim: int | None) -> Any:
            return x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)

        pairs = zip(arguments, dims, strict=True)
        return self.overload(*[batched(x, dim) if isinstance(x, Tensor) else x for x, dim in pairs]), 0


class _Bound:
    """An op with all its arguments but the tensors. Its methods take those, and give a list of outputs."""

    def __init__(self, op: _Op, arguments: Arguments) -> None:
        self._op, self._arguments = op, with_tensors(arguments, itertools.repeat(_HOLE))
        self.launch_key = key_of((op.name, *self._arguments))

    @property
    def _rules(self) -> Rules | None:
        op = self._op
        has_forward = op.forward is not None and op.has_forward(*self._arguments)
        return op.backward and Rules(self._gradients, self._tangents if has_forward else None)

    def _unhinted(self) -> "_Bound":
        """A gradient needs every output, so a call that may be differentiated skips none."""
        if not any(getattr(each, "skip", 0) for each in self._arguments):
            return self
        return _Bound(self._op, [each._replace(skip=0) if hasattr(each, "skip") else each for each in self._arguments])

    def _written(self, *tensors: Tensor) -> Tensors:
        return _as_list(self._op.written(*with_tensors(self._arguments, tensors)))

    def run(self, tensors: Tensors) -> Tensors:
        return cached(_Bound._written, self, *tensors)

    def _with_residuals(self, *tensors: Tensor) -> tuple[Tensors, Tensors]:
        return self._op.with_residuals(*with_tensors(self._arguments, tensors))

    def _saving(self, tensors: Tensors) -> tuple[Tensors, Tensors]:
        return cached(_Bound._with_residuals, self, *tensors)

    def decomposed(self, tensors: Tensors) -> Tensors:
        return _as_list(self._op.decomposed(*with_tensors(self._arguments, tensors)))

    def _dispatched(self, tensors: Tensors) -> Tensors:
        return _as_list(self._op.overload(*self._op.schema.flat(with_tensors(self._arguments, tensors))))

    def _below_autograd(self, tensors: Tensors) -> Tensors:
        with below_autograd():
            return self._dispatched(tensors)

    def _backward(self, grads: Sequence[Tensor | None], tensors: Tensors, wanted: Sequence[bool]) -> Any:
        assert self._op.backward is not None
        inputs, residuals = tensors[: len(wanted)], tensors[len(wanted) :]
        arguments = with_tensors(self._arguments, inputs)
        if residuals and self._op.residuals and not may_be_differentiated(given(*grads, *inputs)):
            return self._op.residuals.backward(grads, residuals, arguments)
        return self._op.backward(grads, arguments, wanted)

    def _gradients(self, grads: Sequence[Tensor | None], tensors: Tensors, wanted: Sequence[bool]) -> Any:
        return cached(_Bound._backward, self, grads, tensors, wanted)

    def _tangents(self, tangents: Optionals, tensors: Tensors) -> Optionals:
        assert self._op.forward is not None
        return self._op.forward(tangents, with_tensors(self._arguments, tensors))

    def _with_autograd(self, tensors: Tensors) -> Tensors:
        # A user who checkpoints or offloads is short of memory, so then only the inputs are saved.
        saving = self._saving if self._op.residuals and not is_saving_hooked() else None
        return transforms.with_autograd(self.run, Rules(self._gradients, None, saving), tensors)

    def _under_the_innermost(self, tensors: Tensors) -> Tensors:
        return transforms.under_the_innermost(self.call, self._rules, self.decomposed, tensors)

    def call(self, tensors: Tensors) -> Tensors:
        """Goes through the dispatcher only if something there has an interest in the op."""
        if torch.compiler.is_compiling() or _IN_A_COMPOSITE.get():
            return self._dispatched(tensors)
        if is_plain(tensors):
            if self._op.backward is None or not needs_grad(tensors):
                return self.run(tensors)
            return recorder.as_one_step(self._unhinted()._with_autograd, tensors)  # type: ignore[no-any-return]
        if is_only_transformed(tensors):
            return recorder.as_one_step(self._unhinted()._under_the_innermost, tensors)  # type: ignore[no-any-return]
        return self._dispatched(tensors)

    def under_torch_func(self, tensors: Tensors) -> Tensors:
        return self._under_the_innermost(tensors) if have_rules() else self.decomposed(tensors)

    def under_autograd(self, tensors: Tensors, keys: torch.DispatchKeySet) -> Tensors:
        has_tangents = any(transforms.tangent_of(each) is not None for each in tensors)
        if has_tangents and not ((rules := self._rules) and rules.forward):
            return self.decomposed(tensors)
        run = self.run if keys.raw_repr() in _PLAIN_KEYS else self._below_autograd
        if has_tangents or (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
            return transforms.with_autograd(run, self._rules, tensors)
        with below_autograd():
            return run(tensors)


class DirectOp(NamedTuple):
    """An op that takes packed arguments and skips the dispatcher. Requires that no autograd or transform is active."""

    name: str
    schema: Schema
    has_gradient: bool
    label: int | None  # The argument at this place only names the public function, for an error's message.
    run: Function

    def __call__(self, *arguments: Any) -> Any:
        return self.run(*arguments)


DIRECT_OPS: dict[Any, DirectOp] = {}  # for each op that has kernels


def _implement(op: _Op, key: str, method: Callable[[_Bound, Tensors], Tensors]) -> None:
    LIBRARY.impl(op.name, _untraced(lambda *flat: op.bound(method, op.schema.packed(flat))), key)


def _registered(op: _Op) -> Function:
    overload, schema = op.overload, op.schema
    _implement(op, "CompositeExplicitAutograd", _Bound.run)
    torch.library.register_fake(f"trollfn::{op.name}", lambda *flat: op.allocate(*schema.packed(flat)), lib=LIBRARY)
    label = next((at for at, each in enumerate(overload._schema.arguments) if each.name == "function"), None)
    DIRECT_OPS[overload] = DirectOp(op.name, schema, op.backward is not None, label, op.directly)
    COMPOSITES[overload] = lambda *flat: op.decomposed(*schema.packed(flat))
    eagerly = _untraced(lambda *arguments: op.bound(_Bound.call, arguments))

    def call(*arguments: Any) -> Any:
        return overload(*schema.flat(arguments)) if torch.compiler.is_compiling() else eagerly(*arguments)

    return call


def define(
    schema: Schema,
    *,
    allocate: Function,
    write: Function,
    composite: Function,
    backward: Backward | None = None,
    forward: Forward | None = None,
    has_backward: Function = lambda *arguments: True,
    has_forward: Function = lambda *arguments: True,
    takes_no_steps: bool = False,
    residuals: Residuals | None = None,
) -> Function:
    """Registers an op whose outputs have its first tensor's batch dimensions, and gives a function that calls it.

    allocate(*arguments): the outputs, not yet written. This is also the op's fake implementation.
    write(outputs, *arguments): fills them in.
    composite(*arguments): the same outputs from tensor operations, whose every derivative is right. `functionalize` and
        `decompositions()` use it.
    backward, forward: the rules of reverse and of forward mode. Without one, that mode differentiates the composite.
    has_backward(*arguments), has_forward(*arguments): whether that rule serves a call. Their tensors may be stand-ins.
    takes_no_steps: whether `write` and `composite` run even on series of length 0. Otherwise the outputs are zeros.
    """

    def rule(grads: Optionals, arguments: Arguments, wanted: Sequence[bool]) -> Optionals:
        return (backward if backward and has_backward(*arguments) else op.by_composite)(grads, arguments, wanted)

    op: _Op = _Op(schema, allocate, write, composite, rule, takes_no_steps, forward, has_forward, residuals)

    def under_autograd(keys: torch.DispatchKeySet, *flat: Any) -> Any:
        return op.bound(lambda bound, tensors: bound.under_autograd(tensors, keys), schema.packed(flat))

    LIBRARY.impl(op.name, _untraced(under_autograd), "Autograd", with_keyset=True)
    _implement(op, _UNDER_TORCH_FUNC, _Bound.under_torch_func)
    if "Tensor[]" in schema.text:  # `is_grads_batched` loops over the batch for other ops, but cannot with a list.
        _implement(op, "Batched", _Bound.decomposed)
    return _registered(op)


def define_constant(text: str, *, allocate: Function, write: Function, composite: Function) -> Function:
    """As `define`, for an op that is never differentiated: its tensors are integers, or detached.

    Its composite serves only exported programs, and checks no values.
    """
    op = _Op(Schema(text), allocate, write, composite, None)
    torch.library.register_vmap(f"trollfn::{op.name}", op.under_vmap, lib=LIBRARY)
    return _registered(op)


def define_composite(schema: Schema, composite: Function) -> Function:
    """Registers an op that is only tensor operations, which every transform sees through.

    As an op it stays whole in an exported program, and Dynamo does not have to follow it.
    """
    name, overload = _declared(schema)
    COMPOSITES[overload] = lambda *flat: composite(*schema.packed(flat))
    for key in ("CompositeImplicitAutograd", _UNDER_TORCH_FUNC):
        LIBRARY.impl(name, _untraced(COMPOSITES[overload]), key)
    return lambda *arguments: overload(*schema.flat(arguments))
