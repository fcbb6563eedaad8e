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
    """Merges the moments of two sets of values into those of their union, by Chan's formulas.

    It is associative and commutative up to rounding, so it can be the `merge` of a `Statistic`.

    Args:
        a: The moments of one set.
        b: The moments of the other, up to the same order. Its fields broadcast with those of `a`.

    Returns:
        The `Moments` of both sets together.

    Examples:
        >>> a, b = trollfn.Moments.of(torch.tensor(1.0)), trollfn.Moments.of(torch.tensor(5.0))
        >>> both = trollfn.chan_merge(a, b)
        >>> both.mean + both.residual, both.m2 / (both.count - 1)
        (tensor(3.), tensor(8.))
    """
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
    """Combines every prefix of `elems` along `dim`, as `cumsum` does with addition.

    If `combine` is elementwise and the leaves have one shape, it runs as one kernel, as a `Statistic` does.

    Args:
        combine: A function that takes two pytrees like `elems`, the one that the scan met first and then the other,
            and returns a third. It must be associative, but need not commute. It must treat `dim` and the
            dimensions before it as batch dimensions. It may also be "sum", "min" or "max".
        elems: A tensor, or a pytree of tensors. NaN is a value here, and is not skipped.
        reverse: Whether to start at the last position. Each result stays at its own position.

    Returns:
        A pytree with the structure and shapes of `elems`.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.associative_scan(torch.mul, x)
        tensor([ 1.,  2.,  8., 64.])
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
    """Cuts `elems` into blocks, and combines every prefix and every suffix inside each block.

    Args:
        combine: An associative function of two pytrees like `elems`, or one of "sum", "min" and "max". It is as in
            `associative_scan`, and always gets the earlier elements first.
        elems: A tensor, or a pytree of tensors. NaN is a value here, and is not skipped.
        block: The number of positions in a block. The last block may be shorter.

    Returns:
        Two pytrees like `elems`. The first combines each block's elements up to each position, and the second those
        from each position on.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.block_prefix_suffix("sum", x, 2)
        (tensor([ 1.,  3.,  4., 12.]), tensor([ 3.,  2., 12.,  8.]))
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
    """Combines the last `window` elements at each position, in order.

    The first windows hold as many elements as there are. The work is about five merges for each element, whatever
    the window.

    Args:
        combine: An associative function of two pytrees like `elems`, or one of "sum", "min" and "max". It is as in
            `associative_scan`, and always gets the earlier elements first.
        elems: A tensor, or a pytree of tensors. NaN is a value here, and is not skipped.
        window: The number of positions in a window.

    Returns:
        A pytree with the structure and shapes of `elems`.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.rolling_reduce(torch.mul, x, 2)
        tensor([ 1.,  2.,  8., 32.])
    """
    elements = Elements("rolling_reduce", combine, elems, dim)
    window = checks.integer("rolling_reduce", "window", window, 1)
    if (fused := elements.fused(Windows(window - 1, 0))) is not None:
        return fused
    result: Tree = elements.result(scans.trailing(elements.combine, elements.leaves, window))
    return result


@_primitive("use rolling_apply")
def windows(x: Tensor, size: int, step: int = 1, *, dim: int = -1) -> Tensor:
    """The complete windows of a series, as a view that copies nothing.

    Args:
        size: The number of positions in a window.
        step: The distance between the starts of two windows.

    Returns:
        A view of `x` in which `dim` counts the windows, and a new last dimension holds each window's values.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 4.0, 8.0])
        >>> trollfn.windows(x, 3)
        tensor([[1., 2., 4.],
                [2., 4., 8.]])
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
