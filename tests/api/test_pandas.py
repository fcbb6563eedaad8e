"""The same answers as pandas, on drawn series and options."""

import math

import numpy as np
import pandas as pd
import torch
from hypothesis import given
from hypothesis import strategies as st

import trollfn
from tests.support.cases import assert_matches, each_case

# Quarters are exact, so ties and constant stretches are common and pandas' running sums stay clean.
VALUES = st.one_of(st.integers(-12, 12).map(lambda n: n / 4), st.sampled_from([math.nan, math.inf, -math.inf, -0.0]))
PAIRS = st.lists(st.tuples(VALUES, VALUES), min_size=2, max_size=15).map(lambda rows: np.array(rows).T.copy())
IN_PANDAS = {"count", "sum", "mean", "var", "std", "skew", "kurt", "min", "max", "cov", "corr"}
IN_PANDAS |= {"median", "quantile", "rank", "first", "last", "nunique"}


def own_arguments(case, draw):
    if case.name == "quantile":
        interpolations = st.sampled_from(["linear", "lower", "higher", "midpoint", "nearest"])
        return {"q": draw(st.integers(0, 20)) / 20, "interpolation": draw(interpolations)}
    if case.name == "rank":
        methods = st.sampled_from(["average", "min", "max"])
        return {"method": draw(methods), "ascending": draw(st.booleans()), "pct": draw(st.booleans())}
    return draw(st.sampled_from(case.statistic.variants))


def compare(case, backend, pair, windows_of, options, arguments, index=None):
    x, y = (pd.Series(each, index) for each in pair)
    if case.statistic.series == 2:
        x, y = x + 0 * y, y + 0 * x  # pandas pairs the values like this before it skips infinities.
    if case.name in ("skew", "kurt"):
        # The running moments of pandas 3.0 stay NaN once they have been emptied, so ask about each window afresh.
        want = windows_of(x).apply(getattr(pd.Series, case.name)).to_numpy(copy=True)
    else:
        want = getattr(windows_of(x), case.name)(*[y][: case.statistic.series - 1], **arguments).to_numpy(copy=True)
    if case.name == "rank":
        # For a window of no positions, pandas may give 0.
        want[windows_of(pd.Series(1.0, x.index)).sum().to_numpy() == 0] = math.nan
    if case.name in ("skew", "kurt", "corr"):
        # Of a constant these are NaN, where some releases of pandas give 0, -3 or a ratio of rounding errors.
        for each in (x, y)[: case.statistic.series]:
            spread = windows_of(each).var(**({"bias": True} if case.family == "ewm" else {"ddof": 0}))
            want[spread.to_numpy() < 1e-12] = math.nan
    if case.name == "cov" and case.family != "ewm":
        # With no degree of freedom left, pandas may divide by a negative number.
        want[windows_of(x * 0).count().to_numpy() <= arguments.get("ddof", 1)] = math.nan
    if case.name in ("var", "std", "cov") and case.family == "ewm" and not arguments.get("bias"):
        # Of one value these are 0 / 0, but in a gap pandas' divisor picks up a rounding error.
        want[np.isfinite(x).cumsum().to_numpy() < 2] = math.nan
    got = case(*backend.put(*torch.from_numpy(pair)), **options, **arguments)
    assert_matches(got, torch.from_numpy(want), 1e-7)


@each_case(family="rolling", where=lambda case: case.name in IN_PANDAS)
@given(pair=PAIRS, data=st.data())
def test_rolling(case, backend, pair, data):
    window = data.draw(st.integers(1, 18))
    options = {
        "window": window,
        "min_periods": data.draw(st.none() | st.integers(0, window)),
        "center": case.name != "rank" and data.draw(st.booleans()),
        "closed": data.draw(st.sampled_from(["right", "left", "both", "neither"])),
    }
    if case.statistic.series == 1:  # pandas has no step for pairs.
        options["step"] = data.draw(st.integers(1, 3))
    compare(case, backend, pair, lambda x: x.rolling(**options), options, own_arguments(case, data.draw))


@each_case(family="expanding", where=lambda case: case.name in IN_PANDAS)
@given(pair=PAIRS, min_periods=st.integers(0, 4), data=st.data())
def test_expanding(case, backend, pair, min_periods, data):
    arguments = own_arguments(case, data.draw)
    compare(case, backend, pair, lambda x: x.expanding(min_periods), {"min_periods": min_periods}, arguments)


@each_case(family="ewm", where=lambda case: case.name in IN_PANDAS)
@given(pair=PAIRS, data=st.data())
def test_ewm(case, backend, pair, data):
    # No decay here is alpha = 0.5, for which pandas weighs a value after a gap by another rule.
    form, value = data.draw(st.sampled_from([("alpha", 0.3), ("com", 4), ("span", 2.5), ("halflife", 3.0)]))
    options = {
        form: value,
        "min_periods": data.draw(st.integers(0, 4)),
        "adjust": case.name == "sum" or data.draw(st.booleans()),
        "ignore_na": data.draw(st.booleans()),
    }
    compare(case, backend, pair, lambda x: x.ewm(**options), options, own_arguments(case, data.draw))


@given(pair=PAIRS, periods=st.integers(-16, 16), limit=st.none() | st.integers(1, 3))
def test_lags_and_fills(backend, pair, periods, limit):
    x, series = backend.put(torch.from_numpy(pair[0])), pd.Series(pair[0])
    for name in ("shift", "diff", "pct_change"):
        assert_matches(getattr(trollfn, name)(x, periods), torch.tensor(getattr(series, name)(periods).to_numpy()))
    for name in ("ffill", "bfill"):
        assert_matches(
            getattr(trollfn, name)(x, limit=limit), torch.tensor(getattr(series, name)(limit=limit).to_numpy())
        )


@given(pair=PAIRS, window=st.integers(1, 18), center=st.booleans(), step=st.integers(1, 3))
def test_rolling_apply(pair, window, center, step):
    options = {"window": window, "min_periods": (window + 1) // 2, "center": center, "step": step}
    want = pd.Series(pair[0]).rolling(**options).apply(lambda each: np.nansum(each**2), raw=True)
    got = trollfn.rolling_apply(lambda each: each.square().nansum(-1), torch.from_numpy(pair[0]), **options)
    assert_matches(got, torch.tensor(want.to_numpy()))


@given(pair=PAIRS, window=st.integers(1, 9), center=st.booleans())
def test_weighted_windows(pair, window, center):
    rolling = pd.Series(pair[0]).rolling(window, min_periods=1, center=center, win_type="exponential")
    weights = (-(torch.arange(window, dtype=torch.float64) - 1).abs() / 3).exp()  # Lopsided, so the order shows.
    for name in ("sum", "mean"):
        want = getattr(rolling, name)(center=1, tau=3, sym=False) if window > 1 else getattr(rolling, name)()
        function = getattr(trollfn, f"rolling_weighted_{name}")
        got = function(
            torch.from_numpy(pair[0]), weights if window > 1 else torch.ones(1), min_periods=1, center=center
        )
        assert_matches(got, torch.tensor(want.to_numpy()))
