"""Durations, calendars, zones, rows in any order of time, and datetimes as values."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from torch.utils import _pytree as pytree

import trollfn
import trollfn.numpy as tn
from tests.support.arrays import FUNCTIONS, arguments_for
from trollfn._frontend.call import FUNCTIONS as TABLE

pytestmark = pytest.mark.filterwarnings("error")

nan = np.nan
RANDOM = np.random.default_rng(0)
DAYS = pd.date_range("2026-01-01", periods=4)
SERIES = pd.Series([1.0, 2, 4, 8], DAYS)
OSLO = zoneinfo.ZoneInfo("Europe/Oslo")


@pytest.mark.parametrize("window", ["2D", "48h", "1 days 00:00:01", pd.offsets.Hour(48), pd.offsets.Day(2)], ids=str)
def test_a_duration_uses_the_index(window):
    for index in (DAYS, DAYS.tz_localize(OSLO), DAYS - DAYS[0], DAYS.to_period(), DAYS.date):
        if not (isinstance(window, pd.offsets.Day) and index.dtype.kind == "m"):
            assert tn.rolling_sum(SERIES.set_axis(index), window).tolist() == [1, 3, 6, 12]


def test_text_as_a_halflife_and_in_a_list():
    assert_series_equal(tn.ewm_mean(SERIES, halflife="36h"), SERIES.ewm(halflife="36h", times=DAYS).mean())
    several = tn.rolling_sum(SERIES, ["1D", pd.DateOffset(days=3)], min_periods=[1, 2])
    assert_array_equal(several, [[1, 2, 4, 8], [nan, 3, 7, 14]])
    assert tn.rolling_sum(SERIES, pd.Series(pd.to_timedelta([1, 1, 3, 2], "D"), DAYS)).tolist() == [1, 2, 7, 12]


def test_the_datetimes_of_a_multiindex():
    long = pd.Series([1.0, 2, 4, 8], pd.MultiIndex.from_product([DAYS[:2], ["a", "b"]]))
    assert tn.rolling_sum(long, "2D", groups=long.index.get_level_values(1)).tolist() == [1, 2, 5, 10]
    with pytest.raises(ValueError, match="Pass the others as groups"):
        tn.rolling_sum(long, "2D")


@pytest.mark.parametrize(
    "window",
    [datetime.timedelta(213_505), datetime.timedelta.max, np.timedelta64(2**62, "D"), np.full(4, 213_505, "m8[D]")],
    ids=str,
)
def test_a_window_of_centuries(window):
    assert_array_equal(tn.rolling_sum(SERIES.to_numpy(), window, times=DAYS.as_unit("ns")), [1, 3, 7, 15])


def test_a_long_window_is_exact():
    times = np.array(["1700-01-01", "2100-01-01"], "M8[ns]")
    span = datetime.datetime(2100, 1, 1) - datetime.datetime(1700, 1, 1)
    assert tn.rolling_count([1, 1], [span, span + span.resolution], times=times)[:, 1].tolist() == [1, 2]


@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
@pytest.mark.parametrize(("offset", "text"), [({"months": 1}, "1mo"), ({"days": 1}, "1d"), ({"years": 1}, "1y")])
def test_calendar_windows_are_those_of_polars(offset, text, zone):
    times = pd.date_range("2024-01-25 11:00", periods=900, freq="12h" if text == "1d" else "D", tz=zone)
    table = pl.from_pandas(pd.DataFrame({"t": times, "v": RANDOM.normal(size=900)}))
    for closed in ("right", "both"):
        want = table.select(pl.col("v").rolling_sum_by("t", text, closed=closed))["v"]
        got = tn.rolling_sum(table["v"], pd.DateOffset(**offset), times=table["t"], closed=closed)
        assert_allclose(got, want, atol=1e-12)


def test_a_month_may_start_before_the_one_of_the_row_before():
    times = pd.to_datetime(["2026-02-28 12:00", "2026-03-30 23:00", "2026-03-31 01:00"])
    assert tn.rolling_sum(pd.Series([1, 2, 4], times), pd.DateOffset(months=1)).tolist() == [1, 2, 7]


def test_a_calendar_day_around_a_change_of_the_clocks():
    spring, autumn = (pd.date_range(day, periods=80, freq="h", tz=OSLO) for day in ("2026-03-28", "2026-10-24"))
    counts = tn.rolling_count(pd.Series(1.0, spring.append(autumn)), pd.DateOffset(days=1))
    assert counts["2026-03-29 12:00":"2026-03-29 12:00"].tolist() == [23]
    assert counts["2026-03-30 01:00":"2026-03-30 03:00"].tolist() == [23, 24, 24]  # The day before had no 02:00.
    assert counts["2026-10-26 01:00":"2026-10-26 03:00"].tolist() == [25, 25, 24]  # The day before had it twice.
    twice = pd.Series(1.0, autumn[26:28] + pd.Timedelta("30min"))
    assert tn.rolling_count(twice, pd.DateOffset(minutes=1)).tolist() == [1, 1]


def test_a_calendar_window_on_a_frame_and_at_queries():
    frame = pd.DataFrame(
        RANDOM.normal(size=(4, 4)), pd.to_datetime(["2026-01-29", "2026-01-30", "2026-02-02", "2026-02-28"])
    )
    indexer = pd.api.indexers.VariableOffsetWindowIndexer(index=frame.index, offset=pd.offsets.BDay(2))
    assert_frame_equal(tn.rolling_sum(frame, pd.offsets.BDay(2)), frame.rolling(indexer, min_periods=1).sum())
    months = frame.resample("ME").sum()
    assert_frame_equal(tn.rolling_sum(frame, pd.offsets.MonthEnd(), at=months.index), months)


def test_zones_may_differ_between_times_and_queries():
    quotes = SERIES.tz_localize("America/New_York")
    for at in (pd.Timestamp("2026-01-03 05:59", tz=OSLO), datetime.datetime(2026, 1, 3, 5, 59, tzinfo=OSLO)):
        assert tn.rolling_last(quotes, "1D", at=[at]).tolist() == [2]
        assert tn.rolling_last(quotes, "1D", at=pl.Series([at])).tolist() == [2]


TIMED = [name for name in FUNCTIONS if "times" in TABLE[name].parameters]


@pytest.mark.parametrize("name", TIMED)
def test_rows_in_any_order(name):
    x, times = RANDOM.normal(size=(12, 2)), RANDOM.integers(8, size=12)
    order, is_matrix = times.argsort(kind="stable"), "matrix" in name

    def result(x, times):
        options = arguments_for(name, x) | ({"alpha": None, "halflife": 2} if name.startswith("ewm") else {})
        return pytree.tree_leaves(FUNCTIONS[name](**options, times=times, axis=0, **{"across": 1} if is_matrix else {}))

    for got, want in zip(result(x, times), result(x[order], times[order]), strict=True):
        assert_allclose(got.take(order, 0 if is_matrix else -2), want, rtol=1e-9, atol=1e-12)


def test_rows_in_any_order_with_other_options():
    x, times = np.array([1.0, 2, 4, 8, 16, 32]), np.array([5, 4, 3, 2, 1, 0])
    assert_array_equal(tn.rolling_sum(x, 2, times=times, step=2), [3, 12, 48])
    assert_array_equal(tn.rolling_sum(x, 2, times=times, step=9), [3])
    assert_array_equal(tn.rolling_sum(x, 2, times=times.astype(np.uint64), at=np.uint64([5, 0])), [3, 32])
    assert_array_equal(tn.rolling_sum(x, np.array([6, 1, 1, 1, 2, 1]), times=times / 1), [63, 2, 4, 8, 48, 32])
    assert_array_equal(tn.rolling_sum(x, 9, times=times, groups=list("ababab")), [21, 42, 20, 40, 16, 32])
    assert_array_equal(tn.rolling_sum(x, 9, times=times, segments=list("aabbaa")), [3, 2, 12, 8, 48, 32])
    own_times, segments = np.stack([times, times[::-1]], 1), np.array([[0], [0], [1], [1], [0], [0]])
    got = tn.rolling_sum(np.stack([x, x], 1), 9, times=own_times, segments=segments, axis=0)
    assert_array_equal(got.T, [[3, 2, 12, 8, 48, 32], [1, 3, 4, 12, 16, 48]])
    weights = torch.tensor(x)
    weighted = tn.Statistic(lambda each: each * weights, torch.add, lambda total: total)
    assert_array_equal(tn.rolling_statistic(weighted, np.ones(6), 2, times=times), [3, 6, 12, 24, 48, 32])


def test_tensors_and_streams_still_need_their_times_in_order():
    x, times = np.ones(3), np.array([2, 1, 0])
    for _ in range(3):
        tn.rolling_sum(x, 2, times=times)
        with pytest.raises(ValueError, match="never decrease"):
            trollfn.rolling_sum(torch.tensor(x), 2, times=torch.tensor(times))
    for fn in (tn.rolling_sum, lambda x, **options: tn.rolling_sum(x, **options)):
        with pytest.raises(ValueError, match="never decrease"):
            tn.stream(fn, x, window=2, times=times, capacity=3)


# Nanoseconds that a float would round, on both sides of 1970.
STAMPS = pd.Series(np.array([2**62 + 3, "NaT", -(2**61) - 1, 2**62 + 1, "NaT", "NaT", 2**62 + 2], "M8[ns]"), name="t")
DATED = {
    "nanoseconds": STAMPS,
    "with a zone": STAMPS.dt.tz_localize("UTC").dt.tz_convert(OSLO),
    "seconds": STAMPS.dt.as_unit("s"),
    "durations": STAMPS - pd.Timestamp(0),
    "Arrow's": STAMPS.astype("timestamp[ns][pyarrow]").dt.tz_localize("UTC"),
    "Arrow's dates": STAMPS.dt.date.astype(pd.ArrowDtype(pa.date32())),
}


@pytest.mark.parametrize("x", DATED.values(), ids=DATED)
def test_datetimes_as_values(x):
    assert_series_equal(tn.shift(x, 2), x.shift(2))
    assert_series_equal(tn.shift(x, fill_value=x[0]), x.shift(fill_value=x[0]))
    assert_series_equal(tn.ffill(x, limit=1), x.ffill(limit=1))
    assert_series_equal(tn.bfill(x), x.bfill())
    assert tn.diff(x, 3).dropna().tolist() == x.diff(3).dropna().tolist()
    for name, places in {
        "min": [0, 0, 2, 2, 3, 1, 6],
        "max": [0, 0, 2, 3, 3, 1, 6],
        "first": [0, 0, 2, 2, 3, 1, 6],
    }.items():
        assert_series_equal(FUNCTIONS[f"rolling_{name}"](x, 2, min_periods=1), x[places].reset_index(drop=True))
    assert_series_equal(tn.expanding_last(x), x.ffill())
    assert_series_equal(tn.expanding_max(x, min_periods=3), x[[1, 1, 1, 0, 0, 0, 0]].reset_index(drop=True))
    in_polars = pl.from_pandas(x)
    assert tn.shift(in_polars).equals(in_polars.shift(), check_dtypes=True, check_names=True)
    assert tn.diff(in_polars).equals(in_polars.diff(), check_dtypes=True)


def test_dates_and_durations_in_other_holders():
    dates = [datetime.date(2026, 1, 2), None, datetime.date(2026, 1, 1)]
    assert tn.ffill(pd.Series(dates)).tolist() == [dates[0], dates[0], dates[2]]
    assert_array_equal(tn.diff(dates, 2), np.array(["NaT", "NaT", -1], "m8[D]"), strict=True)
    masked = np.ma.array(np.array(["2026-01", "2027-01"], "M8[M]"), mask=[0, 1])
    assert_array_equal(tn.expanding_max(masked), np.array(["2026-01"] * 2, "M8[M]"), strict=True)
    assert_array_equal(tn.pct_change(np.array([2, 3], "m8[h]")), [nan, 0.5])
    months = pd.Series(DAYS.to_period("M"))
    assert_series_equal(tn.shift(months), months.shift())


def test_a_frame_of_datetimes_beside_numbers():
    frame = pd.DataFrame({"v": np.arange(7.0), **DATED, "n": pd.array(range(7), "Int8")})
    keys = np.arange(7) % 2
    assert_frame_equal(tn.shift(frame, groups=keys), frame.astype({"n": float}).groupby(keys).shift())
    table = pl.from_pandas(frame.drop(columns="n"))
    assert tn.ffill(table).equals(table.fill_null(strategy="forward"))
    assert tn.ffill(table).schema == table.schema
    both = pd.DataFrame({"p": STAMPS, "q": STAMPS[::-1].to_numpy()})
    assert tn.cross_min(both)["q"].tolist() == both.min(axis=1).tolist()
    assert tn.rolling_max(both, [1, 2]).dtype == "M8[ns]"
    assert_frame_equal(tn.rolling_last(both, 1, step=2), both[::2])


@pytest.mark.parametrize("name", ["diff", "ffill", "expanding_min"])
def test_datetimes_as_values_stream(name):
    x, function = STAMPS.dt.as_unit("us"), FUNCTIONS[name]
    for fn in (function, lambda chunk: function(chunk)):
        first, state = tn.stream(fn, x[:3])
        second, _ = tn.stream(fn, x[3:].dt.as_unit("ns"), state=state)
        assert [*first, *second] == function(x).tolist()


ZONED = SERIES.tz_localize(OSLO)
REFUSED = {
    "queries with no zone": (lambda: tn.rolling_sum(ZONED, "1D", at=DAYS), "times has a time zone and at has none"),
    "times with no zone": (lambda: tn.rolling_sum(SERIES, "1D", at=ZONED.index[0]), "at has a time zone"),
    "polars zones": (lambda: tn.rolling_sum([1] * 4, "1D", times=pl.Series(ZONED.index), at=DAYS), "time zone"),
    "Arrow's zones": (lambda: tn.rolling_sum([1] * 4, "1D", times=pa.array(ZONED.index), at=DAYS), "time zone"),
    "some zones": (lambda: tn.rolling_sum([1, 2], "1D", times=[DAYS[0], ZONED.index[1]]), "mixes times with a zone"),
    "no index": (lambda: tn.rolling_sum(SERIES.reset_index(drop=True), "1D"), "pass times"),
    "no index in polars": (lambda: tn.ewm_mean(pl.Series([1.0]), halflife="1D"), "pass times"),
    "text as times": (
        lambda: tn.rolling_sum([1], "1D", times=pd.Series(["01/02/2026"], name="t")),
        "'t' .*to_datetime",
    ),
    "masked times": (lambda: tn.rolling_sum([1, 2], 2, times=np.ma.array([1, 2], mask=[0, 1])), "missing values"),
    "masked datetimes": (lambda: tn.rolling_sum([1] * 4, "1D", times=np.ma.array(DAYS, mask=[0, 1, 0, 0])), "NaT"),
    "null times": (lambda: tn.rolling_sum([1] * 7, "1D", times=pl.from_pandas(STAMPS)), "column 't' of times .* NaT"),
    "NaN times": (lambda: tn.rolling_sum([1, 2, 3], 2, times=[2.0, 1.0, nan]), "times must be finite. Drop"),
    "a number as text": (lambda: tn.rolling_sum(SERIES, "30"), "such as '30D', got '30'"),
    "a month as text": (lambda: tn.rolling_sum(SERIES, "1mo"), r"DateOffset\(months=1\)"),
    "a negative duration": (lambda: tn.rolling_sum(SERIES, "-1D"), "above 0"),
    "a negative offset": (lambda: tn.rolling_sum(SERIES, pd.DateOffset(months=-1)), "reaches back in time"),
    "a centred offset": (lambda: tn.rolling_sum(SERIES, pd.DateOffset(months=1), center=True), "center must be False"),
    "an offset as a halflife": (lambda: tn.ewm_mean(SERIES, halflife=pd.DateOffset(months=1)), "fixed length"),
    "a ratio of dates": (lambda: tn.pct_change(STAMPS), "column 't' of x must be numbers or durations"),
    "a dtype for dates": (lambda: tn.shift(STAMPS, dtype=float), "dtype must be None"),
    "a number for dates": (lambda: tn.shift(STAMPS, fill_value=0), "fill_value holds numbers"),
    "a fill that is too fine": (lambda: tn.shift(DATED["seconds"], fill_value=STAMPS[0]), "holds it exactly"),
    "a huge difference": (lambda: tn.diff(np.array(["1700", "2200"], "M8[ns]")), "too long"),
    "across kinds": (lambda: tn.cross_max(STAMPS.to_frame().assign(v=1)), "column 'v' of x holds numbers"),
    "an array of kinds": (lambda: tn.rolling_max(STAMPS.to_frame().assign(v=1), [1, 2]), "several dtypes"),
}


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
