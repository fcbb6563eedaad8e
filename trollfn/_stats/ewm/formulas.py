"""Defines the exponentially weighted statistics as sequences of linear recurrences.

A *link* is one recurrence y = a y + b, whose coefficients may depend on earlier links. An *anchor* is an earlier value
of the series, from which differences are taken.

The first link is the total weight so far. It gives each new value's share q, and the old values' share p = 1 - q:

    mean       m = p m + q x
    co-moment  V = p V + p q dx dy,  with dx = x - (the mean before x)
    pairs      P = p² P + 2 p q,     the weight on pairs of different values; V / P is the unbiased estimate

A missing value has p = 1, so nothing underflows during a gap. dx comes from x's difference from an earlier value,
never from the mean itself, so the data's level costs no digits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._cached import cached_property
from trollfn._ir.intrinsics import one_over, share_of, tidied, zero
from trollfn._ir.monoids import Values
from trollfn._ir.recurrences import Link, is_always, link, tally
from trollfn._stats.arithmetic import added, all_finite, correlation, is_spread, nan_unless

Products = tuple[tuple[int, int], ...]


class Rules(NamedTuple):
    """The run-time scalars: options that a kernel reads as arguments, so that changing them never recompiles it."""

    adjust: Any
    ignore_na: Any
    bias: Any
    min_periods: Any
    eps: Any
    fill_value: Any
    alpha: Any


class Weighted(NamedTuple):
    """An exponentially weighted statistic.

    products: the pairs of series whose co-moments it needs.
    finish(moments, deviation, eps): its value, from those and x's distance from its mean. None for sum and mean.
    answers(steps, more): its outputs, in place of a finish. It gets `more` extra inputs, which are never missing.
    has_remainders: those inputs are the remainders of the series. See `large_integers`.
    """

    series: int = 1
    products: Products = ()
    finish: Callable[[Values, Tensor, Tensor], Tensor] | None = None
    is_total: bool = False
    is_ratio: bool = False  # It is a ratio of co-moments, so the bias correction cancels.
    answers: Callable[["Steps", Values], Values] | None = None
    more: int = 0
    has_remainders: bool = False


def _zscore(moments: Values, deviation: Tensor, eps: Tensor) -> Tensor:
    scale = moments[0].sqrt() + eps
    return nan_unless(is_spread(scale), deviation / scale)


STATISTICS = {
    "sum": Weighted(is_total=True),
    "mean": Weighted(),
    "var": Weighted(1, ((0, 0),), lambda moments, deviation, eps: moments[0]),
    "std": Weighted(1, ((0, 0),), lambda moments, deviation, eps: moments[0].sqrt()),
    "zscore": Weighted(1, ((0, 0),), _zscore),
    "cov": Weighted(2, ((0, 1),), lambda moments, deviation, eps: moments[0]),
    "corr": Weighted(2, ((0, 0), (1, 1), (0, 1)), lambda moments, deviation, eps: correlation(*moments), is_ratio=True),
}


class Shares(NamedTuple):
    p: Tensor
    q: Tensor

    def link(self, name: str, b: Tensor) -> Link:
        return link(name, self.p, self.q, b)

    @property
    def of_pairs(self) -> tuple[Tensor, Tensor]:
        """The factor of the link P, and 1 minus that factor."""
        return self.p * self.p, self.q * (1 + self.p)


def shares_of(old: Tensor, new: Tensor, valid: Tensor, may_vanish: bool) -> Shares:
    """Returns the shares of the old and the new weight. With `may_vanish`, two zero weights make this a first value."""
    new = torch.where(old + new > 0, new, 1) if may_vanish else new
    return Shares(
        torch.where(valid, old * (old + new).reciprocal(), 1), torch.where(valid, share_of(new, old + new), 0)
    )


class Ageing:
    """Describes how one step decays the weights.

    If `alpha` is None, the scalar in `rules` is used, which has already been checked. A NaN alpha decays nothing, and
    makes its position missing.
    """

    def __init__(self, alpha: Tensor | None, valid: Tensor, rules: Rules, real: torch.dtype) -> None:
        self.rules, self.is_checked = rules, alpha is None
        self.sound = None
        if alpha is None:
            alpha = rules.alpha
        else:
            in_range, is_missing = (alpha >= 0) & (alpha <= 1), alpha != alpha
            alpha, self.sound, valid = alpha.where(in_range, 0), in_range | is_missing, valid & ~is_missing
        self.valid = valid
        self.decay, self.alpha = (1 - alpha).to(real), alpha.to(real)  # A float64 alpha is rounded only now.
        self.new = torch.where(rules.adjust, 1, self.alpha)

    @property
    def kept(self) -> tuple[Tensor, Tensor]:
        """The factor that multiplies a running total at this step, and 1 minus that factor."""
        adjust, ignore_na = self.rules.adjust, self.rules.ignore_na
        kept = torch.where(self.valid, torch.where(adjust, self.decay, 0), torch.where(ignore_na, 1, self.decay))
        lost = torch.where(self.valid, torch.where(adjust, self.alpha, 1), torch.where(ignore_na, 0, self.alpha))
        return kept, lost

    def shares(self, weight: Tensor) -> Shares:
        """Returns the step's shares, given the total weight before the step."""
        if is_always(self.rules.adjust):  # The total then lies between 1 and the length.
            old = weight * self.decay
            q = one_over(old + 1)
            return Shares(torch.where(self.valid, old * q, 1), torch.where(self.valid, q, 0))
        return shares_of(weight * self.decay, self.new, self.valid, may_vanish=not self.is_checked)


class Spread(NamedTuple):
    """The spread within a block of values that enters a recurrence as one step."""

    above: Values  # how far each series' last value lies above the block's mean
    moments: Values
    pairs: Tensor


class MomentLinks(NamedTuple):
    surprises: list[Tensor]  # each series' dx
    above: list[Link]
    moments: list[Link]
    pairs: Link


def anchors_of(series: Values, moves: Tensor, name: str = "last") -> list[Link]:
    """Returns, for each series, a link that holds its value at the last step where `moves` was true."""
    taken = moves.to(series[0].dtype)
    return [link(f"{name} {index}", 1 - taken, taken, x.where(moves, 0)) for index, x in enumerate(series)]


def flatness(x: Tensor, valid: Tensor, is_first: Tensor, is_flat_inside: Tensor) -> tuple[Link, Link]:
    """Returns a link for the last value, and one that is 1 while all values are equal. A step may stand for several."""
    (last,), takes_part = anchors_of([x], valid), valid & is_flat_inside
    stays = (~valid | (takes_part & ~is_first & (x == last.before))).to(x.dtype)
    return last, link("flat", stays, 1 - stays, (takes_part & is_first).to(x.dtype))


def changes_of(series: Values, valid: Tensor, anchors: Sequence[Link]) -> list[Tensor]:
    return [torch.where(valid, x - anchor.before, 0) for x, anchor in zip(series, anchors, strict=True)]


def pairs_link(shares: Shares, own: Tensor) -> Link:
    return link("pairs", *shares.of_pairs, shares.q * (shares.q * own + 2 * shares.p))


def moment_links(
    shares: Shares, changes: Values, products: Products, own: Spread, pairs: Link | None = None, stays: Any = None
) -> MomentLinks:
    """Builds the links of the co-moments. Where `stays` is true, the anchor does not move to the new value."""
    p, q = shares
    moved = p if stays is None else torch.where(stays, -q, p)
    above = [shares.link(f"above {i}", q * own.above[i] + moved * change) for i, change in enumerate(changes)]
    dx = [change - own.above[i] + above[i].before for i, change in enumerate(changes)]
    moments = [
        shares.link(f"moment {i}{j}", q * inner + p * q * dx[i] * dx[j])
        for (i, j), inner in zip(products, own.moments, strict=True)
    ]
    return MomentLinks(dx, above, moments, pairs or pairs_link(shares, own.pairs))


class Steps:
    """Builds the links of a statistic, each when it is first used.

    With `uneven` weights, a value may weigh almost nothing compared with those before it. Using it as the anchor would
    lose digits in proportion to its distance from them, so the anchor waits for a value that weighs enough.
    """

    def __init__(
        self,
        statistic: Weighted,
        inputs: Values,
        alpha: Tensor | None,
        rules: Rules,
        uneven: bool,
        acc_dtype: torch.dtype,
        has_float64: bool,
    ) -> None:
        series, more = inputs[: statistic.series], inputs[statistic.series :]
        self.acc_dtype, self.has_float64 = acc_dtype, has_float64
        self._remainders = more[: statistic.series] if statistic.has_remainders else []
        self.statistic, self.series, self.rules, self._uneven = statistic, series, rules, uneven
        self.real = series[0].dtype
        self.ageing = Ageing(alpha, all_finite(series), rules, self.real)
        self.valid = self.ageing.valid
        self.taken, sound = self.valid.to(self.real), self.ageing.sound
        # From an alpha out of range onward, the count is NaN.
        self.count = tally("count", self.taken if sound is None else nan_unless(sound, self.taken)).after

    @cached_property
    def weight(self) -> Link:
        return link("weight", *self.ageing.kept, self.taken)

    @cached_property
    def shares(self) -> Shares:
        return self.ageing.shares(self.weight.before)

    @cached_property
    def total(self) -> Link:
        """The weighted sum."""
        return link("total", *self.ageing.kept, self.series[0].where(self.valid, 0))

    def mean_of(self, x: Tensor, shares: Shares) -> Tensor:
        """Returns the weighted mean. While all values are equal, it rounds in `acc_dtype` to exactly that value."""
        x = x.where(self.valid, 0)
        if self.real == torch.float32 and self.has_float64:
            # Shares that add up to 1 in float64 leave a float32 as it is.
            is_small = shares.q < 0.5
            lesser = shares.q.where(is_small, shares.p).double()
            shares, x = Shares((1 - lesser).where(is_small, lesser), lesser.where(is_small, 1 - lesser)), x.double()
        mean = shares.link("total", shares.q * x).after
        if self.acc_dtype == torch.float32:
            return mean.to(self.real)
        last, is_flat = flatness(x.detach(), self.valid, self.count == 1, self.valid)
        return tidied(mean, last.after.where(is_flat.after > 0, mean))

    @cached_property
    def _pairs(self) -> Link:
        return pairs_link(self.shares, zero(self.taken))

    @cached_property
    def _moves(self) -> Tensor:
        q = self.shares.q  # 1 - P is the weight of a typical value.
        return (q > 0) & (4 * q >= 1 - self._pairs.before) if self._uneven else self.valid

    @cached_property
    def anchors(self) -> list[Link]:
        return anchors_of(self.series, self._moves)

    @cached_property
    def links(self) -> MomentLinks:
        shares, products, nothing = self.shares, self.statistic.products, zero(self.taken)
        own = Spread([nothing] * len(self.series), [nothing] * len(products), nothing)
        changes = changes_of(self.series, self.valid, self.anchors)
        if rests := self._remainders:
            changes = added(changes, changes_of(rests, self.valid, anchors_of(rests, self._moves, "remainder")))
        return moment_links(shares, changes, products, own, *((self._pairs, ~self._moves) if self._uneven else ()))

    @property
    def deviation(self) -> Tensor:
        return self.shares.p * self.links.surprises[0]

    def finished(self, moments: Values, pairs: Tensor, deviation: Tensor) -> Tensor:
        assert self.statistic.finish is not None
        if not self.statistic.is_ratio:
            divisor = torch.where(self.rules.bias, 1, nan_unless(pairs > 0, pairs))
            moments = [moment / divisor for moment in moments]
        return self.statistic.finish(moments, nan_unless(self.valid, deviation), self.rules.eps)

    @property
    def sizes(self) -> list[Tensor]:
        """Magnitudes for the range check. Float32 is safe while each is 0 or within `recurrences.WATCHED`."""
        links, (p, q), products = self.links, self.shares, self.statistic.products
        pairs, has_past = links.pairs.after, (self.count > 1) & (self.ageing.decay > 0)
        sizes = [(pairs * 2.0**18 + 2.0**-120).where(has_past, 0)]  # Over a long gap the old weight vanishes.
        for (i, j), moment in zip(products, links.moments, strict=True):
            if i == j or len(products) == 1:  # The second term shows a change whose square has vanished.
                sizes.append(moment.after.abs() * 2.0**43 + (p * q * links.surprises[i]).abs())
        return sizes

    @property
    def present(self) -> Tensor:
        return self.count.ge(self.rules.min_periods)

    def _values(self, more: Values) -> Values:
        if self.statistic.answers is not None:
            return self.statistic.answers(self, more)
        if self.statistic.finish is None:
            return [self.total.after if self.statistic.is_total else self.mean_of(self.series[0], self.shares)]
        return [self.finished([each.after for each in self.links.moments], self.links.pairs.after, self.deviation)]

    def answer(self, more: Values) -> Values:
        values = self._values(more)
        fill = self.rules.fill_value
        if self.ageing.sound is not None:
            fill = torch.where(self.count == self.count, fill, math.nan)
        return [value.where(self.present, fill) for value in values]
