"""Series and frames: what comes back, how they line up, and what is refused."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from torch.utils import _pytree as pytree

import trollfn.numpy as tn
from tests.support.arrays import FUNCTIONS, arguments_for
from tests.support.processes import run_python

pytestmark = pytest.mark.filterwarnings("error")

nan = np.nan
DAYS = pd.date_range("2026-01-01", periods=8, name="day")
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 3)), DAYS, pd.Index(["p", "q", "r"], name="stock"))
SQUARE = pd.DataFrame({"p": [1.0, 2, 6], "q": [4.0, 2, 0], "r": [0.0, 3, 3]})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_takes_frames_and_series(name):
    function, values = getattr(tn, name), FRAME.to_numpy()
    axes = {"across": 1} if name.startswith("cross_") else {"axis": 0} | ({"across": 1} if "matrix" in name else {})
    want = pytree.tree_leaves(function(**arguments_for(name, values), **axes))
    for frame in (FRAME, pl.DataFrame(values, list("pqr"))):
        got = pytree.tree_leaves(function(**arguments_for(name, frame)))
        for mine, theirs in zip(got, want, strict=True):
            assert type(mine) is type(frame) if theirs.ndim == 2 else not isinstance(mine, type(frame))
            assert_array_equal(np.asarray(mine), theirs)
    if "matrix" not in name:
        axes = {"across": 0} if name.startswith("cross_") else {}
        got = pytree.tree_leaves(function(**arguments_for(name, FRAME["q"]), **axes))[-1]
        want = pytree.tree_leaves(function(**arguments_for(name, values[:, 1]), **axes))[-1]
        assert_series_equal(got, pd.Series(want, DAYS, name="q"))


def test_labels_of_any_kind_are_kept():
    columns = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)])
    frame = FRAME.set_axis(columns, axis=1).set_axis(list("zzyxwvut"))
    assert_frame_equal(tn.rolling_sum(frame, 2), frame.rolling(2).sum())
    assert_frame_equal(tn.rolling_sum(frame, 2, step=3), frame.rolling(2, step=3).sum())
    assert_frame_equal(tn.rolling_sum(FRAME, 2, axis=1, step=2), FRAME.T.rolling(2, step=2).sum().T)


@pytest.mark.parametrize("frame", [FRAME.iloc[:0], FRAME.iloc[:, :0], FRAME.iloc[:1]], ids=lambda each: str(each.shape))
def test_empty_frames(frame):
    assert_frame_equal(tn.rolling_mean(frame, "2D"), frame.rolling("2D").mean())
    assert tn.shift(pl.from_pandas(frame)).shape == pl.from_pandas(frame).shape


def test_a_result_can_be_changed_and_the_input_is_not():
    frame = FRAME.copy()
    for result in (tn.cross_mean(frame), tn.shift(frame, 0), tn.ffill(frame)):
        want = result.to_numpy().copy()
        result.iloc[0, 0] = want[0, 0] = 99
        assert_array_equal(result, want)
    assert_frame_equal(frame, FRAME)


def test_outside_pandas_an_undefined_output_is_null():
    assert tn.rolling_mean(pl.Series("v", [1, 3, None]), 2).equals(pl.Series("v", [None, 2.0, None]), check_names=True)
    columns, want = {"p": [1.0, 3.0], "q": [None, 2]}, {"p": [None, 2.0], "q": [None, None]}
    assert tn.diff(pl.DataFrame(columns)).to_dict(as_series=False) == want
    assert tn.diff(pa.table(columns)).to_pydict() == tn.diff(pa.record_batch(columns)).to_pydict() == want
    assert tn.diff(pa.chunked_array([[1], [3]])).to_pylist() == [None, 2]


def test_a_polars_expression():
    table = pl.DataFrame({"id": ["a", "b", "a"], "v": [1.0, 2.0, 4.0]})
    summed = pl.map_batches(["v", "id"], lambda s: tn.expanding_sum(s[0], groups=s[1]), return_dtype=pl.Float64)
    assert table.lazy().select(summed).collect()["v"].to_list() == [1, 2, 5]


@pytest.mark.parametrize("holder", [pd.Series, pl.Series, np.array, list])
def test_a_second_series_goes_with_the_rows(holder):
    assert_allclose(tn.rolling_cov(SQUARE, holder([1.0, 2.0, 3.0]), 3).iloc[-1], [2.5, -2, 1.5])
    assert_allclose(tn.rolling_cov(holder([1.0, 2.0, 3.0]), SQUARE, 3).iloc[-1], [2.5, -2, 1.5])
    assert_allclose(tn.expanding_sum(SQUARE, sample_weights=holder([1.0, 0.0, 2.0])).iloc[-1], [13, 4, 6])


def test_a_parameter_goes_with_the_rows_or_with_the_columns_that_it_names():
    by_column = pd.DataFrame(
        {name: SQUARE[name].rolling(size).sum() for name, size in zip("pqr", (1, 2, 3), strict=True)}
    )
    assert_frame_equal(tn.rolling_sum(SQUARE, pd.Series([1, 2, 3], list("pqr"))), by_column)
    assert_frame_equal(tn.rolling_sum(SQUARE, np.array([1, 2, 3])), by_column)
    assert_frame_equal(tn.rolling_sum(SQUARE, pd.Series([1, 2, 3])), SQUARE.cumsum())
    assert_frame_equal(tn.ewm_mean(SQUARE, SQUARE * 0 + 0.3), SQUARE.ewm(alpha=0.3).mean())
    first = tn.ewm_mean(SQUARE, 0.5, adjust=False, initial=pd.Series([3.0, 2, 8], list("pqr"))).iloc[0]
    assert first.tolist() == [2, 3, 4]


def test_a_frame_is_the_regressors():
    y = (1 + 2 * FRAME["p"] - 3 * FRAME["q"]).rename("y")
    fit = tn.rolling_ols(y, FRAME[["p", "q"]], 5)
    assert_allclose(fit.coefficients[:, -1], [2, -3])
    assert_series_equal(fit.intercept, pd.Series([nan] * 4 + [1] * 4, DAYS, name="y"))
    wide = tn.expanding_ols(pl.DataFrame({"y": y, "z": -y}), pl.from_pandas(FRAME[["p", "q"]]))
    assert_allclose(wide.coefficients[:, -1], [[2, -2], [-3, 3]])
    assert wide.r2.columns == ["y", "z"]


def test_a_frame_of_one_column_is_the_times():
    table = pl.DataFrame({"t": [0, 1, 5], "v": [1, 2, 4]})
    assert tn.rolling_sum(table["v"], 2, times=table.select("t")).to_list() == [1, 3, 4]


def test_extra_dimensions_give_arrays():
    several = tn.rolling_mean(FRAME["p"], [2, 3])
    assert type(several) is np.ndarray
    assert_allclose(several[1], FRAME["p"].rolling(3).mean())
    assert_allclose(tn.rolling_corr_matrix(FRAME, 4), FRAME.rolling(4).corr().to_numpy().reshape(8, 3, 3))
    assert type(tn.rolling_cov(FRAME.T.to_numpy(), FRAME["p"], 3)) is np.ndarray


def test_queries_label_the_result():
    price, ends = FRAME["p"], DAYS[[2, 5]]
    assert_series_equal(tn.rolling_max(price, "3D", at=ends), price.rolling("3D").max()[ends], check_freq=False)
    assert tn.rolling_last(FRAME, "1D", at=DAYS[3]).equals(FRAME.iloc[[3]])
    trades = pd.DataFrame({"time": ends, "side": ["odd", "even"]}, [70, 71])
    sides = np.array(["even", "odd"] * 4)
    joined = tn.rolling_last(price, "9D", groups=sides, at=trades["time"], at_groups=trades["side"])
    assert joined.to_dict() == {70: price.iloc[1], 71: price.iloc[4]}
    bars = tn.rolling_last(price, "9D", groups=sides, at=ends, at_groups="odd")
    assert bars.to_dict() == {("odd", ends[0]): price.iloc[1], ("odd", ends[1]): price.iloc[5]}
    assert tn.rolling_last(pl.from_pandas(FRAME), "1D", times=DAYS, at=ends)["q"].to_list() == FRAME["q"][ends].tolist()


def test_across_the_columns_of_a_wide_frame():
    assert_frame_equal(tn.cross_rank(FRAME), FRAME.rank(axis=1))
    sectors = pd.Series(["oil", "tech", "oil"], FRAME.columns)
    want = FRAME.T.groupby(sectors).transform("mean").T
    for groups in (sectors, list(sectors), pd.DataFrame([sectors] * 8, DAYS), [sectors, [1, 1, 1]]):
        assert_frame_equal(tn.cross_mean(FRAME, groups=groups), want)
    caps = pd.Series([1.0, 2, 5], FRAME.columns)
    assert_allclose(tn.cross_mean(FRAME, sample_weights=caps)["p"], FRAME @ caps / 8)
    assert_allclose(tn.cross_ols(FRAME, caps.to_frame()).coefficients[0, :, 0], np.polyfit(caps, FRAME.T, 1)[0])


def test_across_the_rows_of_a_long_table():
    table = FRAME.reset_index(drop=True).assign(day=DAYS[[0, 1] * 4])
    by_day = table.groupby("day")
    assert_series_equal(tn.cross_rank(table["p"], groups=table["day"]), by_day["p"].rank())
    both = tn.cross_mean(table[["p", "q"]], groups=table["day"], across=0)
    assert_frame_equal(both, by_day[["p", "q"]].transform("mean"))
    residual = tn.cross_ols(table["p"], table[["q", "r"]], groups=table["day"]).residual
    assert_allclose((residual * table["q"]).groupby(table["day"]).sum(), 0, atol=1e-12)


def test_scan():
    def peak(high, values):
        high = torch.maximum(high, values["x"] - values["level"])
        return high, {"high": high}

    last, outputs = tn.scan(peak, -np.inf, {"x": FRAME, "level": FRAME["p"]})
    want = FRAME.sub(FRAME["p"], axis=0).cummax()
    assert_frame_equal(outputs["high"], want)
    assert_series_equal(last, want.iloc[-1].rename(None))
    again = tn.scan(peak, last, {"x": FRAME, "level": 0.0})[1]["high"]
    assert_frame_equal(again, FRAME.cummax().clip(last, axis=1))
    count, runs = tn.scan(lambda run, up: ((run + 1) * up,) * 2, 0, pl.Series("up", [True, True, False, True]))
    assert (count, runs.to_list(), runs.dtype) == (1, [1, 2, 0, 1], pl.Int64)


def test_affine_scan():
    assert tn.affine_scan(2, pd.Series([1j, 1])).tolist() == [1j, 1 + 2j]
    assert_allclose(tn.affine_scan(pd.Series([9, 0.0, 2]), SQUARE), [[1, 4, 0], [2, 2, 3], [10, 4, 9]])
    assert tn.affine_scan(1j, pd.Series([1, 1, 1], list("abc"))).to_dict() == {"a": 1, "b": 1 + 1j, "c": 1j}


D = decimal.Decimal
WITH_A_GAP = {
    "a list": [1, None, 4],
    "a list with pandas' NA": [1.0, pd.NA, D(4)],
    "a list with a masked value": [1, np.ma.masked, 4],
    "a masked array": np.ma.array([1, 9, 4], mask=[0, 1, 0]),
    "masked objects": np.ma.array([1, "?", 4], object, mask=[0, 1, 0]),
    "a nullable array": pd.array([1, None, 4], "UInt8"),
    "categories": pd.Series([1, None, 4], dtype="category"),
    "sparse": pd.Series([1, nan, 4], dtype="Sparse[float]"),
    "Arrow decimals": pd.Series([D(1), None, D(4)], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    "Decimal's own NaN": pd.Series([D(1), D("NaN"), D(4)]),
    "Int128": pl.Series([1, None, 4], dtype=pl.Int128),
    "an Arrow array": pa.array([1, None, 4]),
}


@pytest.mark.parametrize("values", WITH_A_GAP.values(), ids=WITH_A_GAP)
def test_missing_values(values):
    assert_array_equal(np.asarray(tn.expanding_mean(values)), [1, 1, 2.5], strict=True)
    assert_array_equal(np.asarray(tn.shift(values)), [nan, 1, nan], strict=True)


def test_missing_values_deep_in_a_list():
    rows = [[np.ma.array([1, 9], mask=[0, 1]), [2, None]], [pd.Series([3, None], dtype="Int64"), np.array([4, 5])]]
    assert_array_equal(tn.ffill(rows), [[[1, 1], [2, 2]], [[3, 3], [4, 5]]])


def test_columns_with_no_values():
    assert tn.expanding_count(pd.DataFrame({"p": [None, None], "q": [1, 2]})).to_numpy().tolist() == [[0, 1], [0, 2]]
    assert tn.expanding_count(pl.DataFrame({"p": [None, None], "q": [1, 2]})).rows() == [(0, 1), (0, 2)]
    assert tn.expanding_count(pd.Series([None, None], dtype="category")).tolist() == [0, 0]


def test_dtypes():
    assert tn.shift(FRAME.astype("Float32")).dtypes.eq("float32").all()
    assert tn.shift(FRAME.astype({"p": "float32"})).dtypes.eq("float64").all()
    ids = pd.DataFrame({"p": 2**60 + np.arange(3), "q": [1, 2, 2]}).astype({"p": "Int64", "q": "int8"})
    assert tn.expanding_nunique(ids).iloc[-1].tolist() == [3, 2]
    assert tn.expanding_max(ids, dtype=np.int64).iloc[-1].tolist() == [2**60 + 2, 2]


@pytest.mark.parametrize("frame", [FRAME, pl.from_pandas(FRAME)], ids=["pandas", "polars"])
def test_a_frame_streams(frame):
    def features(chunk):
        return tn.cross_zscore(tn.rolling_mean(chunk, 3))

    for fn, options in ((features, {}), (tn.rolling_max, {"window": 3}), (tn.cross_rank, {})):
        first, state = tn.stream(fn, frame[:5], **options)
        second, _ = tn.stream(fn, frame[5:], state=state, **options)
        assert type(second) is type(frame)
        assert_allclose(np.concatenate([first, second]), fn(frame, **options))


@pytest.mark.parametrize("name", ["diff", "ffill", "expanding_max", "expanding_var"])
@pytest.mark.parametrize("holder", [pl.Series, lambda values: pl.DataFrame({"p": values, "q": values})])
def test_integers_stream_though_only_some_chunks_have_nulls(name, holder):
    whole, state, results = holder([1, 2, 3, None, 7, 5]), None, []
    for start in (0, 2, 4):
        result, state = tn.stream(FUNCTIONS[name], whole[start : start + 2], state=state)
        results.append(result)
    assert_allclose(np.concatenate(results), FUNCTIONS[name](whole))


def test_scans_stream():
    for fn, options in ((tn.scan, {"step": lambda a, b: (a + b, a + b), "init": 0.0}), (tn.affine_scan, {"a": 1.0})):
        state = tn.stream(fn, FRAME[:5], **options)[1]
        result = tn.stream(fn, FRAME[5:], state=state, **options)[0]
        assert_frame_equal(pytree.tree_leaves(result)[-1], FRAME.cumsum()[5:])


HUGE = pd.Series([2**60, None, 2**60 + 1], dtype="Int64", name="id")
REFUSED = {
    "index": (lambda: tn.rolling_cov(FRAME["p"], FRAME["q"][::-1], 3), "index of y and the index of x .* align"),
    "columns": (lambda: tn.rolling_cov(FRAME, FRAME[["q", "p", "r"]], 3), "columns of y and the columns of x"),
    "polars columns": (lambda: tn.ewm_cov(pl.DataFrame({"p": [1]}), pl.DataFrame({"q": [1]}), 0.5), "columns of y"),
    "a row as a series": (lambda: tn.rolling_cov(SQUARE, SQUARE.iloc[0], 3), "align"),
    "keys": (lambda: tn.diff(FRAME, groups=[FRAME["p"], pd.Series(range(8))]), r"index of groups\[1\]"),
    "labels alone": (lambda: tn.rolling_sum(np.ones(8), 2, times=pd.Series(range(8)), groups=FRAME["p"]), "align"),
    "a list of Series": (lambda: tn.diff([FRAME["p"], FRAME["q"][::-1]]), "align"),
    "regressors": (lambda: tn.expanding_ols(FRAME["p"], FRAME[::-1]), r"index of x\[0\] and the index of y"),
    "a start": (lambda: tn.ewm_mean(SQUARE, 0.5, adjust=False, initial=pd.Series([1, 2, 3])), "index of initial"),
    "a long table": (lambda: tn.cross_mean(FRAME, groups=FRAME["p"]), "across=0"),
    "one wide regressor": (lambda: tn.cross_ols(FRAME, FRAME), r"pass \[x\]"),
    "text": (lambda: tn.rolling_sum(FRAME.assign(note="1.5"), 2), "column 'note' of x .* no text, got '1.5'"),
    "polars text": (lambda: tn.shift(pl.DataFrame({"v": [1], "note": ["a"]})), "column 'note' of x .* no text"),
    "Arrow text": (lambda: tn.shift(pa.table({"v": [1], "note": ["a"]})), "column 'note' of x .* no text"),
    "stray text": (lambda: tn.diff(pd.Series([1, None, "n/a"], name="v")), "column 'v' of x .* got 'n/a'"),
    "text categories": (lambda: tn.diff(pd.Series(["a"], dtype="category", name="v")), "column 'v' of x .* no text"),
    "a text regressor": (lambda: tn.expanding_ols(FRAME["p"], FRAME.assign(s="a")), r"column 's' of x\[3\]"),
    "lists": (lambda: tn.diff(pl.Series("v", [[1, 2]])), r"column 'v' of x .* got \[1, 2\]"),
    "clock times": (lambda: tn.diff([datetime.time(9)]), r"got datetime.time\(9, 0\)"),
    "a mean of dates": (lambda: tn.rolling_mean(FRAME.reset_index(), 2), "column 'day' of x .* divide by a unit"),
    "rounded ids": (lambda: tn.rolling_nunique(HUGE, 2), r"column 'id' of x holds integers beyond 2\*\*53"),
    "rounded beside floats": (lambda: tn.diff(HUGE.dropna().to_frame().assign(v=0.5)), "column 'id' of x holds"),
    "a groupby": (lambda: tn.diff(FRAME.groupby(DAYS.month)), "its keys as groups"),
    "a frame of times": (lambda: tn.rolling_sum(SQUARE["p"], 2, times=SQUARE), "times must be one column"),
    "complex numbers": (lambda: tn.rolling_mean(pd.Series([1j, 2]), 2), "x must be .* got an array of complex128"),
    "lazy": (lambda: tn.diff(pl.LazyFrame({"p": [1]})), "Collect a LazyFrame"),
    "an expression": (lambda: tn.diff(pl.col("p")), "map_batches"),
    "an axis": (lambda: tn.diff(FRAME, axis=2), r"axis must be in \[-2, 1\]"),
    "a named axis": (lambda: tn.diff(FRAME, axis="day"), "axis must be an integer"),
}


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_plain_arrays_need_no_other_library():
    code = """
import datetime, sys
sys.modules.update(dict.fromkeys(["dask", "narwhals", "pandas", "polars", "pyarrow", "xarray"]))
import numpy as np, pytest, trollfn.numpy as tn
days = [datetime.datetime(2026, 1, day, tzinfo=datetime.timezone.utc) for day in (3, 2, 1)]
keys = [["a", None, "a"], [0.5, 0.5, 0.5]]
assert tn.rolling_sum([1, None, 4], datetime.timedelta(3), times=days, groups=keys)[0] == 5
assert tn.shift(np.array(["2026-01-01", "NaT"], "M8[D]"))[1] == np.datetime64("2026-01-01")
with pytest.raises(ModuleNotFoundError, match=r"trollfn\\[tables\\]"):
    tn.rolling_sum([1, 2, 4], "3D", times=days)
"""
    run_python("-c", code)
