"""Registering an op so that autograd, torch.func, torch.compile and torch.export all get it right.

`torch.library.custom_op` is not enough: under it `torch.func.grad` raises and `torch.func.jvp` returns zeros.
So one `autograd.Function` is registered on two dispatch keys of the op. It serves reverse mode and vmap with
fused ops. Forward mode runs the op's composite instead, which is plain tensor operations.
Where reverse mode alone is watching, `on_tape` does the same work in a third of the time.

The private names of torch's that this takes are listed in `_torch_names`.
"""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _AutoDispatchBelowAutograd as below_autograd
from torch._C import _SetExcludeDispatchKeyGuard
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad

from trollfn import _replays as replays
from trollfn._ops.dispatch_guards import AUTOGRAD, is_plain, is_recorded
from trollfn._ops.exporters import refuse_onnx
from trollfn._ops.schemas import Schema
from trollfn._ops.tape import Rule, as_tuple, on_tape, save, saved_gradients

LIBRARY = torch.library.Library("trollfn", "DEF")
_UNDER_TORCH_FUNC = "FuncTorchDynamicLayerFrontMode"
_PLAIN_KEYS = {
    torch.DispatchKeySet(torch.DispatchKey.CPU).add(torch.DispatchKey.AutogradCPU).raw_repr(),
    torch.DispatchKeySet(torch.DispatchKey.CUDA).add(torch.DispatchKey.AutogradCUDA).raw_repr(),
}

Op = Callable[..., Any]
# For each, how many last axes of its tensors are its own. They share the others, along which nothing is mixed.
FUSED_OPS: dict[Any, int] = {}
COMPOSITES: dict[Any, Op] = {}  # Of every op, on its own arguments.


class Call(NamedTuple):
    """What a backward rule knows of the forward call."""

    arguments: Sequence[Any]  # packed
    needs_grad: tuple[bool, ...]  # for each tensor


Backward = Callable[[Sequence[Tensor | None], Call], Sequence[Any]]


def _untraced(function: Op) -> Op:
    """Keep Dynamo out of `function` without importing Dynamo, which takes seconds."""
    disabled: Op | None = None

    def call(*arguments: Any) -> Any:
        nonlocal disabled
        if disabled is None:
            if "torch._dynamo" not in sys.modules:
                return function(*arguments)
            disabled = torch.compiler.disable(function)
        return disabled(*arguments)

    return call


def given(*tensors: Tensor | None) -> list[Tensor]:
    return [each for each in tensors if each is not None]


def unused(like: Tensor) -> Tensor:
    """What an op returns in place of a gradient that nobody asked for."""
    return like.new_empty(0)


def vjp(composite: Op, grads: Sequence[Tensor | None], arguments: Sequence[Any]) -> list[Tensor | None]:
    """The gradient of `composite` by each argument that is a float tensor, itself differentiable."""
    places = [index for index, each in enumerate(arguments) if isinstance(each, Tensor) and each.is_floating_point()]

    def of_tensors(*tensors: Tensor) -> list[Tensor]:
        replaced = dict(zip(places, tensors, strict=True))
        outputs = as_tuple(composite(*(replaced.get(index, each) for index, each in enumerate(arguments))))
        return [output for output, grad in zip(outputs, grads, strict=True) if grad is not None]

    backward = torch.func.vjp(of_tensors, *(arguments[index] for index in places))[1]
    results = dict(zip(places, backward([grad for grad in grads if grad is not None]), strict=True))
    return [results.get(index) for index in range(len(arguments))]


@contextlib.contextmanager
def recording_gradients() -> Iterator[None]:
    """Autograd, inside an op's implementation, where the dispatcher has turned it off."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for key in (AUTOGRAD, torch.DispatchKey.ADInplaceOrView):
            stack.enter_context(_SetExcludeDispatchKeyGuard(key, False))
        stack.enter_context(torch.enable_grad())
        yield


def _batch_first(size: int, in_dims: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    """vmap's dimension as one more batch dimension of every tensor."""

    def batched(tensor: Tensor, dim: int | None) -> Tensor:
        return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)

    pairs = zip(arguments, in_dims, strict=True)
    return [batched(each, dim) if isinstance(each, Tensor) else each for each, dim in pairs]


def _rule(schema: Schema, backward: Backward, rest: Sequence[Any]) -> Rule:
    """For a call whose spread arguments end in `rest`."""

    def rule(grads: Sequence[Tensor | None], tensors: Sequence[Any], needs_grad: tuple[bool, ...]) -> Sequence[Any]:
        call = Call(schema.packed(schema.gathered((*tensors, *rest))), needs_grad + (False,) * len(rest))
        return schema.spread(backward(grads, call))[: len(tensors)]

    return rule


def _rules(op: Op, schema: Schema, backward: Backward) -> type[torch.autograd.Function]:
    class Rules(torch.autograd.Function):
        @staticmethod
        def forward(*arguments: Any) -> tuple[Tensor, ...]:
            with below_autograd():
                return as_tuple(op(*schema.gathered(arguments)))

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
            save(ctx, _rule(schema, backward, inputs[-schema.others :]), inputs[: -schema.others])

        @staticmethod
        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            return saved_gradients(ctx, grads, 0)

        @staticmethod
        def vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
            outputs = as_tuple(op(*schema.gathered(_batch_first(info.batch_size, in_dims, arguments))))
            return outputs, tuple(0 if output.ndim > 1 else None for output in outputs)  # The rest are `unused`.

    # `apply` works this out again on every call unless it is stored, which costs as much as a launch.
    Rules.forward.__signature__ = inspect.signature(Rules.forward)  # type: ignore[attr-defined]
    return Rules


def _taking_packed(op: Op, schema: Schema, run: Op, recorded: Op, shortcut: bool) -> Op:
    def call(*arguments: Any) -> Any:
        # The dispatcher would drop the hint `skip`, which a stream sets and no composite does.
        is_worth_it = not torch.compiler.is_compiling() and (shortcut or getattr(arguments[-1], "skip", False))
        if is_worth_it and is_plain(tensors := schema.tensors_in_packed(arguments)):
            return recorded(*schema.flat(arguments)) if is_recorded(tensors) else run(*arguments)
        return op(*schema.flat(arguments))

    return call


def _taking_flat(function: Op, schema: Schema) -> Op:
    return lambda *flat: function(*schema.packed(flat))


def _is_empty(first: Tensor | Sequence[Tensor]) -> bool:
    return not (first if isinstance(first, Tensor) else first[0]).numel()


def _define_fused(schema: Schema, allocate: Op, write: Op, axes: int = 1) -> tuple[str, Op, Op]:
    """The op's name, the op, and its implementation on packed arguments."""
    name = LIBRARY.define(schema.text, tags=(torch.Tag.pt2_compliant_tag,))
    op: Op = getattr(torch.ops.trollfn, name).default

    def unwritten(*arguments: Any) -> Any:
        refuse_onnx()
        return allocate(*arguments)

    def run(*arguments: Any) -> Any:
        outputs = unwritten(*arguments)
        if _is_empty(arguments[0]):
            for output in as_tuple(outputs):
                output.zero_()  # The gradient by a parameter has elements even then.
        else:
            write(outputs, *arguments)
        return outputs

    LIBRARY.impl(name, _untraced(_taking_flat(run, schema)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"trollfn::{name}", _taking_flat(unwritten, schema), lib=LIBRARY)
    FUSED_OPS[op] = axes
    return name, op, run


def define(
    text: str,
    *,
    allocate: Op,
    write: Op,
    composite: Op,
    backward: Backward | None = None,
    record: type | None = None,
    shortcut: bool = False,
    axes: int = 1,
) -> Op:
    """An op whose outputs have its first tensor's batch dimensions. It and these functions take packed arguments.

    allocate(*arguments): the outputs, not yet written. It is also the fake implementation.
    write(outputs, *arguments): fills them in.
    composite(*arguments): the same outputs from tensor operations, whose every derivative is right.
    backward(grads, call): the gradient by each of the first arguments. By default it comes from the composite.
    shortcut: skip the dispatcher, a third of a small call, where it would do nothing. Only for an op that no
        composite calls, since inside a compiled graph it would not notice a tangent.
    axes: how many of the last dimensions are not batch dimensions.
    """
    schema = Schema(text, record)
    name, op, run = _define_fused(schema, allocate, write, axes)

    def decomposed(*flat: Any) -> Any:
        return (run if _is_empty(flat[0]) else composite)(*schema.packed(flat))

    COMPOSITES[op] = decomposed

    def by_composite(grads: Sequence[Tensor | None], call: Call) -> Sequence[Any]:
        spread = schema.spread(schema.flat(call.arguments))
        return schema.gathered(vjp(lambda *each: decomposed(*schema.gathered(each)), grads, spread))

    rules = _rules(op, schema, backward or by_composite)

    def through_rules(*flat: Any) -> Any:
        outputs = rules.apply(*schema.spread(flat))
        return outputs[0] if schema.is_single else outputs

    def recorded(*flat: Any) -> Any:
        spread = schema.spread(flat)
        count = len(spread) - schema.others
        while spread[count - 1] is None:
            count -= 1
        tensors, rule = spread[:count], _rule(schema, backward or by_composite, spread[count:])
        outputs = on_tape(lambda: run(*schema.packed(flat)), rule, *tensors)
        replays.record_rule(replays.Differentiated(rule, outputs, tensors))
        return outputs[0] if schema.is_single else outputs

    def under_autograd(keys: torch.DispatchKeySet, *flat: Any) -> Any:
        needs_grad = False
        for each in schema.tensors(flat):
            # Level 0, because a compiled graph has no current level. The public wrapper takes five times as long.
            if torch._unpack_dual(each, 0)[1] is not None:
                return decomposed(*flat)
            needs_grad |= each.requires_grad
        if needs_grad and torch.is_grad_enabled():
            return (recorded if keys.raw_repr() in _PLAIN_KEYS else through_rules)(*flat)
        with below_autograd():
            # Plain tensors do not need a second trip through the dispatcher.
            return run(*schema.packed(flat)) if keys.raw_repr() in _PLAIN_KEYS else op(*flat)

    def under_torch_func(*flat: Any) -> Any:
        fused = (TransformType.Grad, TransformType.Vmap)
        if forward_ad._current_level < 0 and all(each.key() in fused for each in get_interpreter_stack() or ()):
            return through_rules(*flat)
        return decomposed(*flat)

    LIBRARY.impl(name, _untraced(under_autograd), "Autograd", with_keyset=True)
    LIBRARY.impl(name, _untraced(under_torch_func), _UNDER_TORCH_FUNC)
    if schema.starts_with_list:  # `is_grads_batched` loops over the batch for other ops, but cannot for these.
        LIBRARY.impl(name, _untraced(decomposed), "Batched")
    return _taking_packed(op, schema, _untraced(run), _untraced(recorded), shortcut)


def define_constant(text: str, *, allocate: Op, write: Op, composite: Op) -> Op:
    """As `define`, for an op that is never differentiated: its tensors are integers, or detached.

    Its composite serves only exported programs, and checks no values.
    """
    name, op, run = _define_fused(Schema(text), allocate, write)
    COMPOSITES[op] = lambda *arguments: (run if _is_empty(arguments[0]) else composite)(*arguments)

    def under_vmap(info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Any, int]:
        return op(*_batch_first(info.batch_size, in_dims, arguments)), 0

    torch.library.register_vmap(f"trollfn::{name}", under_vmap, lib=LIBRARY)
    return op


def define_composite(text: str, composite: Op, record: type | None = None) -> Op:
    """An op that every transform sees through."""
    schema, name = Schema(text, record), LIBRARY.define(text, tags=(torch.Tag.pt2_compliant_tag,))
    for key in ("CompositeImplicitAutograd", "FuncTorchBatched"):
        LIBRARY.impl(name, _untraced(_taking_flat(composite, schema)), key)
    op = getattr(torch.ops.trollfn, name).default
    COMPOSITES[op] = _taking_flat(composite, schema)
    return lambda *arguments: op(*schema.flat(arguments))
