"""Tables with every type of column, nulls, shuffled rows and time zones, against pandas' and polars' own windows."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal

import trollfn.numpy as tn

pytestmark = pytest.mark.filterwarnings("error")
EXAMPLES = settings(max_examples=40)

INTEGERS = [f"{sign}{bits}" for sign in ("Int", "UInt") for bits in (8, 16, 32, 64)]
PANDAS_NUMBERS = [
    *("float64", "float32", "Float64", "Float32", "double[pyarrow]", "Sparse[float]", "category", object),
    *INTEGERS,
    *("int64[pyarrow]", "uint8[pyarrow]"),
]
POLARS_NUMBERS = [pl.Float64, pl.Float32, pl.Int128, pl.Decimal(9, 2), *[getattr(pl, each) for each in INTEGERS]]
ZONES = [None, "UTC", "Europe/Oslo", "America/St_Johns"]
# The clocks go back in Oslo at the first of these, and in St John's at the second.
CHANGES = [pd.Timestamp("2026-10-25 01:00"), pd.Timestamp("2026-11-01 04:30")]
STATISTICS = ["sum", "mean", "std", "min", "max", "median"]


@st.composite
def rows(draw, distinct_times=False):
    """A clean table in no order: times around a change of the clocks, two keys, and small whole numbers with gaps."""
    length = draw(st.integers(1, 24))

    def column(values, **options):
        return draw(st.lists(values, min_size=length, max_size=length, **options))

    half_hours = pd.to_timedelta(np.array(column(st.integers(-14, 14), unique=distinct_times)) * 30, "min")
    times = (draw(st.sampled_from(CHANGES)) + half_hours).as_unit(draw(st.sampled_from(["ms", "us", "ns"])))
    zone = draw(st.sampled_from(ZONES))
    return {
        "time": times if zone is None else times.tz_localize("UTC").tz_convert(zone),
        "shop": column(st.sampled_from([0, 1, None])),
        "item": column(st.integers(0, 1)),
        "gappy": column(st.none() | st.integers(0, 100)),
        "whole": column(st.integers(0, 100)),
    }


def each_or_none(convert, values):
    return [None if each is None else convert(each) for each in values]


def pandas_keys(codes):
    names = pd.Series(each_or_none("shop {}".format, codes), dtype=object)
    numbers = pd.Series(codes, dtype=float)
    return [
        *[names.astype(dtype) for dtype in (object, "str", "string[python]", "category", pd.ArrowDtype(pa.string()))],
        *[numbers.astype(dtype) for dtype in (float, "Int8", "boolean", "int64[pyarrow]")],
        pd.to_datetime(numbers, unit="D", utc=True),
    ]


def polars_keys(codes):
    names, numbers = pl.Series(each_or_none("shop {}".format, codes), dtype=pl.String), pl.Series(codes, dtype=pl.Int32)
    return [
        *[names.cast(dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(["shop 1", "shop 0"]), pl.Binary)],
        *[numbers.cast(dtype) for dtype in (pl.Int32, pl.Float64, pl.Boolean, pl.Date)],
    ]


def pandas_values(table):
    gappy, whole = pd.Series(table["gappy"], dtype="Int64"), pd.Series(table["whole"])
    decimals = pd.Series(each_or_none(lambda each: decimal.Decimal(each) / 4, table["gappy"]), dtype=object)
    columns = {
        str(dtype): gappy.astype(float if dtype == "Sparse[float]" else "Int64").astype(dtype)
        for dtype in PANDAS_NUMBERS
    }
    columns |= {"Decimal": decimals, "Arrow's decimal": decimals.astype(pd.ArrowDtype(pa.decimal128(9, 2)))}
    columns |= {"boolean": gappy > 50, "bool": whole > 50, "int64": whole, "uint8": whole.astype("uint8")}
    clean = {name: [np.nan if pd.isna(each) else float(each) for each in column] for name, column in columns.items()}
    return pd.DataFrame(columns), pd.DataFrame(clean)


@EXAMPLES
@given(rows(), st.sampled_from(STATISTICS), st.sampled_from(["right", "left", "both", "neither"]), st.data())
def test_pandas(table, statistic, closed, data):
    frame, clean = pandas_values(table)
    shop = data.draw(st.sampled_from(pandas_keys(table["shop"])))
    ids = pd.Series([f"{shop} {item}" for shop, item in zip(table["shop"], table["item"], strict=True)])
    function, keys = getattr(tn, f"rolling_{statistic}"), [shop, pd.Series(table["item"])]

    def check(got, want):
        assert_frame_equal(got, want, atol=1e-6, rtol=1e-9)

    grouped = clean.groupby(ids)
    check(
        function(frame, 3, min_periods=1, groups=keys),
        grouped.transform(lambda each: each.rolling(3, 1).agg(statistic)),
    )
    check(tn.ewm_mean(frame, span=3, groups=keys), grouped.ewm(span=3).mean().droplevel(0).sort_index())
    check(tn.diff(frame, groups=keys), grouped.diff())

    def by_time(part):
        rolling = part.set_axis(table["time"][part.index]).rolling("2h", closed=closed)
        return getattr(rolling, statistic)().set_axis(part.index)

    ordered = clean.iloc[table["time"].argsort(kind="stable")]
    want = pd.concat([by_time(part) for _, part in ordered.groupby(ids)]).sort_index()
    check(function(frame, "2h", closed=closed, times=pd.Series(table["time"]), groups=keys), want)
    want = by_time(ordered).sort_index().set_axis(table["time"])
    check(function(frame.set_axis(table["time"]), "2h", closed=closed), want)


@EXAMPLES
@given(rows(distinct_times=True), st.sampled_from(STATISTICS), st.data())
def test_polars(table, statistic, data):
    gappy, whole = pl.Series(table["gappy"], dtype=pl.Int64), pl.Series(table["whole"])
    frame = pl.DataFrame(
        {str(dtype): gappy.cast(dtype) for dtype in POLARS_NUMBERS} | {"bool": gappy > 50, "whole": whole}
    )
    keys = [data.draw(st.sampled_from(polars_keys(table["shop"]))), pl.Series(table["item"])]
    times = pl.from_pandas(table["time"])
    clean = frame.cast(pl.Float64).with_columns(shop=keys[0], item=keys[1], time=times)
    values, function = pl.col(frame.columns), getattr(tn, f"rolling_{statistic}")

    def check(got, want):
        assert_polars_equal(got, want, abs_tol=1e-6, rel_tol=1e-9)

    want = getattr(values, f"rolling_{statistic}")(3, min_samples=1).over("shop", "item")
    check(function(frame, 3, min_periods=1, groups=keys), clean.select(want))
    check(tn.shift(frame, 2, groups=keys), clean.select(values.shift(2).over("shop", "item")))
    check(tn.cross_rank(frame, groups=keys, across=0), clean.select(values.rank().over("shop", "item")))
    aggregate = pl.when(values.count() > 0).then(getattr(values, statistic)())
    windows = clean.sort("time").rolling("time", period="2h", group_by=["shop", "item"]).agg(aggregate)
    want = clean.select("time").join(windows, "time", maintain_order="left").select(frame.columns)
    check(function(frame, "2h", times=times, groups=keys), want)


@EXAMPLES
@given(rows(), st.integers(-2, 2))
def test_datetimes_and_durations_as_values(table, periods):
    times = pd.Series(table["time"]).mask(pd.isna(table["gappy"]))
    frame = pd.DataFrame({"when": times, "wait": times - table["time"][0], "number": np.float64(table["whole"])})
    keys, grouped = table["item"], frame.groupby(np.array(table["item"]))
    assert_frame_equal(tn.shift(frame, periods, groups=keys), grouped.shift(periods))
    assert_frame_equal(tn.diff(frame, periods, groups=keys), frame - grouped.shift(periods))
    assert_frame_equal(tn.bfill(frame, groups=keys), grouped.bfill())
    assert_frame_equal(tn.expanding_min(frame, groups=keys), grouped.cummin().groupby(np.array(keys)).ffill())
    in_polars, key = pl.from_pandas(frame), pl.lit(pl.Series(keys))
    want = in_polars.select(pl.all().cum_max().forward_fill().over(key))
    assert_polars_equal(tn.expanding_max(in_polars, groups=keys), want)
    assert_polars_equal(tn.diff(in_polars, periods, groups=keys), in_polars.select(pl.all().diff(periods).over(key)))
