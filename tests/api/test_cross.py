"""The cross-sectional functions, against the oracle of their rolling twins, pandas, scipy and statsmodels."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st

import trollfn
from bench.rows import RALLY
from tests.support.cases import BY_ID, EPOCH, assert_matches, awkward, gappy, gradients

NAMES = [name.removeprefix("cross_") for name in trollfn.__all__ if name.startswith("cross_")]
TWINS = [name for name in NAMES if name not in ("ols", "statistic")]
OF_TWO = ("cov", "corr", "spearman")
IDS = torch.tensor([-(2**62), -1, 7, 2**40])


def call(name, x, y, **options):
    return getattr(trollfn, f"cross_{name}")(*[x, y][: 1 + (name in OF_TWO)], **options)


def groups_of(kind, series, steps):
    shape = {"none": None, "fixed": (series,), "changing": (series, steps)}[kind]
    return shape and IDS[torch.randint(len(IDS), shape)]


def by_twin(name, x, y, groups, min_periods=1, **options):
    """The oracle of a centred window that holds every series. The tensors are [series, time]."""
    options |= {} if groups is None else {"groups": groups.movedim(0, -1)}
    whole = {"window": 2 * len(x) + 1, "center": True, "min_periods": min_periods}
    return BY_ID[f"rolling_{name}"].expected(x.T, y.T, **whole, **options).T


@pytest.mark.parametrize("kind", ["none", "changing"])
@pytest.mark.parametrize("name", TWINS)
def test_values_and_gradients_are_those_of_the_rolling_twin(name, kind, backend):
    x = torch.cat([awkward(11), torch.full((1, 11), math.nan)]).T.contiguous()
    y, groups, statistic = gappy(11, 4), groups_of(kind, 11, 4), BY_ID[f"rolling_{name}"].statistic
    rules = [{"min_periods": 3, "fill_value": -7.0}, {"nan_policy": "propagate"}, {"min_periods": 0}]
    for index, rule in enumerate(rules[: 1 if backend.interpreted else None]):
        options = rule | statistic.variants[index % len(statistic.variants)]
        placed = options | {"groups": groups if groups is None else backend.put(groups)}
        want = by_twin(name, x, y, groups, **options)
        assert_matches(call(name, *backend.put(x, y), **placed), want)
        cotangent = torch.randn_like(want).masked_fill(want.isnan(), math.nan)
        got = gradients(lambda *each, o=placed: call(name, *each, **o), backend.put(x, y), cotangent)
        wanted = gradients(lambda *each, o=options: by_twin(name, *each, groups, **o), [x, y], cotangent)
        assert_matches(torch.stack(got), torch.stack(wanted), 1e-9)


@st.composite
def panels(draw):
    """Two [series, time] tensors with ties and gaps, in either layout, and their groups."""
    series, steps = draw(st.sampled_from([2, 3, 17, 130, 300])), draw(st.sampled_from([1, 3, 20]))
    torch.manual_seed(draw(st.integers(0, 1000)))
    missing, decimals = draw(st.sampled_from([0, 0.1, 0.8])), draw(st.sampled_from([1, 9]))
    x, y = (gappy(series, steps, missing=missing).round(decimals=decimals) for _ in range(2))
    groups = groups_of(draw(st.sampled_from(["none", "fixed", "changing"])), series, steps)
    return x.T.contiguous().T if draw(st.booleans()) else x, y, groups


def grouped_table(groups, **columns):
    series, steps = next(iter(columns.values())).shape
    ids = torch.zeros(1, 1) if groups is None else groups.view(series, -1)
    columns |= {"step": torch.arange(steps), "id": ids}
    table = pd.DataFrame({name: each.expand(series, steps).flatten().numpy() for name, each in columns.items()})
    return table.groupby(["step", "id"])


def assert_equals_column(got, column, tolerance=1e-11):
    assert_matches(got.flatten(), torch.tensor(np.asarray(column, float)), tolerance)


@given(panels())
def test_agrees_with_pandas(native, panel):
    x, y, groups = panel
    column, options = grouped_table(groups, x=x).x, {"groups": groups if groups is None else native.put(groups)}
    x = native.put(x)
    for name in ("count", "sum", "mean", "var", "std", "min", "max", "median"):
        assert_equals_column(call(name, x, y, min_periods=0, **options), column.transform(name))
    spread = column.transform("std").where(column.transform("nunique") > 1)
    assert_equals_column(trollfn.cross_zscore(x, **options), (column.obj - column.transform("mean")) / spread)
    for got, q in zip(trollfn.cross_quantile(x, [0.1, 0.7], **options), (0.1, 0.7), strict=True):
        assert_equals_column(got, column.transform("quantile", q))
    for rules in BY_ID["rolling_rank"].statistic.variants:
        for dtype, tolerance in ((torch.float64, 1e-11), (torch.float32, 1e-6)):
            want = grouped_table(groups, x=x.cpu().to(dtype)).x.rank(**rules)
            assert_equals_column(trollfn.cross_rank(x.to(dtype), **rules, **options), want, tolerance)


@given(panels())
def test_agrees_with_scipy(native, panel):
    x, y, groups = panel
    references = {
        "cov": lambda a, b: np.cov(a, b)[0, 1],
        "corr": lambda a, b: scipy.stats.pearsonr(a, b).statistic,
        "spearman": lambda a, b: scipy.stats.spearmanr(a, b).statistic,
    }
    for name, reference in references.items():
        want = np.full(x.numel(), np.nan)
        for _, group in grouped_table(groups, x=x, y=y):
            if len(valid := group.dropna()) > 1:
                with warnings.catch_warnings(action="ignore"):  # It warns of a constant.
                    want[group.index] = reference(valid.x, valid.y)
        assert_equals_column(
            call(name, *native.put(x, y), groups=groups if groups is None else native.put(groups)), want
        )


@pytest.mark.parametrize(
    ("regressors", "weighted", "kind"), [(2, False, "none"), (1, True, "changing"), (6, True, "fixed")]
)
def test_fits_agree_with_statsmodels(regressors, weighted, kind, fast_backend):
    y, *xs = (gappy(150, 3, missing=0.02) for _ in range(1 + regressors))
    weights, groups = torch.rand(150, 3).double() if weighted else torch.ones(150, 3), groups_of(kind, 150, 3)
    y[:, 2] = math.nan
    options = {"sample_weights": weights} if weighted else {}
    options = {
        name: fast_backend.put(each) for name, each in (options | {"groups": groups}).items() if each is not None
    }
    fit = trollfn.cross_ols(fast_backend.put(y), [*map(fast_backend.put, xs)], stderr=True, fill_value=5.0, **options)
    want, names = np.full((2 * regressors + 4, y.numel()), 5.0), [f"x{index}" for index in range(regressors)]
    for _, group in grouped_table(groups, y=y, w=weights, **dict(zip(names, xs, strict=True))):
        if len(valid := group.dropna()):
            theirs = sm.WLS(valid.y, valid[names].assign(one=1), valid.w).fit()
            want[1:, group.index] = np.array([*theirs.params, theirs.rsquared, *theirs.bse])[:, None]
            want[0, group.index] = theirs.resid.reindex(group.index)
    got = [fit.residual, *fit.coefficients, fit.intercept, fit.r2, *fit.stderr, fit.intercept_stderr]
    assert_equals_column(torch.stack(got), want.ravel(), 1e-9)


@pytest.mark.parametrize("regressors", [1, 6])
@pytest.mark.parametrize("kind", ["none", "fixed"])
def test_the_gradient_of_a_fit_is_that_of_the_rolling_twin(regressors, kind, native):
    inputs, groups = native.put(gappy(1 + regressors, 60, 2, missing=0.02)), groups_of(kind, 60, 2)
    inputs[1, :, 1] = 3.0  # This step is collinear.
    options, cotangent = (
        {"groups": groups if groups is None else native.put(groups)},
        torch.randn(regressors + 3, 60, 2),
    )

    def stacked(fit):
        return torch.stack([*fit.coefficients, *fit[1:]])

    def twin(each):
        return stacked(
            trollfn.rolling_ols(each[0], each[1:].unbind(), 121, center=True, min_periods=1, dim=0, **options)
        )

    got = gradients(lambda each: stacked(trollfn.cross_ols(each[0], each[1:].unbind(), **options)), [inputs], cotangent)
    assert_matches(got[0], gradients(twin, [inputs], cotangent)[0], 1e-8)


@pytest.mark.parametrize("name", ["sum", "mean", "zscore", "corr"])
def test_sample_weights(name, native):
    x, y, weights, groups = native.put(gappy(40, 3), gappy(40, 3), gappy(40, 3).abs(), groups_of("fixed", 40, 3))
    twin, cotangent = BY_ID[f"rolling_{name}"], torch.randn(40, 3)
    for options in ({}, {"groups": groups}):

        def ours(x, w, options=options):
            return call(name, x, y, sample_weights=w, **options)

        def theirs(x, w, options=options):
            return twin(x, y, window=81, center=True, min_periods=1, dim=0, sample_weights=w, **options)

        got, want = ([each(x, weights), *gradients(each, [x, weights], cotangent)] for each in (ours, theirs))
        assert_matches(torch.stack(got), torch.stack(want), 1e-9)


@pytest.mark.parametrize("kind", ["none", "changing"])
def test_a_statistic_merges_in_the_order_of_the_series(kind, backend):
    x, groups = gappy(150, 2), groups_of(kind, 150, 2)
    want = grouped_table(groups, x=x).x.transform(lambda each: (each - each.cummin()).max())
    got = trollfn.cross_statistic(RALLY, backend.put(x), groups=groups if groups is None else backend.put(groups))
    assert_equals_column(got, want)


@pytest.mark.parametrize(("level", "spread"), [(1e6, 1), (0, 1e-30), (0, 1e30)])
@pytest.mark.parametrize("kind", ["none", "fixed"])
def test_float32_keeps_the_accuracy_bounds(level, spread, kind, native):
    x, groups = native.put(level + spread * torch.randn(20_000, 3)), groups_of(kind, 20_000, 3)
    x[:, 2], options = 0.1, {"groups": groups if groups is None else native.put(groups)}
    assert (trollfn.cross_mean(x, **options)[:, 2] == x[:, 2]).all()
    want = grouped_table(groups, x=(x.cpu().double() - level) / spread).x.transform("std")
    assert_equals_column(
        trollfn.cross_std(x, **options).double()[:, :2] / spread, want.to_numpy().reshape(-1, 3)[:, :2].ravel(), 1e-5
    )
    assert (trollfn.cross_std(x, **options)[:, 2] == 0).all()
    cotangent = torch.randn(x.shape)
    got, want = (
        [
            trollfn.cross_zscore(each, **options),
            spread * gradients(lambda x: trollfn.cross_zscore(x, **options), [each], cotangent)[0],
        ]
        for each in (x, x.double())
    )
    assert_matches(torch.stack(got), torch.stack(want), 1e-4)


def test_integers_are_exact(backend):
    offsets = torch.tensor([[3, 0], [1, 5], [2, 5]])
    x, offsets = backend.put(EPOCH + offsets, offsets.double())
    for name in ("rank", "std", "zscore", "spearman"):
        assert_matches(call(name, x, -x), call(name, offsets, -offsets))
    assert trollfn.cross_sum(x, dtype=torch.int64)[1].tolist() == [3 * EPOCH + 6, 3 * EPOCH + 10]
    assert trollfn.cross_max(x, dtype=torch.int64, groups=x[:, 1])[:, 0].tolist() == [EPOCH + 3, EPOCH + 2, EPOCH + 2]


@pytest.mark.parametrize(
    "options", [{"intercept": False, "ridge": 0.5}, {"nan_policy": "propagate"}, {"min_periods": 22}]
)
def test_a_wide_fit_follows_the_rules_of_the_rolling_twin(options, native, monkeypatch):
    monkeypatch.setattr("trollfn._ops.cross._CPU_CHUNK", 1000)
    inputs, groups = gappy(8, 60, 5, missing=0.003), torch.randint(2, (60, 5))
    inputs[0] = inputs[0].abs() * (torch.rand(60, 5) > 0.1)  # These are the weights.
    inputs[0, 7, 1], inputs[0, :, 2], groups[:20, 3], groups[0, 4] = -1.0, 0.0, 2, 9
    inputs, groups, cotangent = *native.put(inputs, groups), torch.randn(9, 60, 5)
    options = {"min_periods": 1, "fill_value": 3.0, "groups": groups} | options

    def results(function, **more):
        def stacked(each):
            fit = function(each[1], each[2:].unbind(), sample_weights=each[0], **options, **more)
            return torch.stack([*fit.coefficients, *fit[1:]])

        return torch.cat([stacked(inputs), *gradients(stacked, [inputs], cotangent)])

    assert_matches(results(trollfn.cross_ols), results(trollfn.rolling_ols, window=121, center=True, dim=0), 1e-8)


def test_a_wide_fit_subtracts_large_integers_exactly(native):
    y, *xs = native.put(torch.randint(1000, (7, 30, 2)))
    assert_matches(
        trollfn.cross_ols(EPOCH + y, [EPOCH + each for each in xs]).residual, trollfn.cross_ols(y, xs).residual, 1e-9
    )


@pytest.mark.parametrize("name", ["zscore", "mean", "median", "rank", "spearman"])
def test_any_dimension_strides_and_dtype(name, native):
    x, y, groups = native.put(
        gappy(9, 5, 40)[::2, :, 1::2], gappy(1, 5, 20), torch.tensor([3, 1, 3, 1, 1], dtype=torch.uint8)
    )
    for options in ({}, {"groups": groups}):
        want = torch.stack([call(name, each.contiguous(), y[0], **options) for each in x])
        assert_matches(call(name, x, y, **options), want)
        assert_matches(call(name, x.transpose(0, 1), y.transpose(0, 1), across=0, **options).transpose(0, 1), want)
        assert_matches(call(name, x.mT.contiguous(), y.mT, across=-1, **options).mT, want)
        halves = call(name, x.half(), y.half(), **options)
        assert halves.dtype == (torch.float32 if name == "rank" else torch.float16)
        assert_matches(halves, call(name, x.half().double(), y.half().double(), **options), 1e-3)
    for shape in ((0, 3), (3, 0), (1, 3)):
        empty = native.put(torch.ones(shape))
        assert call(name, empty, empty).shape == call(name, empty, empty, groups=empty.long()).shape == shape


@pytest.mark.parametrize("count", [1, 300, 70_000])
def test_a_long_table(count, native):
    x, dates = gappy(70_000, 1), torch.randint(count, (70_000,))
    column, options = grouped_table(dates, x=x).x, {"across": 0, "groups": native.put(dates)}
    assert_equals_column(trollfn.cross_rank(native.put(x[:, 0]), **options), column.rank())
    for name in ("std", "median"):
        assert_equals_column(call(name, native.put(x[:, 0]), None, **options), column.transform(name))


def test_a_shared_result_is_stored_once():
    assert trollfn.cross_mean(torch.ones(500, 3)).untyped_storage().nbytes() == 3 * 4


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4,), {}, "across must be 0 for a series with one dimension, got -2. For a long table"),
        ((4, 3), {"groups": torch.arange(3)}, "groups must be as long as the series along across, which has 4 series"),
        ((4, 1), {"groups": torch.ones(4, 3).long()}, "groups must be no larger in any dimension"),
        ((4, 3), {"groups": torch.ones(4, 2).long()}, "groups must be broadcastable against x"),
    ],
)
def test_errors(shape, options, message):
    with pytest.raises(ValueError, match=f"cross_rank: {message}"):
        trollfn.cross_rank(torch.ones(shape), **options)
