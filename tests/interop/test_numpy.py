"""`trollfn.numpy`: the same answers on arrays and datetimes."""

import datetime
import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils import _pytree as pytree

import trollfn
import trollfn.numpy as tnp
from scripts import numpy_stub
from tests.frontend.test_arguments import X
from tests.support.arrays import FUNCTIONS, arguments_for
from tests.support.processes import run_python
from trollfn._interop.tensors import as_tensor

VALUES = np.random.default_rng(0).normal(size=60)
TIMES = np.datetime64("2026-03-29T00:00:00") + np.random.default_rng(1).integers(1, 3600, 60).cumsum()
HOUR = np.timedelta64(1, "h")


def by_pandas(window="2h"):
    return pd.Series(VALUES, TIMES).rolling(window).mean().to_numpy()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_gives_what_its_twin_does(name):
    good = arguments_for(name, X.numpy()) | ({"across": 1} if name.endswith("_matrix") else {})
    axis, dim = ({}, {}) if name.startswith("cross_") else ({"axis": 0}, {"dim": 0})
    got = getattr(tnp, name)(**good, **axis)
    want = getattr(trollfn, name)(**pytree.tree_map_only(np.ndarray, torch.tensor, good), **dim)
    assert pytree.tree_structure(got) == pytree.tree_structure(want)
    for mine, theirs in zip(pytree.tree_leaves(got), pytree.tree_leaves(want), strict=True):
        assert_array_equal(mine, theirs.numpy(), strict=True)


def test_scans_keep_integers_and_give_float64():
    def step(carry, up):
        return (carry[0] + up, carry[1] / 3), carry

    (count, share), _ = tnp.scan(step, (0, 1.0), np.array([True, False, True]))
    assert (count.dtype, count, share.dtype, share) == (np.int64, 2, np.float64, 1 / 3 / 3 / 3)
    last, sums = tnp.scan(lambda total, x: (total + x[0] * x[1],) * 2, np.array([0.0, 10]), ([[1, 2], [3, 4]], [1, 2]))
    assert (last.tolist(), sums.tolist()) == ([5, 21], [[1, 5], [13, 21]])
    assert_array_equal(tnp.affine_scan(np.array([1j, 2]), [1, 1], initial=1 + 0j), [1 + 1j, 3 + 2j], strict=True)
    assert tnp.affine_scan(0.5, [True, False]).dtype == np.float64


def read_only(array):
    array.flags.writeable = False
    return array


HOLDERS = {
    "list": VALUES.tolist(),
    "Index": pd.Index(VALUES),
    "nullable array": pd.array(VALUES, dtype="Float64"),
    "objects": VALUES.astype(object),
    "read-only": read_only(VALUES.copy()),
    "reversed": VALUES[::-1].copy()[::-1],
    "big-endian": VALUES.astype(">f8"),
    "a field": np.rec.fromarrays([np.zeros(60, "i1"), VALUES]).f1,
}


@pytest.mark.parametrize("values", HOLDERS.values(), ids=HOLDERS)
def test_whatever_asarray_takes(values):
    with warnings.catch_warnings(action="error"):
        got = tnp.rolling_std(values, 5)
    assert type(got) is np.ndarray
    assert got.flags.writeable
    assert_allclose(got, pd.Series(VALUES).rolling(5).std(), rtol=1e-9)


@pytest.mark.parametrize("array", [VALUES[::2], read_only(VALUES.copy()), np.broadcast_to(VALUES, (3, 60)).T])
def test_memory_is_shared(array):
    assert as_tensor("f", "x", array).data_ptr() == array.ctypes.data


def test_masked_values_are_missing():
    assert_array_equal(tnp.ffill(np.ma.array([1, 99, 3], mask=[0, 1, 0])), [1, 1, 3])


def test_integers_give_float64_and_stay_exact():
    big = 2**62 + np.array([0, 1, 3])
    assert_array_equal(tnp.diff(big), np.array([np.nan, 1, 2]), strict=True)
    assert_array_equal(tnp.expanding_max(big, dtype=np.int64), big, strict=True)
    assert_array_equal(tnp.rolling_sum([True, True, False], 2), np.array([np.nan, 2, 1]), strict=True)
    assert tnp.rolling_mean(VALUES.astype("f4"), 2, acc_dtype=float).dtype == np.float32


@pytest.mark.parametrize("unit", ["s", "ms", "ns", "500ms"])
@pytest.mark.parametrize("window", [2 * HOUR, datetime.timedelta(hours=2), pd.Timedelta("2h")], ids=type)
def test_datetimes_of_any_unit(unit, window):
    assert_allclose(tnp.rolling_mean(VALUES, window, times=TIMES.astype(f"M8[{unit}]")), by_pandas())


@pytest.mark.parametrize(
    "times",
    [pd.DatetimeIndex(TIMES, tz="UTC").tz_convert("Europe/Oslo"), pd.Series(TIMES), TIMES.tolist(), TIMES - TIMES[0]],
    ids=["with a zone", "Series", "list", "elapsed"],
)
def test_other_kinds_of_times(times):
    assert_allclose(tnp.rolling_mean(VALUES, 2 * HOUR, times=times), by_pandas())


def test_a_window_in_a_finer_unit_than_times():
    days, ones = np.datetime64("2026-01-01") + np.arange(4), np.ones(4)
    assert_array_equal(tnp.rolling_count(ones, [24 * HOUR, 25 * HOUR], times=days), [[1, 1, 1, 1], [1, 2, 2, 2]])
    assert_array_equal(tnp.rolling_count(ones, HOUR * np.array([1, 25, 24, 73]), times=days), [1, 2, 1, 4])
    assert_array_equal(tnp.rolling_count(ones, pd.Timedelta(days=1, nanoseconds=1), times=days), [1, 2, 2, 2])


def test_a_halflife_and_queries_in_other_units():
    want = pd.Series(VALUES).ewm(halflife="90min", times=TIMES).mean()
    assert_allclose(tnp.ewm_mean(VALUES, halflife=np.timedelta64(90, "m"), times=TIMES), want)
    bars = pd.Series(VALUES, TIMES).resample("3h", closed="right", label="right").max()
    assert_array_equal(tnp.rolling_max(VALUES, 3 * HOUR, times=TIMES, at=bars.index.to_numpy().astype("M8[h]")), bars)


def test_groups_may_be_names():
    names = pd.Series(np.array(["AAPL", "MSFT", "SAP"])[np.arange(60) ** 2 % 7 % 3])
    assert_allclose(tnp.expanding_sum(VALUES, groups=names), pd.Series(VALUES).groupby(names).cumsum())
    got = tnp.rolling_last(VALUES, 99 * HOUR, times=TIMES, groups=names, at=TIMES[[-1, -1]], at_groups=["SAP", "BP"])
    assert_array_equal(got, [VALUES[names == "SAP"][-1], np.nan])


def test_a_function_of_windows_gets_arrays():
    got = tnp.rolling_apply(lambda a, b: np.ptp(a - b, axis=-1), (VALUES, 2 * VALUES), 4)
    assert_allclose(got, pd.Series(VALUES).rolling(4).apply(np.ptp))


def test_a_function_of_arrays_streams_though_the_unit_changes():
    def features(price, times):
        return np.tanh(tnp.rolling_mean(tnp.diff(price), HOUR, times=times)) + tnp.ewm_std(
            price, halflife=HOUR, times=times
        )

    state, pieces = None, []
    for start, unit in ((0, "s"), (20, "ns"), (40, "ms")):
        piece = slice(start, start + 20)
        result, state = tnp.stream(features, VALUES[piece], TIMES[piece].astype(f"M8[{unit}]"), state=state, capacity=9)
        assert all(type(each) is np.ndarray for each in pytree.tree_leaves(state))
        pieces.append(result)
    assert_allclose(np.concatenate(pieces), features(VALUES, TIMES))


def test_a_state_of_tensors_carries_on_with_arrays():
    state = trollfn.stream(trollfn.rolling_max, torch.tensor(VALUES[:50]), window=20)[1]
    got = tnp.stream(tnp.rolling_max, VALUES[50:], window=20, state=state)[0]
    assert_array_equal(got, tnp.rolling_max(VALUES, 20)[50:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tnp.rolling_mean(VALUES, 7200, times=TIMES), "window must be a timedelta, .* to give its unit"),
        (lambda: tnp.rolling_mean(VALUES, np.timedelta64(5), times=TIMES), "to give its unit"),
        (lambda: tnp.ewm_mean(VALUES, halflife=3.0, times=TIMES), "halflife must be a timedelta"),
        (lambda: tnp.rolling_mean(VALUES, HOUR), "A span of time needs times"),
        (lambda: tnp.rolling_mean(VALUES, HOUR, times=np.arange(60)), "a number in the units of times"),
        (lambda: tnp.rolling_mean(VALUES, np.timedelta64(1, "M"), times=TIMES), "no fixed length"),
        (lambda: tnp.rolling_mean(VALUES, np.timedelta64("NaT", "s"), times=TIMES), "window must not hold NaT"),
        (lambda: tnp.rolling_mean([1, 2], HOUR, times=np.array(["NaT", "2026"], "M8[s]")), "times must not hold NaT"),
        (lambda: tnp.rolling_mean(VALUES, HOUR, times=TIMES, at=[1, 2]), "at must be of datetime64"),
        (lambda: tnp.rolling_mean([1], HOUR, times=np.array(["1500"], "M8[D]"), at=TIMES.astype("M8[ns]")), "exactly"),
        (lambda: tnp.rolling_mean(["a", "b"], 2), "x must be an array of bools, integers, or floats"),
        (lambda: tnp.rolling_mean(VALUES, 2, axis=1), r"axis must be in \[-1, 0\]"),
        (lambda: tnp.rolling_corr(np.ones(4), np.ones(3), 2), r"got an array of float64 with shape \(3,\)"),
        (lambda: tnp.rolling_mean(VALUES, 2, dim=0), "axis, not dim"),
        (lambda: tnp.rolling_mean(VALUES, 2, 1), "takes x, window, each once"),
        (lambda: tnp.rolling_ols(VALUES, VALUES, 5), r"such as \[x\] or list\(x\)"),
        (lambda: tnp.shift(VALUES, dtype=torch.float32), "dtype must be a NumPy dtype"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_signatures_are_those_of_arrays():
    assert str(inspect.signature(tnp.pct_change)).startswith(
        "(x: Values, periods: int = 1, *, fill_value: float = nan, axis: int | str = -1, "
    )
    assert numpy_stub.PATH.read_text() == numpy_stub.stub(), "run python -m scripts.numpy_stub"


def test_trollfn_itself_needs_no_numpy():
    code = "import sys; sys.modules['numpy'] = None; import torch, trollfn; x = torch.ones(3);"
    assert run_python("-c", code + "print(trollfn.rolling_sum(x, 3)[2])").strip() == "tensor(3.)"
