"""Windows and decays measured in time."""

import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import jvp, vmap

import trollfn
from tests.api.test_pandas import IN_PANDAS, PAIRS, compare, own_arguments
from tests.support import oracle
from tests.support.cases import (
    EPOCH,
    arrivals,
    assert_matches,
    awkward,
    check_against_oracle,
    each_case,
    gappy,
    gradients,
    packed,
)

pytestmark = pytest.mark.usefixtures("poisoned")
CLOSED = ["right", "left", "both", "neither"]


@each_case(where=lambda case: case.takes_times)
def test_awkward_series(case, backend):
    x, y = awkward(30), awkward(30).flip(-1)
    check_against_oracle(case, backend, x, y, **case.timed(arrivals(3, 30), 12, **case.statistic.variants[-1]))


@each_case("rolling_mean", "rolling_argmin", "rolling_rank", "rolling_median", "rolling_nunique", "rolling_mad")
@pytest.mark.parametrize("closed", CLOSED)
def test_window_options_with_segments_that_overlap_in_time(case, closed, backend):
    x, segments = gappy(3, 30), packed(30, mean=12)
    times = arrivals(30) - 9 * (segments.diff(prepend=segments[:1]) != 0).cumsum(0)
    for window, center in ((4, False), (6, True), (4.5, True)):
        options = case.timed(times, window, center=center, closed=closed, min_periods=0, segments=segments)
        check_against_oracle(case, backend, x, None, **options)


@each_case("rolling_count", "rolling_mean")
def test_propagating_nan_and_a_step(case, backend):
    options = case.timed(arrivals(3, 30), 7, nan_policy="propagate", min_periods=3, fill_value=-7.0, step=2)
    check_against_oracle(case, backend, awkward(30), None, gradient_tolerance=None, **options)


@each_case("rolling_std", "rolling_max", "rolling_residual", "rolling_median")
def test_windows_over_many_blocks(case, backend):
    length = 2500 if backend.device == "cuda" else 600
    times = arrivals(length)
    times[length // 2 :] += length // 3  # The whole of the shorter window leaves at once.
    for window in (length // 5, length):
        check_against_oracle(case, backend, gappy(length), None, **case.timed(times, window, center=window == length))


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    ("times", "window"),
    [
        (torch.tensor([0.0, 0.25, 0.25, 0.75, 1.0, 2.5]), 0.5),
        (torch.tensor([1e18, 1e18, 2e18, 3e18, 3e18, 4e18], dtype=torch.float64), 512.0),
        (torch.tensor([-(2**63), 1 - 2**63, -5, 5, 2**63 - 2, 2**63 - 1]), 2**62),
        (EPOCH + torch.tensor([0, 1, 2, 2**61, 2**61 + 1, 2**61 + 2]), 2**61 + 1),
        (torch.tensor([1, 2, 3, 100, 101, 127], dtype=torch.int8), 10**30),
        (torch.arange(6), math.inf),
    ],
)
def test_no_time_is_rounded_or_wrapped(times, window, center, closed):
    options = {"window": window, "times": times, "center": center, "closed": closed}
    x = 2.0 ** torch.arange(6)
    assert_matches(trollfn.rolling_sum(x, **options), oracle.windowed("sum", x.double(), **options), 0)


@each_case("ewm_mean", "ewm_var", "ewm_corr")
@pytest.mark.parametrize(("adjust", "ignore_na"), [(True, True), (False, True), (False, False)])
def test_ewm_options_and_a_learned_halflife(case, adjust, ignore_na, backend):
    x, y, cotangent = gappy(3, 30, missing=0.25), gappy(3, 30), torch.randn(3, 30)
    options = {"times": arrivals(30, duplicates=False), "segments": packed(30, mean=15)}
    options |= {"adjust": adjust, "ignore_na": ignore_na, "min_periods": 3}
    check_against_oracle(case, backend, x, y, halflife=4.0, **options)
    halflife = [torch.tensor(4.0, dtype=torch.float64)]
    got = gradients(lambda life: case(*backend.put(x, y), halflife=life, **options), halflife, cotangent)
    assert_matches(
        *got, *gradients(lambda life: case.expected(x, y, halflife=life, **options), halflife, cotangent), 1e-9
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("pause", "adjust"), [(10**6, True), (2**63 + 5, True), (0, False)])
def test_the_variance_of_two_values_does_not_depend_on_their_distance(pause, adjust, dtype, backend):
    x, times = backend.put(torch.tensor([1.0, 4.0], dtype=dtype), torch.tensor([-(2**62), pause - 2**62]))
    options = {"halflife": 3, "times": times, "adjust": adjust}
    assert_matches(trollfn.ewm_var(x, **options), torch.tensor([math.nan, 4.5]), 1e-6)
    assert_matches(trollfn.ewm_mean(x, **options), torch.tensor([1.0, 4.0 if pause else 1.0]), 1e-6)


@each_case("rolling_mean", "rolling_std", "rolling_kurt")
def test_float32_is_accurate_and_local(case, backend):
    times = arrivals(300)
    x = torch.randn(300) + 1e6
    options = case.timed(times, 60, min_periods=4)
    got = case(backend.put(x), **options).cpu()
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if case.name == "kurt" else {"rtol": 1e-5, "atol": 0}
    torch.testing.assert_close(got.double(), case.expected(x, **options), equal_nan=True, **tolerance)
    x[100], x[101], x[102] = 1e30, math.inf, math.nan
    clear = (torch.arange(300) < 100) | (times - 60 >= times[102])
    assert_matches(case(backend.put(x), **options).cpu()[clear], got[clear], 0)


@each_case("rolling_mean", "rolling_median", "ewm_mean")
def test_time_on_another_axis_and_vmap(case, backend):
    x, times = backend.put(gappy(3, 30)), arrivals(3, 30)
    want = case.expected(x, **case.timed(times))
    assert_matches(case(x.T.contiguous(), **case.timed(times.T.contiguous()), dim=0).T, want)
    assert_matches(vmap(lambda x, times: case(x, **case.timed(times)))(x, times), want)
    pushed = jvp(lambda x: vmap(lambda x, times: case(x, **case.timed(times)))(x, times), (x,), (x.nan_to_num(0),))
    assert_matches(pushed[1], want.nan_to_num(0))  # All three are homogeneous.


@each_case("rolling_mean", "ewm_mean")
def test_times_out_of_order_are_refused(case, native):
    x, times = native.put(gappy(3, 6)), torch.arange(6).repeat(3, 1)
    times[2, 4] = 1
    message = rf"^{case.id}: times must .* never decrease .*, got 3 and then 1 at position 4 of series \(2,\)"

    def call(times):
        return case(x, **case.timed(times))

    for each in (call, torch.compile(call, fullgraph=True, backend="aot_eager")):
        with pytest.raises(ValueError, match=message):
            each(times)
    with pytest.raises(ValueError, match=r"got 0\.0 and then nan at position 1$"):
        call(torch.tensor([0, math.nan, 2, 3, 4, 5]))
    assert case(x[:, :0], **case.timed(times[:, :0])).shape == (3, 0)


def test_a_cuda_graph_takes_new_times(gpu):
    x, times = gpu.put(gappy(3, 30), arrivals(3, 30))

    def features():
        parts = [function(x, 12, times=times) for function in (trollfn.rolling_mean, trollfn.rolling_median)]
        return torch.stack([*parts, trollfn.ewm_mean(x, halflife=4, times=times)])

    features()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = features()
    times.copy_(arrivals(3, 30) // 2)
    graph.replay()
    assert_matches(result, features())


def test_rolling_stats_and_rolling_apply(backend):
    x, times = backend.put(gappy(3, 30), arrivals(3, 30))
    options = {"times": times, "center": True}
    results = trollfn.rolling_stats(x, 5, ("sum", "max"), **options)
    assert_matches(results["max"], trollfn.rolling_max(x, 5, **options), 0)
    assert_matches(results["sum"], trollfn.rolling_sum(x, 5, **options))
    assert_matches(trollfn.rolling_apply(lambda each: each.nansum(-1), x, 5, **options), results["sum"])


def drawn_times(pair, draw):
    steps = draw(st.lists(st.integers(0, 4), min_size=pair.shape[1], max_size=pair.shape[1]))
    times = EPOCH + torch.tensor(steps).cumsum(0)
    return times, pd.to_datetime(times.numpy(), unit="ns")


@each_case(family="rolling", where=lambda case: case.name in IN_PANDAS)
@given(pair=PAIRS, window=st.integers(1, 20), data=st.data())
def test_rolling_equals_pandas(case, backend, pair, window, data):
    times, index = drawn_times(pair, data.draw)
    options = {
        "min_periods": data.draw(st.none() | st.integers(0, 3)),
        "center": case.name != "rank" and data.draw(st.booleans()),
        "closed": data.draw(st.sampled_from(CLOSED)),
    }
    ours = {"window": window, "times": times, **options}
    compare(
        case, backend, pair, lambda x: x.rolling(f"{window}ns", **options), ours, own_arguments(case, data.draw), index
    )


@given(pair=PAIRS, adjust=st.booleans(), ignore_na=st.booleans(), data=st.data())
def test_ewm_mean_equals_pandas(backend, pair, adjust, ignore_na, data):
    times = drawn_times(pair, data.draw)[0] - EPOCH  # pandas rounds times to float64.
    options = {"adjust": adjust, "ignore_na": ignore_na, "min_periods": data.draw(st.integers(0, 3))}
    want = pd.Series(pair[0]).ewm(halflife="3ns", times=pd.to_datetime(times.numpy(), unit="ns"), **options).mean()
    x, times = backend.put(torch.from_numpy(pair[0]), times)
    assert_matches(trollfn.ewm_mean(x, halflife=3, times=times, **options), torch.tensor(want.to_numpy()))
