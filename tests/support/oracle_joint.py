"""Fits and weighted statistics from their definitions, as `oracle` has the others. Each gives [output, ..., time]."""

import math

import torch

from tests.support import oracle


def centred(x, weights):
    x = x - x[weights.argmax()].detach()
    return x - (weights * x).sum() / weights.sum()


def above_mean(own, x, weights):
    return own - x[0].detach() - (weights * (x - x[0].detach())).sum() / weights.sum()


def least_squares(weights, series, own, intercept=True, ridge=0.0, stderr=False):
    """The first series is y."""
    if weights.sum() == 0:
        return None
    y, *xs = [centred(each, weights) if intercept else each for each in series]
    design, size = torch.stack(xs, 1), len(xs)
    gram = design.T @ (weights[:, None] * design) + ridge * torch.eye(size, dtype=torch.float64)
    scale = gram.diagonal().detach().sqrt()
    if (scale < 1e-12).any() or torch.linalg.eigvalsh(gram.detach() / scale / scale[:, None])[0] < 1e-13:
        return None
    slopes = torch.linalg.solve(gram, design.T @ (weights * y))
    means = torch.stack([(weights * each).sum() / weights.sum() for each in series]) * intercept
    left, whole = (weights * (y - design @ slopes).square()).sum(), (weights * y.square()).sum()
    residual = None
    if all(each.isfinite() for each in own):
        here = torch.stack([above_mean(a, b, weights) if intercept else a for a, b in zip(own, series, strict=True)])
        residual = here[0] - slopes @ here[1:]
    results = [*slopes, means[0] - slopes @ means[1:], 1 - left / whole if whole > 1e-24 else None, residual]
    degrees = int((weights > 0).sum()) - size - intercept
    if stderr and degrees > 0:
        inverse = torch.linalg.inv(gram)
        spreads = [*inverse.diagonal(), (1 / weights.sum() + means[1:] @ inverse @ means[1:]) * intercept]
        return results + [oracle.safe_sqrt(each * left / degrees) for each in spreads]
    return results + [None] * (size + 1) * stderr


def weighted(name, weights, series, own, ddof=1, eps=0.0):
    x, y, total = series[0], series[-1], weights.sum()
    if name == "sum" or total == 0:
        return [(weights * x).sum() if name == "sum" else None]
    if name == "mean":
        return [(weights * x).sum() / total]
    xx, yy, xy = ((weights * centred(a, weights) * centred(b, weights)).sum() for a, b in ((x, x), (y, y), (x, y)))
    if name == "corr":
        return [xy / xx.sqrt() / yy.sqrt() if xx > 0 and yy > 0 else None]
    divisor = total - ddof * weights.square().sum() / total
    if divisor <= 0 or (weights > 0).sum() <= ddof:
        return None
    if name in ("var", "cov"):
        return [xy / divisor]
    std = oracle.safe_sqrt(xx / divisor)
    if name == "std":
        return [std]
    return [above_mean(own[0], x, weights) / (std + eps) if own[0].isfinite() and std + eps > 0 else None]


def _for_each_series(function, tensors, segments):
    """`function` takes one segment of one series of each tensor, or None for None."""
    shape = torch.broadcast_shapes(*[each.shape for each in (*tensors, segments) if each is not None])
    tensors, segments = (
        [each if each is None else each.expand(shape) for each in group] for group in (tensors, [segments])
    )
    if len(shape) > 1:
        rows = [[each if each is None else each[row] for each in (*tensors, *segments)] for row in range(shape[0])]
        return torch.stack([_for_each_series(function, row[:-1], row[-1]) for row in rows], 1)
    sizes = [shape[0]] if segments[0] is None else segments[0].unique_consecutive(return_counts=True)[1].tolist()
    parts = [[None] * len(sizes) if each is None else each.split(sizes) for each in tensors]
    return torch.cat([function(*part) for part in zip(*parts, strict=True)], -1)


def _table(rows, outputs):
    return torch.stack([oracle.stacked([*(row or ()), *[None] * outputs][:outputs]) for row in rows], -1)


def windowed(
    statistic,
    outputs,
    series,
    *,
    sample_weights=None,
    window=None,
    min_periods=None,
    center=False,
    closed="right",
    step=1,
    nan_policy="omit",
    fill_value=math.nan,
    times=None,
    segments=None,
    **parameters,
):
    """`statistic(weights, series, own, **parameters)` gives a list, or None if nothing is defined."""
    least = (window if window and times is None else 1) if min_periods is None else min_periods

    def of_one(times, weights, *series):
        weights = torch.ones_like(series[0]) if weights is None else weights
        valid, rows = torch.stack([weights, *series]).isfinite().all(0), []
        for t in range(len(valid)):
            bounds = (t, window, center, closed) if times is None else (t, times, window, center, closed)
            first, last = (oracle.ends if times is None else oracle.ends_in_time)(*bounds)
            positions = torch.arange(len(valid))[max(first, 0) : max(last + 1, 0)]
            kept = positions[valid[positions]]
            if len(kept if nan_policy == "omit" else positions) < least:
                rows.append([fill_value] * outputs)
            elif (nan_policy != "omit" and len(kept) < len(positions)) or (weights[kept] < 0).any():
                rows.append(None)
            else:
                own = [each[t] if valid[t] else each.new_tensor(math.nan) for each in series]
                rows.append(statistic(weights[kept], [each[kept] for each in series], own, **parameters))
        return _table(rows, outputs)

    return _for_each_series(of_one, [times, sample_weights, *series], segments)[..., ::step]


def exponential_fit(
    series,
    *,
    alpha=None,
    times=None,
    segments=None,
    min_periods=0,
    fill_value=math.nan,
    intercept=True,
    ridge=0.0,
    **decay,
):
    outputs = len(series) + 2

    def of_one(times, alpha, *series):
        valid, rows = torch.stack(series).isfinite().all(0), []
        for t, weights in enumerate(oracle.exponential_weights(valid, alpha, times=times, **decay)):
            if valid[t]:
                seen = [each[: t + 1][valid[: t + 1]] for each in series]
                held = least_squares(weights, seen, [each[t] for each in series], intercept, ridge) or []
            absent = len(weights) < max(min_periods, 1)
            rows.append([fill_value] * outputs if absent else held if valid[t] else held[:-1])
        return _table(rows, outputs)

    alpha = None if alpha is None else torch.as_tensor(alpha, dtype=torch.float64)
    return _for_each_series(of_one, [times, alpha, *series], segments)


def started_mean(x, alpha, initial, *, min_periods=0, ignore_na=False, segments=None):
    def of_one(x, alpha, start):
        mean, weight, seen, results = start[0] if start is not None else None, 1, [], []
        for value, rate in zip(x, alpha, strict=True):
            if value.isfinite():
                seen.append(value)
                old, weight = weight * (1 - rate), 1
                is_early = start is None and len(seen) <= min_periods
                mean = sum(seen) / len(seen) if is_early else (old * mean + rate * value) / (old + rate)
            elif seen and not ignore_na:
                weight = weight * (1 - rate)
            results.append(mean if len(seen) >= max(min_periods, 1) else None)
        return oracle.stacked(results)[None]

    start = None if isinstance(initial, str) else torch.as_tensor(initial, dtype=torch.float64)[..., None]
    return _for_each_series(of_one, [x, torch.as_tensor(alpha, dtype=torch.float64), start], segments)[0]
