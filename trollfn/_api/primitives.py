"""The scans and merges that the statistics are built from."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._eager import scans
from trollfn._eager.basics import given
from trollfn._frontend import checks
from trollfn._frontend.call import PRIMITIVE
from trollfn._frontend.elements import Combine, Elements, Tree
from trollfn._frontend.entry import Declared, public
from trollfn._frontend.series import float_dtype
from trollfn._ir.options import Windows
from trollfn._ir.tracer import Symbol
from trollfn._ops import elementwise
from trollfn._ops.registration import define_composite
from trollfn._ops.schemas import Schema
from trollfn._stats.moments import power_sums
from trollfn._stats.moments.power_sums import Moments


def _merged(fields: Sequence[Tensor]) -> Sequence[Tensor]:
    return power_sums.chan_merge(fields[: len(fields) // 2], fields[len(fields) // 2 :])


chan_merge_op = define_composite(
    Schema("chan_merge(Tensor[] a, Tensor[] b) -> Tensor[]"), lambda a, b: elementwise.applied(_merged, [*a, *b])
)


def _primitive(remedy: str) -> Callable[[Declared], Declared]:
    return public(PRIMITIVE, cannot_stream=f"a primitive keeps no state: {remedy}")


def chan_merge(a: Moments, b: Moments) -> Moments:
    """The moments of the union of two sets. It is associative and commutative, up to rounding."""
    if isinstance(a, Moments) and isinstance(a.count, Symbol):  # Inside a formula that is being traced.
        return Moments(*power_sums.chan_merge(given(*a), given(*b)))
    fields = []
    for name, moments in (("a", a), ("b", b)):
        if not isinstance(moments, Moments):
            raise checks.wrong_type("chan_merge", name, "a trollfn.Moments", moments)
        if moments.m4 is not None and moments.m3 is None:
            raise ValueError(f"chan_merge: {name} must have m3 if it has m4, got m3=None")
        held = [moments.count, moments.mean, moments.residual, moments.m2, *given(moments.m3, moments.m4)]
        fields.append([checks.real_tensor("chan_merge", f"each field of {name}", each) for each in held])
    if len(fields[0]) != len(fields[1]):
        raise ValueError(
            f"chan_merge: a and b must have the same order, got {len(fields[0]) - 2} and {len(fields[1]) - 2}"
        )
    named = {
        f"{side}.{name}": each
        for side, held in zip("ab", fields, strict=True)
        for name, each in zip(Moments._fields[: len(held)], held, strict=True)
    }
    checks.common_shape("chan_merge", named)
    dtype = torch.promote_types(float_dtype(*named.values()), torch.float32)
    return Moments(*chan_merge_op(*([each.to(dtype) for each in held] for held in fields)))


@_primitive("use expanding_statistic")
def associative_scan(combine: Combine[Tree], elems: Tree, *, reverse: bool = False, dim: int = -1) -> Tree:
    """Every prefix of `elems` along `dim`, combined; with `reverse`, the scan of the reversed elements, reversed.

    `elems` is a pytree of tensors. `combine(a, b)` takes and returns such pytrees, with `a` the one met first.
    It must be associative, need not commute, and must treat `dim` and the dimensions before it as batch
    dimensions. It may also be "sum", "min" or "max".

    An elementwise `combine` of leaves of one shape runs fused, as a `Statistic` does.
    """
    elements = Elements("associative_scan", combine, elems, dim)
    reverse = checks.flag("associative_scan", "reverse", reverse)
    windows = Windows(0, checks.UNBOUNDED) if reverse else Windows(checks.UNBOUNDED, 0)
    if not isinstance(combine, str) and (fused := elements.fused(windows, reverse)) is not None:
        return fused
    if reverse:
        result: Tree = elements.result(scans.flipped(scans.scan(elements.combine, scans.flipped(elements.leaves))))
    else:
        result = elements.result(scans.scan(elements.combine, elements.leaves))
    return result


@_primitive("use rolling_statistic")
def block_prefix_suffix(combine: Combine[Tree], elems: Tree, block: int, *, dim: int = -1) -> tuple[Tree, Tree]:
    """Inside each block of `block` positions: everything up to each position combined, and everything from it on.

    The last block may be shorter. `combine` is as in `associative_scan`, and always gets the earlier elements first.
    """
    elements = Elements("block_prefix_suffix", combine, elems, dim)
    block = min(checks.integer("block_prefix_suffix", "block", block, 1), max(elements.leaves[0].shape[-1], 1))
    first = elements.leaves[0]
    blocks = (torch.arange(first.shape[-1], device=first.device) // block)[(None,) * (first.ndim - 1)]
    if (heads := elements.fused(Windows(block - 1, 0, segments=blocks))) is not None and (
        tails := elements.fused(Windows(0, block - 1, segments=blocks))
    ) is not None:
        return heads, tails
    prefix, suffix = scans.block_prefix_suffix(elements.combine, [leaf.clone() for leaf in elements.leaves], block)
    return elements.tree(prefix), elements.tree(suffix)


@_primitive("use rolling_statistic")
def rolling_reduce(combine: Combine[Tree], elems: Tree, window: int, *, dim: int = -1) -> Tree:
    """The last `window` elements at each position, combined in order; at the start, as many as there are.

    `combine` is as in `associative_scan`. The work is about five merges an element, whatever the window.
    """
    elements = Elements("rolling_reduce", combine, elems, dim)
    window = checks.integer("rolling_reduce", "window", window, 1)
    if (fused := elements.fused(Windows(window - 1, 0))) is not None:
        return fused
    result: Tree = elements.result(scans.trailing(elements.combine, elements.leaves, window))
    return result


@_primitive("use rolling_apply")
def windows(x: Tensor, size: int, step: int = 1, *, dim: int = -1) -> Tensor:
    """The complete windows, as a view of `x`'s storage.

    `dim` counts the windows, which start `step` apart, and a new last dimension holds each one's values.
    """
    axis = checks.axis("windows", dim, checks.tensor("windows", "x", x).ndim)
    size, step = checks.integer("windows", "size", size, 1), checks.integer("windows", "step", step, 1)
    length = x.shape[axis]
    if size <= length and not torch.compiler.is_compiling():
        return x.unfold(axis, size, min(step, length))
    # `unfold` refuses a size beyond the length, and would compile a graph for each size.
    shape, strides = list(x.shape), list(x.stride())
    if size > length:
        shape[axis] = 0
        return x.narrow(axis, 0, 0).unsqueeze(-1).expand(*shape, size)
    shape[axis], strides[axis] = (length - size) // step + 1, strides[axis] * step
    if x.requires_grad:  # So would the gradient of `as_strided`. The compiler fuses this copy into its user.
        starts = torch.arange(shape[axis], device=x.device) * step
        return x.movedim(axis, -1)[..., starts[:, None] + torch.arange(size, device=x.device)].movedim(-2, axis)
    return x.as_strided((*shape, size), (*strides, x.stride(axis)))
