"""Every statistic from its definition, one window at a time, in float64. It shares nothing with trollfn.

It is written in torch so that autograd gives the reference gradients.
"""

import math
from typing import NamedTuple

import torch


class Window(NamedTuple):
    x: torch.Tensor  # the values that count, oldest first
    y: torch.Tensor  # the second series at the same positions, or else `age` negated
    age: torch.Tensor  # how many steps before the output each one is
    own_x: torch.Tensor
    own_y: torch.Tensor
    ranked: torch.Tensor
    oldest_age: int  # of the window's first position, inside the series or not


def centred(x):
    x = x - x[:1].detach()
    return x - x.mean()


def co_moment(x, y):
    return (centred(x) * centred(y)).sum()


def safe_sqrt(square):
    return square.sqrt() if square > 0 else square * 0


def var(w, ddof=1):
    return co_moment(w.x, w.x) / (len(w.x) - ddof) if len(w.x) > ddof else None


def std(w, ddof=1):
    variance = var(w, ddof)
    return None if variance is None else safe_sqrt(variance)


def sem(w, ddof=1):
    return std(w, ddof) / math.sqrt(len(w.x)) if len(w.x) > ddof else None


def distance_from_mean(value, x):
    return (value - x[0].detach()) - (x - x[0].detach()).mean()


def zscore(w, ddof=1, eps=0.0):
    if len(w.x) <= ddof or not w.own_x.isfinite() or std(w, ddof) + eps == 0:
        return None
    return distance_from_mean(w.own_x, w.x) / (std(w, ddof) + eps)


def standard_moment(x, order):
    if len(x) < order or co_moment(x, x) == 0:
        return None
    return ((centred(x) / centred(x).square().mean().sqrt()) ** order).mean()


def skew(w):
    n, moment = len(w.x), standard_moment(w.x, 3)
    return None if moment is None else moment * math.sqrt(n * (n - 1)) / (n - 2)


def kurt(w):
    n, moment = len(w.x), standard_moment(w.x, 4)
    return None if moment is None else ((n * n - 1) * moment - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3))


def cov(w, ddof=1):
    return co_moment(w.x, w.y) / (len(w.x) - ddof) if len(w.x) > ddof else None


def corr(w):
    xx, yy = co_moment(w.x, w.x), co_moment(w.y, w.y)
    return co_moment(w.x, w.y) / xx.sqrt() / yy.sqrt() if xx > 0 and yy > 0 else None


def slope(w):
    return co_moment(w.x, w.y) / co_moment(w.y, w.y) if co_moment(w.y, w.y) > 0 else None


def intercept(w):
    return None if slope(w) is None else w.x.mean() - slope(w) * w.y.mean()


def r2(w):
    return None if corr(w) is None else corr(w) ** 2


def residual(w):
    if slope(w) is None or not (w.own_x.isfinite() and w.own_y.isfinite()):
        return None
    return distance_from_mean(w.own_x, w.x) - slope(w) * distance_from_mean(w.own_y, w.y)


def place_of_extreme(x, sign, ties):
    places = (sign * x == (sign * x).max()).nonzero().flatten()
    return places[0 if ties == "oldest" else -1]


def quantile(w, q, interpolation="linear"):
    ordered = w.x.sort(stable=True).values
    exact = q * (len(ordered) - 1)
    low, high = ordered[math.floor(exact)], ordered[math.ceil(exact)]
    if interpolation == "nearest":
        return ordered[round(exact)]
    fraction = {"lower": 0, "higher": 1, "midpoint": 0.5, "linear": exact % 1}[interpolation]
    if exact % 1 == 0 or fraction in (0, 1):
        return high if fraction == 1 else low
    return low * (1 - fraction) + high * fraction


def rank(w, method="average", ascending=True, pct=False):
    if w.ranked is None:
        return None
    ahead = int((w.x < w.ranked if ascending else w.x > w.ranked).sum())
    ties = int((w.x == w.ranked).sum())
    value = {"min": ahead + 1, "max": ahead + ties, "average": ahead + (ties + 1) / 2}[method]
    return value / len(w.x) if pct else value


def average_ranks(x):
    return (x[:, None] > x).sum(1) + ((x[:, None] == x).sum(1) + 1) / 2


def spearman(w):
    return corr(w._replace(x=average_ranks(w.x).double(), y=average_ranks(w.y).double()))


def mean_of_ranks(x, first, last):
    """Each rank goes to the mean of the values that are tied there, so that they share its gradient."""
    kept = x.detach().sort().values[first : last + 1]
    value = sum(x[x == each].mean() for each in kept) / len(kept) if len(kept) else None
    return value if value is None or value.isfinite() else value.detach()


def trimmed_mean(w, proportion):
    low, high = (int(each * len(w.x)) for each in (proportion if isinstance(proportion, tuple) else [proportion] * 2))
    return mean_of_ranks(w.x, low, len(w.x) - 1 - high)


def median_abs_deviation(w):
    middle = (len(w.x) - 1) // 2, len(w.x) // 2
    low, high = (mean_of_ranks(w.x, rank, rank) for rank in middle)
    exact = [each.detach() for each in (w.x, *w.x.sort().values[list(middle)])]
    if not (low.isfinite() and high.isfinite()):
        return None
    moved = w.x.nan_to_num(0, 0, 0) - (low + high) / 2
    return mean_of_ranks(((exact[0] - exact[1]) - (exact[2] - exact[1]) / 2 + (moved - moved.detach())).abs(), *middle)


def weighted_sum(w, weights):
    return (weights[w.oldest_age - w.age] * w.x).sum()


def weighted_mean(w, weights):
    total = weights[w.oldest_age - w.age].sum()
    return weighted_sum(w, weights) / total if total != 0 else None


def decay_linear(w):
    weights = (w.oldest_age - w.age + 1).double()
    return (weights * w.x).sum() / weights.sum()


def max_drawdown(w, relative=False):
    """Of equal falls, that to the earliest trough from its oldest peak."""
    if relative and (w.x <= 0).all():
        return None
    largest, peak = w.x.new_zeros(()), w.x[0]
    for value in w.x[1:]:
        if value < peak and (peak > 0 or not relative):
            fall = (
                (peak - value) / peak
                if relative and peak.isfinite()
                else w.x.new_ones(())
                if relative
                else peak - value
            )
            largest = fall if fall > largest else largest
        peak = value if value > peak else peak
    return largest if largest.isfinite() else largest.detach()


OF_NOTHING = {"count": 0.0, "sum": 0.0, "prod": 1.0, "nunique": 0.0, "weighted_sum": 0.0}
DEFINITIONS = {
    "count": lambda w: len(w.x),
    "sum": lambda w: w.x.sum(),
    "mean": lambda w: w.x.mean(),
    "prod": lambda w: w.x.prod(),
    "min": lambda w: w.x[place_of_extreme(w.x, -1, "oldest")],
    "max": lambda w: w.x[place_of_extreme(w.x, 1, "oldest")],
    "argmin": lambda w, ties="oldest": w.age[place_of_extreme(w.x, -1, ties)],
    "argmax": lambda w, ties="oldest": w.age[place_of_extreme(w.x, 1, ties)],
    "first": lambda w: w.x[0],
    "last": lambda w: w.x[-1],
    "median": lambda w: quantile(w, 0.5),
    "nunique": lambda w: len(set(w.x.tolist())),
    "mad": lambda w: centred(w.x).abs().mean(),
    **{
        each.__name__: each
        for each in (
            *(var, std, sem, zscore, skew, kurt, cov, corr, slope, intercept, r2, residual),
            *(quantile, rank, weighted_sum, weighted_mean, decay_linear, max_drawdown),
            *(spearman, trimmed_mean, median_abs_deviation),
        )
    },
}
_SPOILT_BY_INFINITY = {"var", "std", "sem", "zscore", "skew", "kurt", "cov", "corr", "mad"}
_SPOILT_BY_INFINITY |= {"slope", "intercept", "r2", "residual"}


def stacked(results):
    nan = torch.tensor(math.nan, dtype=torch.float64)
    results = [nan if each is None else torch.as_tensor(each, dtype=torch.float64) for each in results]
    return torch.stack([nan if each.isnan() else each for each in results]) if results else nan.new_empty(0)


def ends(t, window, center, closed):
    last = t + ((window - 1) // 2 if center else 0)
    first = 0 if window is None else last - window + 1 - (closed in ("left", "both"))
    return first, last - (closed in ("left", "neither"))


def ends_in_time(t, times, window, center, closed, now=None):
    """In Python's own numbers, which never round an integer. Ages are doubled so that no window is halved.

    A query has a time `now`, and no position.
    """
    now = times[t].item() if now is None else now
    ages = [2 * (now - each) for each in times.tolist()]
    oldest, newest = (window, -window) if center else (2 * window, 0)
    inside = [
        s
        for s, age in enumerate(ages)
        if (age <= oldest if closed in ("left", "both") else age < oldest)
        and (age >= newest if closed in ("right", "both") else age > newest)
        and (center or t is None or s <= t)
    ]
    return (inside[0], inside[-1]) if inside else (0, -1)


def outputs(length, window, min_periods, center, closed, step, times, at):
    """For each: its own position, its window's first and last, and its min_periods. None if it has no window."""
    count = length if at is None else len(at)
    windows = window.expand(count).tolist() if torch.is_tensor(window) else [window] * count
    for t in range(0, count, step):
        least = min_periods if min_periods is not None else windows[t] if windows[t] and times is None else 1
        if window is not None and not windows[t] > 0:
            yield None
        elif at is not None:
            first, last = ends_in_time(None, times, windows[t], center, closed, at[t].item())
            yield last, first, last, least
        elif times is not None:
            yield t, *ends_in_time(t, times, windows[t], center, closed), least
        else:
            yield t, *ends(t, windows[t], center, closed), math.inf if least > (windows[t] or math.inf) else least


def windowed(
    name,
    x,
    y=None,
    *,
    window=None,
    min_periods=None,
    center=False,
    closed="right",
    step=1,
    nan_policy="omit",
    fill_value=math.nan,
    times=None,
    at=None,
    **parameters,
):
    """Of one series: rolling, or expanding if there is no window."""
    omit = nan_policy == "omit"
    finite = x.isfinite() if y is None else x.isfinite() & y.isfinite()
    no_nan = ~x.isnan() if y is None else ~x.isnan() & ~y.isnan()
    usable = finite if name in _SPOILT_BY_INFINITY or (omit and name != "count") else no_nan
    results = []
    for output in outputs(len(x), window, min_periods, center, closed, step, times, at):
        if output is None:
            results.append(None)
            continue
        t, first, last, least = output
        positions = torch.arange(len(x))[max(first, 0) : max(last + 1, 0)]
        kept = positions[usable[positions]]
        if len(kept if omit and name != "count" else positions) < least:
            results.append(fill_value)
        elif not omit and len(kept) < len(positions):
            results.append(None)
        elif len(kept) == 0:
            results.append(OF_NOTHING.get(name))
        else:
            second, own_second = ((kept - t).double(), x.new_zeros(())) if y is None else (y[kept], y[t])
            ranked = x[min(t, last)] if usable[min(t, last)] else None
            each = Window(x[kept], second, t - kept, x[t], own_second, ranked, t - first)
            results.append(DEFINITIONS[name](each, **parameters))
    return stacked(results)


def _weighted_statistic(name, weights, x, y, own, bias, eps):
    if name == "sum":
        return (weights * x).sum()
    shares = weights / weights.sum()
    if name == "mean":
        return (shares * x).sum()

    def deviation(values):
        values = values - values[shares.argmax()].detach()
        return values - (shares * values).sum()

    def moment(a, b):
        return (shares * deviation(a) * deviation(b)).sum()

    if name == "corr":
        xx, yy = moment(x, x), moment(y, y)
        return moment(x, y) / xx.sqrt() / yy.sqrt() if xx > 0 and yy > 0 else None
    pairs = 1 if bias else 2 * (shares[1:] * shares.cumsum(0)[:-1]).sum()
    if pairs == 0:
        return None
    variance = moment(x, y) / pairs
    if name == "zscore":
        return deviation(x)[-1] / (safe_sqrt(variance) + eps) if own and safe_sqrt(variance) + eps > 0 else None
    return safe_sqrt(variance) if name == "std" else variance


def exponential_weights(valid, alpha=None, halflife=None, times=None, adjust=True, ignore_na=False):
    """At each step, the weight of every valid value so far. `alpha` is a number or one for each step."""
    if times is not None:
        alpha = 1 - 0.5 ** (times.diff(prepend=times[:1]).double() / halflife)
    alpha = torch.as_tensor(alpha, dtype=torch.float64).expand(len(valid))
    weights = alpha.new_empty(0)
    for t in range(len(valid)):
        if valid[t] or not ignore_na:
            weights = weights * (1 - alpha[t])
        if valid[t]:
            new = alpha.new_ones(1) if adjust else alpha[t : t + 1] if times is None else 1 - weights.sum()[None]
            weights = torch.cat([weights, new])
            weights = weights if adjust else weights / weights.sum()
        yield weights


def exponential(
    name,
    x,
    y=None,
    *,
    alpha=None,
    halflife=None,
    times=None,
    min_periods=0,
    adjust=True,
    ignore_na=False,
    bias=False,
    eps=0.0,
    fill_value=math.nan,
):
    """Of one series, with every past value's weight written out."""
    y = x if y is None else y
    valid, results = x.isfinite() & y.isfinite(), []
    for t, weights in enumerate(exponential_weights(valid, alpha, halflife, times, adjust, ignore_na)):
        if len(weights) < max(min_periods, 1):
            results.append(fill_value)
        elif valid[t] or name == "sum":
            seen = valid[: t + 1].nonzero().flatten()
            results.append(held := _weighted_statistic(name, weights, x[seen], y[seen], True, bias, eps))
        else:
            results.append(None if name == "zscore" else held)
    return stacked(results)


def lagged(name, x, *, periods=1, fill_value=math.nan, mode="fill"):
    results = []
    for t in range(len(x)):
        source = min(max(t - periods, 0), len(x) - 1)
        if source != t - periods and mode == "fill":
            results.append(fill_value)
        elif name == "shift":
            results.append(x[source])
        else:
            value = x[t] - x[source] if name == "diff" else x[t] / x[source] - 1
            results.append(value if value.isfinite() and x[source].isfinite() else value.detach())
    return stacked(results)


def filled(name, x, *, limit=None):
    onward = -1 if name == "ffill" else 1
    results = []
    for t in range(len(x)):
        sources = range(t, -1 if onward < 0 else len(x), onward)[: None if limit is None else limit + 1]
        results.append(next((x[source] for source in sources if not x[source].isnan()), None))
    return stacked(results)


def affine(a, b, *, initial=None, reverse=False):
    y, results = initial, {}
    for t in reversed(range(len(b))) if reverse else range(len(b)):
        results[t] = y = b[t] if y is None else a[t] * y + b[t]
    return torch.stack([results[t] for t in range(len(b))])
