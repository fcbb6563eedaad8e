"""Associative scans, and the sliding-window and range reductions that are built from them.

Elements are lists of tensors with time last. A `Combine` takes the earlier elements first.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from trollfn._eager.basics import padded, taken, widest
from trollfn._ir.portable import where

Leaves = Sequence[Tensor]
Merge = Callable[[Leaves, Leaves], Leaves]
Named = Literal["sum", "min", "max"]
Combine = Merge | Named


def running_sum(x: Tensor) -> Tensor:
    if x.device.type == "cpu" or not x.is_floating_point():
        return x.cumsum(-1)  # A CPU accumulates in float64 already.
    return x.cumsum(-1, dtype=widest(x.device)).to(x.dtype)


_RUNNING: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": running_sum,
    "min": lambda x: x.cummin(-1).values,
    "max": lambda x: x.cummax(-1).values,
}
_PAIRWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "min": torch.minimum,
    "max": torch.maximum,
}
NAMES = tuple(_RUNNING)


def merge_of(combine: Combine) -> Merge:
    if isinstance(combine, str):
        return lambda a, b: [_PAIRWISE[combine](left, right) for left, right in zip(a, b, strict=True)]
    return combine


def _part(leaves: Leaves, start: int | None, stop: int | None, step: int = 1) -> Leaves:
    return [leaf[..., start:stop:step] for leaf in leaves]


def _joined(*parts: Leaves, dim: int = -1) -> Leaves:
    return [torch.cat(pieces, dim) for pieces in zip(*parts, strict=True)]


def flipped(leaves: Leaves) -> Leaves:
    return [leaf.flip(-1) for leaf in leaves]


def scan(combine: Combine, leaves: Leaves) -> Leaves:
    """Returns the inclusive scan. It takes linear work, by scanning adjacent pairs and then filling in between them."""
    if combine in ("min", "max") and torch.compiler.is_exporting():  # ONNX has no running extreme.
        combine = merge_of(combine)
    if isinstance(combine, str):
        return [_RUNNING[combine](leaf) for leaf in leaves]
    length = leaves[0].shape[-1]
    if torch.compiler.is_compiling():
        return _scan_by_doubling(combine, leaves)
    if length < 2:
        return leaves
    odd = scan(combine, combine(_part(leaves, 0, -1, 2), _part(leaves, 1, None, 2)))
    even = _joined(_part(leaves, 0, 1), combine(_part(odd, 0, (length - 1) // 2), _part(leaves, 2, None, 2)))
    woven = [torch.stack(pair, -1).flatten(-2) for pair in zip(_part(even, 0, length // 2), odd, strict=True)]
    return _joined(woven, _part(even, -1, None)) if length % 2 else woven


def _scan_by_doubling(merge: Merge, leaves: Leaves) -> Leaves:
    """Computes a Hillis-Steele scan, for use under torch.compile.

    It does more work, but its graph depends only on the length's bit count, whereas halving depends on every bit.
    """
    position = torch.arange(leaves[0].shape[-1], device=leaves[0].device)
    distance = 1
    while distance < leaves[0].shape[-1]:
        merged = merge([leaf[..., (position - distance).clamp(min=0)] for leaf in leaves], leaves)
        leaves = [where(position >= distance, new, old) for new, old in zip(merged, leaves, strict=True)]
        distance *= 2
    return leaves


def _suffix_scan(combine: Combine, leaves: Leaves) -> Leaves:
    swapped = combine if isinstance(combine, str) else lambda later, earlier: combine(earlier, later)
    return flipped(scan(swapped, flipped(leaves)))


def _in_blocks(leaves: Leaves, block: int, zeros: bool) -> Leaves:
    """Reshapes time to [..., blocks, block], padding with zeros or with the last element."""
    length = leaves[0].shape[-1]
    blocks = (length + block - 1) // block
    if torch.compiler.is_compiling():
        device = leaves[0].device
        position = torch.arange(blocks, device=device)[:, None] * block + torch.arange(block, device=device)
        held = [leaf[..., position.clamp(max=length - 1)] for leaf in leaves]
        return [where(position < length, leaf, leaf.new_zeros(())) for leaf in held] if zeros else held
    if extra := blocks * block - length:
        ends = [torch.zeros_like(end) if zeros else end.detach() for end in _part(leaves, -1, None)]
        leaves = _joined(leaves, [end.expand(*end.shape[:-1], extra) for end in ends])
    return [leaf.unflatten(-1, (blocks, block)) for leaf in leaves]


def _from_blocks(leaves: Leaves, length: int) -> Leaves:
    if torch.compiler.is_compiling():
        position, block = torch.arange(length, device=leaves[0].device), leaves[0].shape[-1]
        return [leaf[..., position // block, position % block] for leaf in leaves]
    return [leaf.flatten(-2)[..., :length] for leaf in leaves]


def block_prefix_suffix(combine: Combine, leaves: Leaves, block: int) -> tuple[Leaves, Leaves]:
    length = leaves[0].shape[-1]
    blocks = _in_blocks(leaves, block, zeros=combine == "sum")
    if isinstance(combine, str):
        suffix = _suffix_scan(combine, blocks)
    else:
        # A function has no known identity to fill the last block with, so a flag marks the real elements.
        def merge_real(a: Leaves, b: Leaves) -> Leaves:
            return [a[0], *(where(b[0], both, left) for both, left in zip(combine(a[1:], b[1:]), a[1:], strict=True))]

        real = _in_blocks([torch.ones(length, dtype=torch.bool, device=leaves[0].device)], block, zeros=True)
        suffix = _suffix_scan(merge_real, [*real, *blocks])[1:]
    return _from_blocks(scan(combine, blocks), length), _from_blocks(suffix, length)


def trailing(combine: Combine, leaves: Leaves, window: int) -> Leaves:
    """Reduces the window that ends at each position, by combining a block's suffix with the next block's prefix."""
    length = leaves[0].shape[-1]
    if window >= length:
        return scan(combine, leaves)
    if window == 1:
        return leaves
    blocks = _in_blocks(leaves, window, zeros=False)
    prefix = scan(combine, blocks)
    # The last block is no window's first, and a window that fills a block needs no suffix.
    suffix = _suffix_scan(combine, [leaf[..., :-1, 1:] for leaf in blocks])
    later = [leaf[..., 1:, :] for leaf in prefix]
    straddling = _joined(merge_of(combine)(suffix, _part(later, 0, -1)), _part(later, -1, None))
    return _from_blocks(_joined([leaf[..., :1, :] for leaf in prefix], straddling, dim=-2), length)


def over_ranges(
    merge: Merge, leaves: Leaves, low: Tensor, high: Tensor, longest: int, empty: Sequence[float]
) -> Leaves:
    """Merges each range [low, high) of at most `longest` positions, in order. Neither bound may decrease.

    A range consists of whole pairs of positions, and perhaps one more position at each end. The sum of the indices of
    its first and last pair identifies its range of pairs, so those ranges form a smaller problem of the same kind.
    """
    length = leaves[0].shape[-1]
    leaves = [padded(leaf, 0, 2 - length % 2, nothing) for leaf, nothing in zip(leaves, empty, strict=True)]

    def loose(bound: Tensor, position: Tensor) -> Leaves:
        position = position.where((bound % 2 == 1) & (low < high), length)
        return [taken(leaf, position) for leaf in leaves]

    total = loose(low, low)
    if longest > 1:
        first, last = torch.broadcast_tensors((low + 1) // 2, high // 2)
        sums = first + last
        coarse = [sums.new_zeros(*sums.shape[:-1], length + 2).scatter(-1, sums, each) for each in (first, last)]
        pairs = merge(_part(leaves, 0, None, 2), _part(leaves, 1, None, 2))
        middles = over_ranges(merge, pairs, coarse[0], coarse[1], longest // 2, empty)
        total = merge(total, [taken(leaf, sums) for leaf in middles])
    return merge(total, loose(high, high - 1))


def over_any_ranges(
    merge: Merge, leaves: Leaves, low: Tensor, high: Tensor, longest: int, empty: Sequence[float]
) -> Leaves:
    """Like `over_ranges`, for any number of ranges in any order. Each climbs a binary tree from both of its ends."""
    length = leaves[0].shape[-1]
    leaves = [padded(leaf, 0, 2 - length % 2, nothing) for leaf, nothing in zip(leaves, empty, strict=True)]

    def loose(bound: Tensor, position: Tensor) -> Leaves:
        position = position.where((bound % 2 == 1) & (low < high), length)
        return [taken(leaf, position) for leaf in leaves]

    total = loose(low, low)
    if longest > 1:
        pairs = merge(_part(leaves, 0, None, 2), _part(leaves, 1, None, 2))
        total = merge(total, over_any_ranges(merge, pairs, (low + 1) // 2, high // 2, longest // 2, empty))
    return merge(total, loose(high, high - 1))


def window_count(flags: Tensor, before: int, after: int) -> Tensor:
    """Counts the flags set in [t - before, t + after]. Integers are exact, so subtracting cumulative sums is safe."""
    length = flags.shape[-1]
    before, after = min(before, length), min(after, length)
    padded = torch.nn.functional.pad(flags, (before + 1, max(after, 0)))
    total = padded.cumsum(-1, dtype=torch.int32 if length < 2**31 else torch.int64)
    window = max(before + after + 1, 0)
    return total[..., window : window + length] - total[..., :length]


def _compose(first: Leaves, second: Leaves) -> Leaves:
    return [first[0] * second[0], second[0] * first[1] + second[1]]


def affine(a: Tensor, b: Tensor) -> Tensor:
    """y[t] = a[t] * y[t-1] + b[t], from y[0] = b[0]."""
    first = torch.arange(b.shape[-1], device=b.device) == 0
    return scan(_compose, [a.expand_as(b).masked_fill(first, 0), b])[1]


def _compose_unless_cut(first: Leaves, second: Leaves) -> Leaves:
    kept = [each.masked_fill(second[2], 0) for each in first[:2]]
    return [*_compose(kept, second), first[2] | second[2]]


def restarting_affine(a: Tensor, b: Tensor, cuts: Tensor) -> Tensor:
    """Like `affine`, but restarts at each cut. A factor of 0 there would still let NaN and infinity through."""
    return scan(_compose_unless_cut, [a.expand_as(b), b, cuts.expand_as(b)])[1]


def affine_in_place(a: Tensor, b: Tensor) -> None:
    """Computes `affine` in place in `b`. It is several times faster, but is not differentiable."""
    if b.shape[-1] > 1:
        odd_a, odd_b = a[..., 1::2], b[..., 1::2]
        pairs = odd_b.addcmul(odd_a, b[..., :-1:2])  # Dense, so that each round touches half the memory of the last.
        affine_in_place(odd_a * a[..., :-1:2], pairs)
        odd_b.copy_(pairs)
        b[..., 2::2].addcmul_(a[..., 2::2], b[..., 1:-1:2])
