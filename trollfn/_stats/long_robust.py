"""Defines the statistics of `robust.py` for windows that are too long to sort afresh for each output.

A search first finds a few of a window's order statistics. A median deviation needs nothing else. A trimmed mean, and
the gradients of both, then take those as the side inputs of one pass over the window. Spearman's correlation sums the
products of ranks that a kernel keeps up to date.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trollfn._ir.direct import Window
from trollfn._ir.intrinsics import is_finite, shifted_bits
from trollfn._ir.monoids import Values, choose
from trollfn._ir.program import Program
from trollfn._ir.selections import OrderSearch, RankSums
from trollfn._ir.tracer import trace
from trollfn._stats import robust
from trollfn._stats.arithmetic import correlation, nan_unless, zero_unless
from trollfn._stats.direct import Differentiable
from trollfn._stats.means import SHRINK
from trollfn._stats.quantiles import SelectConfig, answer_of, key_program, status_of
from trollfn._stats.robust import Numbers


def _traced(formula: Callable[..., Values], setting: SelectConfig, **groups: Any) -> Program:
    return trace(formula, setting.real, **groups, numbers=[setting.wide] * len(Numbers._fields))


def _search(setting: SelectConfig, *formulas: Callable[..., Values], most_rounds: Callable[[int], int]) -> OrderSearch:
    start, places, advance, finish = formulas
    window = [setting.index] * 3
    first = _traced(start, setting, window=window)
    return OrderSearch(
        setting.real,
        setting.index,
        key_program(setting),
        first,
        _traced(places, setting, window=window, state=first.dtypes),
        _traced(advance, setting, window=window, state=first.dtypes, values=[setting.real] * 2),
        _traced(finish, setting, window=window, state=first.dtypes),
        most_rounds,
    )


def _passes(window: Values, numbers: Values, setting: SelectConfig) -> Tensor:
    present, sound = status_of(window, numbers, setting.propagate)
    return present & sound


@functools.cache
def trimmed_ends(setting: SelectConfig) -> OrderSearch:
    """Returns the search for the least and the greatest value that is kept, the rank of the least, and how many are.

    If none is kept, or the output is absent or undefined, that number is 0 and both values are the output itself.
    """

    def start(window: Values, numbers: Values) -> Values:
        nothing = torch.zeros_like(window[0], dtype=setting.real)
        return [window[0] > 0, nothing, nothing]

    def places(window: Values, state: Values, numbers: Values) -> Values:
        return robust.kept_ranks(window[0], Numbers(*numbers))

    def advance(window: Values, state: Values, values: Values, numbers: Values) -> Values:
        return [torch.zeros_like(state[0]), *values]

    def finish(window: Values, state: Values, numbers: Values) -> Values:
        first, last = places(window, state, numbers)
        ends = [answer_of(nan_unless(first <= last, end), window, numbers, setting.propagate)[0] for end in state[1:]]
        size = zero_unless(_passes(window, numbers, setting), last - first + 1)
        return [*ends, first.to(setting.real), size.to(setting.real)]

    return _search(setting, start, places, advance, finish, most_rounds=lambda size: 1)


class TrimmedMean(Differentiable):
    """The last side inputs are the outputs of `trimmed_ends`."""

    def value(self, window: Window) -> Values:
        """Sums the values strictly between the two ends, and then adds as many copies of each end as are kept."""
        (raw,), (low, high, first, size) = window.values, window.sides
        largest = torch.finfo(raw.dtype).max
        x = raw.clamp(-largest, largest).where(self.counts(raw), largest)  # It is finite, so flags can multiply it.
        scale = torch.full_like(low, SHRINK).where(low.abs().maximum(high.abs()) > 2.0**64, 1)
        is_low, is_not_high = (x <= low).to(x.dtype), (x < high).to(x.dtype)
        lows, not_highs, total = window.totals(is_low, is_not_high, (is_not_high - is_low) * (x * scale))
        total = total + (lows - first) * (low * scale) + (first + size - not_highs) * (high * scale)
        mean = (total / size / scale).clamp(low, high).where(is_finite(low) & is_finite(high), low + high)
        return [mean.where(low < high, low)]

    def coefficients(self, window: Window) -> Values:
        (raw,), (grad, low, high, first, size) = window.values, window.sides
        x = nan_unless(self.counts(raw), raw)  # NaN fails every comparison.
        counts = window.totals(*[each.to(x.dtype) for end in (low, high) for each in (x < end, x == end)])
        shares = [robust.share_of_a_tie(counts[at], counts[at + 1], first, first + size - 1) for at in (0, 2)]
        slopes = [grad / size, *(share * (grad / size) for share in shares)]
        return zero_unless((size > 0) & is_finite(low) & is_finite(high), [low, high, *slopes])  # type: ignore[no-any-return]

    def pull(self, x: Tensor, weight: Tensor, coefficients: Values) -> Tensor:
        low, high, between, at_low, at_high = coefficients
        return at_low.where(x == low, at_high.where(x == high, zero_unless((x > low) & (x < high), between)))


class _Bisection(NamedTuple):
    """The state of the search for the values that lie nearest to the median.

    The nearer half of a window's values have consecutive ranks. The first of those ranks is from `least` to `most`.
    Each round compares the deviations at the two ends of one such run of ranks, and so halves that range. The first
    round, in which `least` is -1, reads the median's own two values.
    """

    goes_on: Tensor
    least: Tensor
    most: Tensor
    low: Tensor
    high: Tensor
    before: Tensor  # the deviation at rank `least` - 1
    last: Tensor  # and at the end of the run that starts at `least`
    first: Tensor  # the deviation at rank `most`
    after: Tensor  # and just past the run that starts there


def _middle_ranks(count: Tensor) -> list[Tensor]:
    return [shifted_bits(count - 1, -1), shifted_bits(count, -1)]


def _bisected(window: Values, state: Values, values: Values, numbers: Values) -> Values:
    old, infinity = _Bisection(*state), torch.full_like(values[0], math.inf)
    is_first = old.least < 0
    low, high = choose(is_first, list(values), [old.low, old.high])
    left, right = (robust.deviation(each, low, high) for each in values)
    tried = shifted_bits(old.least + old.most, -1)
    moved = choose(
        -left <= right,
        old._replace(most=tried, first=left, after=right),
        old._replace(least=tried + 1, before=left, last=right),
    )
    begun = _Bisection(old.goes_on, old.least + 1, old.most, low, high, -infinity, left, right, infinity)
    new = choose(is_first, begun, choose(old.goes_on, moved, old))
    return list(new._replace(goes_on=new.least < new.most))


@functools.cache
def median_deviation(setting: SelectConfig, for_gradient: bool) -> OrderSearch:
    """Returns the search for the statistic or, `for_gradient`, for the side inputs of `MedianDeviation`."""

    def start(window: Values, numbers: Values) -> Values:
        count, nothing = window[0], torch.zeros_like(window[0], dtype=setting.real)
        return [count > 0, torch.full_like(count, -1), _middle_ranks(count)[1], *[nothing] * 6]

    def places(window: Values, state: Values, numbers: Values) -> Values:
        search, middle = _Bisection(*state), _middle_ranks(window[0])
        tried = shifted_bits(search.least + search.most, -1)
        return choose(search.least < 0, middle, [tried, tried + middle[0] + 1])  # type: ignore[no-any-return]

    def finish(window: Values, state: Values, numbers: Values) -> Values:
        found = _Bisection(*state)
        near = found.first.abs().maximum(found.last.abs())
        far = near.where((window[0] & 1) == 1, found.before.abs().minimum(found.after.abs()))
        value = robust.median_of_distances(found.low, found.high, near, far)
        if not for_gradient:
            return answer_of(value, window, numbers, setting.propagate)
        return [found.low, found.high, nan_unless(_passes(window, numbers, setting) & is_finite(value), near), far]

    return _search(setting, start, places, _bisected, finish, most_rounds=lambda size: 1 + (size // 2).bit_length())


class MedianDeviation(Differentiable):
    """The gradient of a median deviation.

    The last side inputs are the two middle values, and the two middle distances from the median. The nearer one is NaN
    where the output passes no gradient back. Each of the four has half a share, which the values tied there divide.
    """

    def coefficients(self, window: Window) -> Values:
        (x,), (grad, low, high, near, far) = window.values, window.sides
        deviation = robust.deviation(x, low, high)
        ties = [x == low, x == high, deviation.abs() == near, deviation.abs() == far]
        signs = [zero_unless(tie, deviation.sign()) for tie in ties[2:]]
        *counts, near_signs, far_signs = window.totals(*[tie.to(x.dtype) for tie in ties], *signs)
        at_near, at_far = (0.5 * grad / count for count in counts[2:])
        through_median = -0.5 * (at_near * near_signs + at_far * far_signs)
        slopes = [through_median / counts[0], through_median / counts[1], at_near, at_far]
        return zero_unless(is_finite(near), [low, high, near, far, *slopes])  # type: ignore[no-any-return]

    def pull(self, x: Tensor, weight: Tensor, coefficients: Values) -> Tensor:
        low, high, near, far, at_low, at_high, at_near, at_far = coefficients
        deviation: Tensor = robust.deviation(x, low, high)
        direct: Tensor = zero_unless(deviation.abs() == near, at_near) + zero_unless(deviation.abs() == far, at_far)
        return direct * deviation.sign() + at_low.where(x == low, 0) + at_high.where(x == high, 0)


@functools.cache
def spearman(setting: SelectConfig) -> RankSums:
    def keys(values: Values, numbers: Values) -> Values:
        return [nan_unless(robust.are_valid(list(values), setting.propagate), each) for each in values]

    def terms(standings: Values, numbers: Values) -> Values:
        x, y = standings
        return [x * x, y * y, x * y]

    def finish(window: Values, totals: Values, numbers: Values) -> Values:
        return answer_of(correlation(*totals), window, numbers, setting.propagate)

    real, index = setting.real, setting.index
    return RankSums(
        real,
        index,
        _traced(keys, setting, values=[real] * 2),
        _traced(terms, setting, standings=[real] * 2),
        _traced(finish, setting, window=[index] * 3, totals=[real] * 3),
    )


# The instances are cached, because their bound methods are the cache keys of their programs.
trimmed_mean, median_deviation_gradient = functools.cache(TrimmedMean), functools.cache(MedianDeviation)
