"""xarray's DataArrays, in memory and on dask."""

import cloudpickle
import dask
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils import _pytree as pytree

import trollfn.numpy as tn
from tests.support.arrays import FUNCTIONS, arguments_for

pytestmark = pytest.mark.filterwarnings("error")

DAYS = pd.date_range("2026-01-28", periods=8)
GRID = xr.DataArray(
    np.random.default_rng(0).normal(size=(3, 8, 2)),
    {"lat": [10, 20, 30], "time": DAYS, "lon": [1, 2], "week": ("time", DAYS.isocalendar().week.to_numpy(int)), "z": 2},
    ["lat", "time", "lon"],
    name="heat",
    attrs={"units": "K"},
)


def refuse_to_compute(*arguments, **options):
    raise AssertionError("it computed")


@pytest.fixture(params=["in memory", "on dask"])
def run(request):
    """Calls a function, with its DataArrays on dask if the test asks for that, and checks that they stay lazy."""

    def on_dask(function, *arguments, **options):
        arguments, options = pytree.tree_map_only(
            xr.DataArray, lambda each: each.chunk({"lat": 2}) if "lat" in each.dims else each, (arguments, options)
        )
        with dask.config.set(scheduler=refuse_to_compute):
            lazy = function(*arguments, **options)
        computed = pytree.tree_map(xr.DataArray.compute, lazy)
        for before, after in zip(pytree.tree_leaves(lazy), pytree.tree_leaves(computed), strict=True):
            assert before.chunks is not None
            assert (before.shape, before.dtype) == (after.shape, after.dtype)
        return computed

    return on_dask if request.param == "on dask" else lambda function, *given, **options: function(*given, **options)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function(name, run):
    across = {"across": "lon"} if name.startswith("cross_") or "matrix" in name else {}
    axes = {"across": 2} if across else {}
    got = run(FUNCTIONS[name], **arguments_for(name, GRID), **across)
    want = FUNCTIONS[name](**arguments_for(name, GRID.values), **axes, **{} if "cross_" in name else {"axis": 1})
    for mine, theirs in zip(pytree.tree_leaves(got), pytree.tree_leaves(want), strict=True):
        assert_allclose(mine, theirs, rtol=1e-9, atol=1e-12, strict=True)
        assert_array_equal(mine["lat"], GRID["lat"])


def test_it_keeps_coordinates_name_and_attributes(run):
    want = GRID.copy(data=GRID.rolling(time=3).max())
    for axis in ({}, {"axis": "time"}, {"axis": 1}, {"axis": -2}):
        xr.testing.assert_identical(run(tn.rolling_max, GRID, 3, **axis), want)
    xr.testing.assert_identical(run(tn.rolling_max, GRID, "3D", min_periods=3, step=3), want[:, ::3])
    xr.testing.assert_equal(run(tn.shift, GRID, axis="lon"), GRID.shift(lon=1))


def test_the_default_axis():
    dated, bare = GRID.rename(time="day"), xr.DataArray(GRID.values)
    xr.testing.assert_equal(tn.shift(dated), dated.shift(day=1))
    xr.testing.assert_equal(tn.shift(bare), bare.shift(dim_2=1))
    plane = GRID.isel(lon=0).T
    xr.testing.assert_allclose(tn.cross_max(plane), plane.max("lat").broadcast_like(plane))


def test_arrays_line_up_by_name(run):
    index = GRID.mean(["lat", "lon"])
    want = tn.rolling_cov(GRID.values, index.values[:, None], 3, axis=1)
    for y in (index, index.to_series(), index.values, index.values[:, None], index.broadcast_like(GRID).T):
        assert_allclose(run(tn.rolling_cov, GRID, y, 3), want, atol=1e-12)
    assert_allclose(run(tn.rolling_cov, index, GRID, 3), want, atol=1e-12)
    outer = run(tn.rolling_cov, GRID.mean("lon"), GRID.mean("lat"), 3)
    assert outer.dims == ("lat", "time", "lon")
    assert_allclose(outer[1, :, 0], tn.rolling_cov(GRID.mean("lon")[1], GRID.mean("lat")[:, 0], 3))


def test_parameters_and_labels(run):
    got = run(tn.ewm_mean, GRID, halflife=GRID["lat"] / 10, adjust=False, initial=GRID["lon"] * 1.0)
    assert_allclose(got[2, :, 1], tn.ewm_mean(GRID.values[2, :, 1], halflife=3, adjust=False, initial=2.0))
    series = GRID[0, :, 0].to_series()
    by_month = run(tn.expanding_sum, GRID, groups=GRID["time"].dt.month)
    assert_allclose(by_month[0, :, 0], series.groupby(DAYS.month).cumsum())
    by_sign = run(tn.expanding_sum, GRID, groups=[xr.where(GRID > 0, "warm", "cold"), GRID["week"]])
    assert_allclose(by_sign[0, :, 0], series.groupby([series > 0, GRID["week"].values]).cumsum())
    assert_allclose(tn.expanding_sum(series.to_numpy(), groups=GRID["time"].dt.month), by_month[0, :, 0])


def test_calendar_windows_on_rows_in_any_order(run):
    zoned = GRID.assign_coords(time=DAYS.tz_localize("Europe/Oslo")).isel(time=slice(None, None, -1))
    got = run(tn.rolling_sum, zoned, pd.DateOffset(days=2))
    assert_allclose(got[:, ::-1], GRID.rolling(time=2, min_periods=1).sum())


def test_new_dimensions_have_names(run):
    quantiles = run(tn.rolling_quantile, GRID, [2, 4], [0.0, 1.0])
    assert quantiles.dims == ("window", "quantile", *GRID.dims)
    assert_array_equal(quantiles.sel(window=4, quantile=1.0), GRID.rolling(time=4).max())
    assert run(tn.rolling_mean, quantiles, ["1D", "2D"]).dims == ("window_2", *quantiles.dims)
    regressors = {"a": GRID.mean(["lat", "lon"]), "b": GRID.std(["lat", "lon"])}
    for x in (xr.Dataset(regressors), pd.DataFrame({name: each.to_series() for name, each in regressors.items()})):
        fit = run(tn.expanding_ols, GRID * 0 + 2 * regressors["a"] - regressors["b"], x)
        assert_allclose(fit.coefficients.sel(regressor="b")[:, -1], -1)
        assert fit.r2.dims == GRID.dims
        assert "regressor" not in fit.r2.coords
    matrix = run(tn.rolling_cov_matrix, GRID, 4, across="lon", step=7)
    assert matrix.dims == ("lat", "time", "lon", "lon_2")
    assert_allclose(matrix.sel(lat=20, time=DAYS[7], lon=1, lon_2=2), np.cov(GRID[1, 4:].T)[0, 1])


def test_queries(run):
    want = GRID.rolling(time=2).sum().isel(time=[5, 1]).drop_vars("week")
    xr.testing.assert_allclose(run(tn.rolling_sum, GRID, "2D", at=DAYS[[5, 1]]), want)
    xr.testing.assert_allclose(run(tn.rolling_sum, GRID, "2D", at=DAYS[5]), want[:, :1])
    events = xr.DataArray(DAYS[[5, 1]], {"event": ["storm", "frost"]})
    got = run(tn.rolling_sum, GRID, np.array([2, 1], "m8[D]"), at=events)
    assert got.dims == ("lat", "event", "lon")
    assert_allclose(got.sel(event="storm"), want[:, 0])
    assert_allclose(got.sel(event="frost"), GRID[:, 1])


def test_scan_and_datetimes_as_values(run):
    last, (totals, is_warm) = run(tn.scan, lambda total, x: (total + x, (total + x, x > 0)), GRID["lat"] * 1.0, GRID)
    xr.testing.assert_allclose(totals.drop_vars("week"), (GRID.cumsum("time") + GRID["lat"]).drop_vars("week"))
    xr.testing.assert_allclose(last, GRID.sum("time") + GRID["lat"])
    xr.testing.assert_equal(is_warm, GRID > 0)
    when = GRID["time"].where(GRID > 0).transpose(*GRID.dims)
    assert_array_equal(run(tn.ffill, when)[0, :, 0], when[0, :, 0].to_series().ffill())


def test_a_captured_tensor_broadcasts_against_the_values_as_they_lie():
    scale = torch.tensor([1.0, 10.0], dtype=torch.float64)
    got = tn.scan(lambda total, x: (total, scale * x), 0.0, GRID)[1]
    assert_allclose(got, GRID * np.array([1, 10]))


def test_chunks_along_time_are_joined():
    for lazy in (GRID.chunk({"time": 3}), GRID[0, :, 0].chunk({"time": 3})):
        with dask.config.set(scheduler=refuse_to_compute):
            got = tn.rolling_sum(lazy, 4)
        xr.testing.assert_allclose(cloudpickle.loads(cloudpickle.dumps(got)), lazy.compute().rolling(time=4).sum())


def test_it_streams():
    first, state = tn.stream(tn.rolling_sum, GRID[:, :5].chunk(), window="3D", capacity=4)
    second, _ = tn.stream(tn.rolling_sum, GRID[:, 5:].chunk(), window="3D", capacity=4, state=state)
    xr.testing.assert_allclose(xr.concat([first, second], "time"), tn.rolling_sum(GRID, "3D"))


REFUSED = {
    "coordinates": (lambda: tn.rolling_cov(GRID, GRID[::-1], 3), "y and x have different labels.*align"),
    "a Series' index": (lambda: tn.diff(GRID, groups=pd.Series(range(8))), "groups and x have different labels"),
    "an axis": (lambda: tn.diff(GRID, axis="day"), r"axis must be one of the dimensions \('lat', 'time', 'lon'\)"),
    "no across": (lambda: tn.cross_mean(GRID), "Name one as across"),
    "a Dataset": (lambda: tn.diff(GRID.to_dataset()), "x must be a DataArray.*map"),
    "a frame": (lambda: tn.ewm_cov(GRID, pd.DataFrame(np.ones((8, 2))), 0.5), "dimensions of y cannot be matched"),
    "a start": (lambda: tn.ewm_mean(GRID, 0.5, adjust=False, initial=GRID), "must not have the dimension 'time'"),
    "queries": (lambda: tn.rolling_sum(GRID, "1D", at=np.tile(DAYS, (2, 1))), "one entry for each query"),
    "no datetimes": (lambda: tn.rolling_sum(GRID, "1D", axis="lat"), "pass times"),
    "a bad window on dask": (lambda: tn.rolling_sum(GRID.chunk(), 0), "window must be at least 1"),
    "a scalar": (lambda: tn.diff(GRID.sum()), "at least one dimension"),
}


@pytest.mark.parametrize(("call", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
