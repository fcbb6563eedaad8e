"""Defines the power sums that every moment is computed from, and the public `Moments`.

The sums are of (x - anchor)^k, where the *anchor* is a reference value close to the data. They need no division to take
in a value, and lose no digits to the data's level. They lose digits only when the anchor lies far from the mean, by a
factor of at most the count. So a *run* (a few consecutive values) is summed about one of its values, and each merge
moves the anchor to the mean.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.intrinsics import divide_finite_by, is_finite, one_over
from trollfn._ir.monoids import choose
from trollfn._ir.tracer import Symbol
from trollfn._stats.arithmetic import added


class Moments(NamedTuple):
    """The moments of a set of values, for each element of a tensor. `chan_merge` merges two of them.

    The set's mean is `mean + residual`. Keeping it in two parts makes a merge as accurate at level 1e6 as at 0.

    Attributes:
        count: The number of values. An empty set has the count 0, and any finite mean.
        mean: The main part of the mean.
        residual: The rest of the mean.
        m2: The sum of the squared deviations from the mean, so the sample variance is `m2 / (count - 1)`.
        m3: The sum of their cubes, or None.
        m4: The sum of their fourth powers, or None.
    """

    count: Tensor  # type: ignore[assignment]
    mean: Tensor
    residual: Tensor
    m2: Tensor
    m3: Tensor | None = None
    m4: Tensor | None = None

    @classmethod
    def of(cls, x: Tensor, order: int = 2) -> "Moments":
        """Makes each element of `x` a set of its own.

        Args:
            x: A floating-point tensor. NaN and ±inf give empty sets.
            order: The highest moment to keep: 2, 3 or 4.

        Returns:
            `Moments` whose fields have the shape of `x`.

        Examples:
            >>> trollfn.Moments.of(torch.tensor([3.0, torch.nan])).count
            tensor([1., 0.])
        """
        if not isinstance(x, (Tensor, Symbol)) or not x.is_floating_point():
            raise TypeError(f"Moments.of: x must be a floating-point tensor, got {getattr(x, 'dtype', type(x))}")
        if order not in (2, 3, 4):
            raise ValueError(f"Moments.of: order must be 2, 3 or 4, got {order!r}")
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        valid, zero = is_finite(x), torch.zeros_like(x)
        return cls(valid.to(x.dtype), x.where(valid, 0), *[zero] * order)


class Powers(NamedTuple):
    """Power sums of d = x - anchor. The anchor may be a position, so that positions are subtracted as integers."""

    count: Tensor  # type: ignore[assignment]
    anchor: Tensor
    sums: tuple[Tensor, ...]  # Σ d, Σ d², ...


def shifted(count: Tensor, sums: Sequence[Tensor], shift: Tensor) -> tuple[Tensor, ...]:
    """Returns the power sums after every deviation has grown by `shift`, using Pascal's triangle."""
    moved = [count, *sums]
    for lowest in range(1, len(moved)):
        for power in reversed(range(lowest, len(moved))):
            moved[power] = moved[power] + shift * moved[power - 1]
    return tuple(moved[1:])


def kept_anchor(a: Powers, b: Powers) -> tuple[Tensor, Tensor]:
    """Returns the anchor of the first non-empty side, and how much the deviations of `b` grow about it."""
    shift = torch.where(a.count * b.count > 0, b.anchor - a.anchor, 0)
    return torch.where(a.count > 0, a.anchor, b.anchor), shift.to(a.count.dtype)


def centred_anchor(a: Powers, b: Powers) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mean of both sides as the new anchor, and how much each side's deviations grow."""
    base, gap = kept_anchor(a, b)
    move = (a.sums[0] + b.sums[0] + b.count * gap) * one_over((a.count + b.count).clamp(min=1))
    anchor = base + move.to(base.dtype)
    shift_a, shift_b = (torch.where(side.count > 0, side.anchor - anchor, 0).to(move.dtype) for side in (a, b))
    return anchor, shift_a, shift_b


def shares(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each weight's share of their total, or zeros if the total is 0."""
    scale = (a + b).where(a + b != 0, 1).reciprocal()
    return a * scale, b * scale


def weighted_anchor(a: Powers, b: Powers) -> tuple[Tensor, Tensor, Tensor]:
    """Works like `centred_anchor` for counts that are weights.

    A zero weight has a derivative, so its side moves too.
    """
    base, real = torch.where(a.count >= b.count, a.anchor, b.anchor), a.count.dtype
    first, second = (side.sums[0] + side.count * (side.anchor - base).to(real) for side in (a, b))
    total = a.count + b.count
    anchor = base + ((first + second) * total.where(total != 0, 1).reciprocal()).detach().to(base.dtype)
    return anchor, (a.anchor - anchor).to(real), (b.anchor - anchor).to(real)


def merge(a: Powers, b: Powers, centre: Callable[..., tuple[Tensor, Tensor, Tensor]] = centred_anchor) -> Powers:
    anchor, shift_a, shift_b = centre(a, b)
    return Powers(
        a.count + b.count, anchor, added(shifted(a.count, a.sums, shift_a), shifted(b.count, b.sums, shift_b))
    )


def join(a: Powers, b: Powers) -> Powers:
    """Merges more cheaply than `merge`. It is accurate if `b` holds no more than a run."""
    anchor, shift = kept_anchor(a, b)
    return Powers(a.count + b.count, anchor, added(a.sums, shifted(b.count, b.sums, shift)))


def started(powers: Powers, x: Tensor) -> Powers:
    return powers._replace(anchor=torch.where(powers.count > 0, powers.anchor, x))


def deviation(powers: Powers, valid: Tensor, x: Tensor) -> Tensor:
    return torch.where(valid, (x - powers.anchor).to(powers.count.dtype), 0)


def pushed(powers: Powers, valid: Tensor, d: Tensor) -> Powers:
    """Returns the sums with one more value, whose `deviation` is `d`."""
    square = d * d
    terms = (d, square, square * d, square * square)[: len(powers.sums)]
    return Powers(powers.count + valid.to(d.dtype), powers.anchor, added(powers.sums, terms))


def of_one(x: Tensor, order: int, real: torch.dtype) -> Powers:
    return Powers(torch.ones_like(x, dtype=real), x, (torch.zeros_like(x, dtype=real),) * order)


def as_moments(powers: Powers) -> Moments:
    """Converts power sums to central moments. The set must not be empty."""
    count, anchor, sums = powers
    offset = divide_finite_by(sums[0], count)
    if len(sums) == 2:  # The first sum about the mean is 0, which spares two steps.
        return Moments(count, anchor, offset, (sums[1] - sums[0] * offset).clamp(min=0))
    return Moments(count, anchor, offset, *shifted(count, sums, -offset)[1:])


def not_empty(powers: Powers) -> Powers:
    """Replaces a count of 0 with 1."""
    return powers._replace(count=powers.count.where(powers.count > 0, 1))


def from_moments(moments: Moments) -> Powers:
    anchor = moments.mean + moments.residual.to(moments.mean.dtype)
    rest = (moments.mean - anchor).to(moments.residual.dtype) + moments.residual
    central = [each for each in (moments.m2, moments.m3, moments.m4) if each is not None]
    return Powers(moments.count, anchor, shifted(moments.count, [torch.zeros_like(rest), *central], rest))


def chan_merge(a: Sequence[Tensor], b: Sequence[Tensor]) -> list[Tensor]:
    """Merges two `Moments`, each given as a sequence of its fields."""
    both = as_moments(not_empty(merge(from_moments(Moments(*a)), from_moments(Moments(*b)))))
    return list(choose(Moments(*b).count > 0, choose(Moments(*a).count > 0, both[: len(a)], tuple(b)), tuple(a)))
