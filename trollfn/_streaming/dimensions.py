"""Follows dimensions through torch's operations, to find the ones that mix positions in time.

Nobody says which dimension of a chunk is time until a trollfn call runs along it. So every dimension is a `Dim`, the
operations say which of those are the same one and which they mix, and the verdict comes at the end.

The rules are lenient. After an operation that they do not know, the result's dimensions are unrelated to any other.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Dim:
    """One dimension. Those that are the same one form a set, as in a union-find structure."""

    def __init__(self) -> None:
        self._parent = self

    @property
    def root(self) -> "Dim":
        while self._parent._parent is not self._parent:
            self._parent = self._parent._parent
        return self._parent

    def join(self, other: "Dim") -> None:
        other.root._parent = self.root


Dims = tuple[Dim, ...]


class Operation(NamedTuple):
    """A call of torch's, with one of its results. `dims_of` gives a tensor's dimensions."""

    name: str
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    operands: Sequence[Tensor]
    result: Tensor
    dims_of: Callable[[Tensor], Dims]

    def argument(self, position: int, default: Any = None, names: Sequence[str] = ("dim", "dims", "axis")) -> Any:
        given = [self.keywords[name] for name in names if name in self.keywords] or self.arguments[position:]
        return given[0] if given else default

    @property
    def dims(self) -> Dims:
        return self.dims_of(self.operands[0])


Effect = tuple[Sequence[Dim] | None, Sequence[Dim]]  # the result's dimensions, if they are known, and the mixed ones


def new_dims(count: int) -> Dims:
    return tuple([Dim() for _ in range(count)])


def broadcast(shape: Sequence[int], tensors: Sequence[Tensor], dims_of: Callable[[Tensor], Dims]) -> Dims:
    """Returns the dimensions of a result of `shape`, each joined with those that line up with it and have its size."""
    dims = new_dims(len(shape))
    for each in tensors:
        for dim, size, other, its_size in zip(
            dims[::-1], shape[::-1], dims_of(each)[::-1], each.shape[::-1], strict=False
        ):
            if size == its_size:
                other.join(dim)
    return dims


def _elementwise(op: Operation) -> Effect:
    shape = op.result.shape
    for each in op.operands:
        if each.ndim > len(shape) or any(a not in (1, b) for a, b in zip(each.shape[::-1], shape[::-1], strict=False)):
            return None, ()
    return broadcast(shape, op.operands, op.dims_of), ()


def _along(position: int, default: int | None = None) -> Callable[[Operation], Effect]:
    """The rule of an operation whose argument at `position` says which dimensions it mixes. None means all."""

    def rule(op: Operation) -> Effect:
        given, dims = op.argument(position, default), op.dims
        if op.name in ("min", "max") and len(op.operands) > 1:
            return _elementwise(op)
        listed = (
            range(len(dims))
            if given is None or isinstance(given, bool)
            else [given]
            if isinstance(given, int)
            else given
        )
        axes = {axis % len(dims) for axis in listed} if dims else set()
        kept = dims if op.result.ndim == len(dims) else [each for at, each in enumerate(dims) if at not in axes]
        return kept, [dims[axis] for axis in axes]

    return rule


def _last(count: Callable[[Operation], int]) -> Callable[[Operation], Effect]:
    """The rule of an operation that mixes some last dimensions."""
    return lambda op: (op.dims, op.dims[len(op.dims) - count(op) :])


def _permuted(op: Operation) -> Effect:
    dims = list(op.dims)
    if op.name in ("T", "t"):
        return dims[::-1], ()
    if op.name == "permute":
        order = op.argument(1)
        return [dims[axis] for axis in (op.arguments[1:] if isinstance(order, int) else order)], ()
    first, second = (-2, -1) if op.name == "mT" else (*op.arguments[1:], *op.keywords.values())
    if not isinstance(first, int):
        return None, ()
    if op.name in ("movedim", "moveaxis"):
        moved = dims.pop(first)
        dims.insert(second % (len(dims) + 1), moved)
    elif dims:
        dims[first], dims[second] = dims[second], dims[first]
    return dims, ()


def _with_a_new_dim(op: Operation) -> Effect:
    dims = list(broadcast(op.operands[0].shape, op.operands, op.dims_of))
    dims.insert(op.argument(1, 0) % op.result.ndim, Dim())
    return dims, ()


def _concatenated(op: Operation) -> Effect:
    dims = broadcast(op.result.shape, op.operands, op.dims_of)
    return dims, [
        op.dims_of(each)[op.argument(1, 0)] for each in op.operands if each.ndim == len(dims) and len(op.operands) > 1
    ]


def _reshaped(op: Operation) -> Effect:
    """Dimensions of size 1 cannot be told apart, so only the others are followed, from each end while they agree."""
    before, after = op.operands[0].shape, op.result.shape
    if before == after:
        return op.dims, ()
    dims = list(new_dims(len(after)))
    old, new = ([at for at, size in enumerate(shape) if size != 1] for shape in (before, after))
    for pairs in (zip(old, new, strict=False), zip(old[::-1], new[::-1], strict=False)):
        for source, target in pairs:
            if before[source] != after[target]:
                break
            dims[target] = op.dims[source]
    return dims, ()


def _indexed(op: Operation) -> Effect:
    dims, index = list(op.dims), op.arguments[1]
    entries = list(index) if isinstance(index, tuple) else [index]
    picks = [each for each in entries if not (each is None or each is Ellipsis or isinstance(each, (int, slice)))]
    if any(getattr(each, "ndim", 1) != 1 or getattr(each, "dtype", None) is torch.bool for each in picks):
        return op.dims if op.name == "setitem" else None, ()  # A mask picks each position by itself.
    kept, mixed = [], []
    for at, entry in enumerate(entries):
        if entry is None:
            kept.append(Dim())
        elif entry is Ellipsis:
            count = len(dims) - sum(each is not None for each in entries[at + 1 :])
            kept, dims = kept + dims[:count], dims[count:]
        else:
            dim = dims.pop(0)
            kept += [] if isinstance(entry, int) else [dim]
            mixed += [] if isinstance(entry, slice) and entry in (slice(None), slice(0, None)) else [dim]
    if op.name == "setitem":
        return op.dims, mixed
    # With an integer beside them, picked dimensions may move to the front.
    return None if len(picks) + sum(isinstance(each, int) for each in entries) > 1 and picks else kept + dims, mixed


def _multiplied(op: Operation) -> Effect:
    left, right = (op.dims_of(each) for each in op.operands[:2])
    if op.name == "linear":
        return [*left[:-1], Dim()], left[-1:]
    batch = left[:-2] if len(left) >= len(right) else right[:-2]
    return [*batch, *left[-2:-1], *right[-1:][: len(right) - 1]], [left[-1], right[-2:][0]]


def _convolved(op: Operation) -> Effect:
    """A kernel that is 1 wide treats each position alone."""
    widths, dims = op.operands[1].shape[2:], op.dims
    return dims, [
        dims[-len(widths) - 1],
        *[dim for dim, width in zip(dims[::-1], widths[::-1], strict=False) if width > 1],
    ]


def _padded(op: Operation) -> Effect:
    pads = op.argument(1, names=["pad"])
    return op.dims, [dim for dim, *ends in zip(op.dims[::-1], pads[::2], pads[1::2], strict=False) if any(ends)]


def _each(names: str, rule: Callable[[Operation], Effect]) -> dict[str, Callable[[Operation], Effect]]:
    return dict.fromkeys(names.split(), rule)


_RESHAPES = "view reshape view_as reshape_as flatten unflatten ravel squeeze"
RULES = {
    **_each("sum nansum mean nanmean prod std var std_mean var_mean logsumexp any all count_nonzero", _along(1)),
    **_each("min max amin amax aminmax argmin argmax median nanmedian flip", _along(1)),
    **_each("cumsum cumprod cummax cummin logcumsumexp softmax log_softmax softmin sort argsort mode", _along(1, -1)),
    **_each("gather index_select narrow select unbind unfold", _along(1, 0)),
    **_each(
        "quantile nanquantile norm linalg_norm linalg_vector_norm roll take_along_dim repeat_interleave", _along(2)
    ),
    **_each("diff topk kthvalue fft_fft fft_ifft fft_rfft fft_irfft", _along(2, -1)),
    **_each("split chunk tensor_split", _along(2, 0)),
    "normalize": _along(2, 1),
    **_each("avg_pool1d max_pool1d adaptive_avg_pool1d adaptive_max_pool1d", _last(lambda op: 1)),
    **_each("avg_pool2d max_pool2d tril triu scaled_dot_product_attention", _last(lambda op: 2)),
    **_each("interpolate instance_norm group_norm", _last(lambda op: op.result.ndim - 2)),
    **_each("layer_norm rms_norm", _last(lambda op: len(op.argument(1, names=["normalized_shape"])))),
    **_each("T mT t permute transpose swapaxes swapdims movedim moveaxis", _permuted),
    **_each("unsqueeze stack", _with_a_new_dim),
    **_each("cat concat concatenate", _concatenated),
    **_each(_RESHAPES, _reshaped),
    **_each("getitem setitem", _indexed),
    **_each("matmul mm bmm mv linear", _multiplied),
    **_each("conv1d conv2d conv3d", _convolved),
    **_each("einsum tensordot outer repeat tile embedding linalg_solve linalg_inv", lambda op: (None, ())),
    "pad": _padded,
}


def effect_of(op: Operation) -> tuple[Dims, Sequence[Dim]]:
    """Returns the result's dimensions, and the ones that the operation mixes."""
    try:
        dims, mixed = RULES.get(op.name, _elementwise)(op)
    except (IndexError, TypeError, ValueError):  # The arguments have a form that the rule does not know.
        dims, mixed = None, ()
    return new_dims(op.result.ndim) if dims is None or len(dims) != op.result.ndim else tuple(dims), mixed
