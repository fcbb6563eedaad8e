"""One table of the library's functions, which every backend and transform runs. A new statistic is a row here."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import pytest
import torch

import trollfn
from tests.support import oracle


class Statistic(NamedTuple):
    name: str
    families: str = "rolling expanding"
    series: int = 1
    variants: tuple[dict, ...] = ({},)  # of its own arguments
    exact: bool = False  # whether it must equal the oracle to the bit
    counts: bool = False  # whether it is a count or a position, with no gradient


DDOF = ({}, {"ddof": 0}, {"ddof": 2})
BIAS = ({}, {"bias": True})
TIES = ({}, {"ties": "newest"})
QUANTILES = tuple(
    {"q": q, "interpolation": interpolation}
    for q, interpolation in ((0.3, "linear"), (0.75, "lower"), (0.1, "higher"), (0.6, "midpoint"), (0.5, "nearest"))
)
RANKS = ({}, {"method": "min", "pct": True}, {"method": "max", "ascending": False})
STATISTICS = [
    Statistic("count", exact=True, counts=True),
    *(Statistic(name) for name in ("sum", "mean", "prod", "skew", "kurt", "median")),
    *(Statistic(name, variants=DDOF) for name in ("var", "std", "sem")),
    Statistic("zscore", variants=({}, {"ddof": 0, "eps": 0.5})),
    Statistic("cov", series=2, variants=DDOF),
    Statistic("corr", series=2),
    *(Statistic(name, series=series) for name in trollfn.Regression._fields for series in (1, 2)),
    *(Statistic(name, exact=True) for name in ("min", "max", "first", "last")),
    *(Statistic(name, variants=TIES, exact=True, counts=True) for name in ("argmin", "argmax")),
    Statistic("max_drawdown", variants=({}, {"relative": True})),
    Statistic("quantile", variants=QUANTILES),
    Statistic("rank", variants=RANKS, counts=True),
    Statistic("nunique", exact=True, counts=True),
    *(Statistic(name, "rolling") for name in ("mad", "decay_linear", "weighted_sum", "weighted_mean")),
    Statistic("spearman", "rolling", series=2, counts=True),
    Statistic("median_abs_deviation", "rolling"),
    Statistic("trimmed_mean", "rolling", variants=({"proportion": 0.25}, {"proportion": 0.0}, {"proportion": 0.5})),
    *(Statistic(name, "ewm") for name in ("sum", "mean")),
    *(Statistic(name, "ewm", variants=BIAS) for name in ("var", "std")),
    Statistic("zscore", "ewm", variants=({}, {"bias": True, "eps": 0.5})),
    Statistic("cov", "ewm", series=2, variants=BIAS),
    Statistic("corr", "ewm", series=2),
    Statistic("shift", "lag", variants=({}, {"mode": "clamp"}), exact=True),
    *(Statistic(name, "lag") for name in ("diff", "pct_change")),
    *(Statistic(name, "fill", exact=True) for name in ("ffill", "bfill")),
]


LABELS = ("times", "segments", "groups", "at", "at_groups", "window")
EPOCH = 1_790_000_000_000_000_000  # in nanoseconds, which a float64 would round


def labels_in(options):
    return {name: options[name] for name in LABELS if torch.is_tensor(options.get(name))}


def part_of(options, index):
    return {name: each[index] for name, each in labels_in(options).items()}


def arrivals(*shape, duplicates=True):
    """Uneven times about 1 apart, with a few long pauses."""
    steps = torch.randint(0 if duplicates else 1, 3, shape) + 12 * (torch.rand(shape) < 0.03)
    return EPOCH + steps.cumsum(-1)


def packed(*shape, mean=6):
    """Ids of segments of uneven lengths. They come back, and are not in order."""
    return (torch.rand(shape) < 1 / mean).cumsum(-1) * 2 % 3 - 1


def weights_for(window):
    return torch.arange(window, dtype=torch.float64).cos() + 1.5


@dataclasses.dataclass(frozen=True)
class Case:
    """A public function. Calling the case calls it, with the same keywords as its oracle takes."""

    family: str
    statistic: Statistic

    @property
    def name(self):
        return self.statistic.name

    @property
    def function_name(self):
        name = "linregress" if self.name in trollfn.Regression._fields else self.name
        return name if self.family in ("lag", "fill") else f"{self.family}_{name}"

    @property
    def id(self):
        if self.name in trollfn.Regression._fields:
            return f"{self.family}_{self.name}" + ("_on_series" if self.statistic.series == 2 else "")
        return self.function_name

    def options(self, size=4, **more):
        """Keywords for a memory of about `size` steps."""
        by_family = {
            "rolling": {"window": size, "min_periods": size // 2},
            "expanding": {},
            "ewm": {"alpha": 2 / (size + 1)},
            "lag": {"periods": size // 2},
            "fill": {"limit": size},
        }
        return {**by_family[self.family], **self.statistic.variants[0], **more}

    @property
    def takes_times(self):
        return self.family in ("rolling", "ewm") and not self.name.startswith(("weighted", "decay"))

    def timed(self, times, size=4, **more):
        """Keywords for a memory of about `size` in the units of `times`."""
        memory = {"window": size} if self.family == "rolling" else {"halflife": size / 2}
        return {**memory, "times": times, **self.statistic.variants[0], **more}

    def __call__(self, x, y=None, **options):
        options |= {name: each.to(x.device) for name, each in labels_in(options).items()}
        function = getattr(trollfn, self.function_name)
        if self.name in trollfn.Regression._fields:
            return getattr(function(x, x=y if self.statistic.series == 2 else None, **options), self.name)
        if self.name.startswith("weighted") and "weights" not in options:
            options["weights"] = weights_for(options.pop("window")).to(x.device)
        return function(x, y, **options) if self.statistic.series == 2 else function(x, **options)

    def expected(self, x, y=None, **options):
        """The oracle's answer along the last dimension."""
        if x.ndim > 1:
            labels = {name: each.expand(*x.shape[:-1], -1) for name, each in labels_in(options).items()}
            y = x if y is None else y
            return torch.stack([self.expected(x[i], y[i], **options | part_of(labels, i)) for i in range(len(x))])
        if "groups" in options:
            return self._of_each_group(x, x if y is None else y, **options)
        if "segments" in options:
            edges = [0, *options.pop("segments").unique_consecutive(return_counts=True)[1].cumsum(0).tolist()]
            parts = [slice(*ends) for ends in itertools.pairwise(edges)]
            y, step = x if y is None else y, options.pop("step", 1)  # A step counts along the whole tensor.
            alone = [self.expected(x[each], y[each], **options | part_of(options, each)) for each in parts]
            return torch.cat(alone)[::step]
        series = [each.double().cpu() for each in (x, y)[: self.statistic.series]]
        if self.name.startswith("weighted"):
            options.setdefault("weights", weights_for(options["window"]))
        by_family = {"ewm": oracle.exponential, "lag": oracle.lagged, "fill": oracle.filled}
        return by_family.get(self.family, oracle.windowed)(self.name, *series, **options)

    def _of_each_group(self, x, y, groups, step=1, at_groups=None, **options):
        asked = groups if at_groups is None else at_groups
        result = torch.empty(len(asked), dtype=torch.float64)
        for number in asked.unique():
            own, wanted = groups == number, asked == number
            labels = {name: each[own if name == "times" else wanted] for name, each in labels_in(options).items()}
            result[wanted] = self.expected(x[own], y[own], **options | labels)
        return result[::step]


CASES = [Case(family, statistic) for statistic in STATISTICS for family in statistic.families.split()]
BY_ID = {case.id: case for case in CASES}


def each_case(*ids, family=None, where=lambda case: True):
    chosen = [BY_ID[each] for each in ids] if ids else CASES
    chosen = [case for case in chosen if (family is None or case.family in family.split()) and where(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case.id)


def differentiable(case):
    return not case.statistic.counts


def gappy(*shape, dtype=torch.float64, missing=0.1):
    """Values near 1, so that long products stay in range, with gaps."""
    x = (0.2 * torch.randn(shape, dtype=torch.float64)).exp() * torch.where(torch.rand(shape) < 0.3, -1, 1)
    return x.masked_fill(torch.rand(shape) < missing, math.nan).to(dtype)


def awkward(length):
    """Three series: ordinary; with infinities, zeros and a long gap; and of few values, with constant stretches."""
    x = gappy(3, length)
    x[1, 3::17], x[1, 8::29], x[1, 5::23] = math.inf, -math.inf, 0.0
    x[1, length // 3 : length // 2] = math.nan
    x[2] = (torch.randint(-2, 3, (length,)) / 2).repeat_interleave(torch.randint(1, 7, (length,)))[:length]
    return x


def assert_matches(got, want, tolerance=1e-11):
    """Absolute up to 1, and relative above."""
    torch.testing.assert_close(got.double().cpu(), want.double().cpu(), rtol=tolerance, atol=tolerance, equal_nan=True)


def gradients(function, inputs, cotangent):
    inputs = [each.detach().requires_grad_() for each in inputs]
    result = function(*inputs)
    if not result.requires_grad:
        return [torch.zeros_like(each) for each in inputs]
    return torch.autograd.grad(result, inputs, cotangent.to(result), allow_unused=True, materialize_grads=True)


def check_against_oracle(case, backend, x, y, tolerance=1e-11, gradient_tolerance=1e-9, **options):
    """The result, and the gradient under a cotangent that is NaN wherever the result is."""
    inputs = [x, y][: case.statistic.series]
    want = case.expected(*inputs, **options)
    placed = [each.to(backend.device) for each in inputs]
    assert_matches(case(*placed, **options), want, 0 if case.statistic.exact else tolerance)
    if differentiable(case) and gradient_tolerance:
        cotangent = torch.randn_like(want).to(x.dtype).masked_fill(want.isnan(), math.nan)
        if case.name in ("prod", "weighted_mean", "decay_linear"):
            cotangent[want.isinf()] = 0  # The oracle's own gradient is NaN there.
        got = gradients(lambda *each: case(*each, **options), placed, cotangent)
        wanted = gradients(lambda *each: case.expected(*each, **options), [each.double() for each in inputs], cotangent)
        for got_each, wanted_each in zip(got, wanted, strict=True):
            assert got_each.isfinite().all()
            comparable = wanted_each.isfinite()
            assert comparable.all() or case.name == "prod"
            assert_matches(got_each.cpu()[comparable], wanted_each[comparable], gradient_tolerance)


def needs_torch(version, why):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"needs torch {version} {why}")
