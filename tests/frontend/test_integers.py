"""Integers are not rounded on the way, against Python's own."""

import itertools
from fractions import Fraction

import pytest
import torch

import trollfn
from tests.support.cases import EPOCH, needs_torch

SERIES = {
    torch.int64: [EPOCH + 1, EPOCH + 101, -(2**63), 2**63 - 1, EPOCH + 3, EPOCH + 2, -(2**63), -(2**63), 5],
    torch.uint64: [2**63 - 1, 2**63 + 2, 2**64 - 1, 1, 2**63, 7, 2**64 - 2, 2**64 - 3, 2**63 + 1],
    torch.int32: [1790000001, 1790000032, -(2**31), 2**31 - 1, 7, 7, 1790000017, 1790000003, 5],
    torch.uint8: [200, 13, 255, 1, 1, 129, 128, 7, 9],
}
PICKS = {"min": min, "max": max, "first": lambda values: values[0], "last": lambda values: values[-1]}
every_dtype = pytest.mark.parametrize("dtype", SERIES, ids=str)


def in_pieces(function, x, **options):
    state, results = None, []
    for piece in x.split([0, 1, 4, 4]):
        result, state = trollfn.stream(function, piece, state=state, **options)
        results.append(result)
    return torch.cat(results)


def both_ways(function, x, **options):
    """One call, which a stream agrees with."""
    whole, streamed = function(x, **options), in_pieces(function, x, **options)
    assert (
        whole.dtype == streamed.dtype == options.get("dtype", torch.float64 if x.element_size() > 2 else torch.float32)
    )
    assert whole.tolist() == streamed.tolist()
    return whole.tolist()


@every_dtype
@pytest.mark.parametrize("name", PICKS)
def test_selections(name, dtype, backend):
    values, pick, fill = SERIES[dtype], PICKS[name], torch.iinfo(dtype).max - 1
    x, rolling = backend.put(torch.tensor(values, dtype=dtype)), getattr(trollfn, f"rolling_{name}")
    want = [pick(values[max(t - 2, 0) : t + 1]) for t in range(len(values))]
    assert rolling(x, 3, min_periods=1, dtype=dtype).tolist() == want
    assert rolling(x, 3, times=backend.put(torch.arange(9)), dtype=dtype).tolist() == want
    assert both_ways(rolling, x, window=3, fill_value=fill, dtype=dtype) == [fill, fill, *want[2:]]
    assert rolling(x, 3, min_periods=0, closed="left", fill_value=3, dtype=dtype).tolist() == [3, *want[:-1]]
    assert both_ways(rolling, x, window=3, min_periods=1, dtype=torch.float64) == list(map(float, want))
    so_far = [fill, *(pick(values[: t + 1]) for t in range(1, len(values)))]
    assert both_ways(getattr(trollfn, f"expanding_{name}"), x, min_periods=2, fill_value=fill, dtype=dtype) == so_far


@every_dtype
def test_shifts_and_fills(dtype, backend):
    values, fill = SERIES[dtype], torch.iinfo(dtype).max - 1
    x = backend.put(torch.tensor(values, dtype=dtype))
    assert both_ways(trollfn.shift, x, periods=2, fill_value=fill, dtype=dtype) == [fill, fill, *values[:-2]]
    assert both_ways(trollfn.shift, x, mode="clamp", dtype=dtype) == [values[0], *values[:-1]]
    assert both_ways(trollfn.ffill, x, dtype=dtype) == both_ways(trollfn.ffill, x, limit=2, dtype=dtype) == values
    assert trollfn.bfill(x, dtype=dtype).tolist() == values


@every_dtype
def test_differences_are_exact_and_rounded_once(dtype, native):
    values = SERIES[dtype]
    x, pairs = native.put(torch.tensor(values, dtype=dtype)), list(itertools.pairwise(values))
    want = torch.tensor([0.0] + [float(now - then) for then, now in pairs], dtype=torch.float64)
    assert both_ways(trollfn.diff, x, fill_value=0.0) == want.tolist()
    assert both_ways(trollfn.diff, x, fill_value=0.0, dtype=torch.float32) == want.float().tolist()
    assert both_ways(trollfn.diff, x, fill_value=0.0, dtype=torch.float64) == want.tolist()
    wrapped = [(now - then + 2**63) % 2**64 - 2**63 for then, now in pairs]
    assert both_ways(trollfn.diff, x, fill_value=-1, dtype=torch.int64) == [-1, *wrapped]
    ratios = [0.0] + [float(Fraction(now - then, then)) for then, now in pairs]
    assert both_ways(trollfn.pct_change, x, fill_value=0.0, dtype=torch.float64) == pytest.approx(
        ratios, rel=1e-15, abs=0
    )


@every_dtype
def test_sums_are_exact_and_wrap_as_int64_does(dtype, backend):
    values, exact = SERIES[dtype], {"dtype": torch.int64}
    x, times = backend.put(torch.tensor(values, dtype=dtype), torch.arange(9))

    def sums(window):
        return [(sum(values[max(t + 1 - window, 0) : t + 1]) + 2**63) % 2**64 - 2**63 for t in range(9)]

    assert both_ways(trollfn.expanding_sum, x, **exact) == sums(9)
    assert both_ways(trollfn.rolling_sum, x, window=3, fill_value=-7, **exact) == [-7, -7, *sums(3)[2:]]
    assert both_ways(trollfn.rolling_sum, x, window=3, min_periods=0, closed="left", **exact) == [0, *sums(3)[:-1]]
    assert trollfn.rolling_sum(x, [2, 3], min_periods=1, **exact).tolist() == [sums(2), sums(3)]
    assert trollfn.rolling_sum(x, 3, times=times, **exact).tolist() == sums(3)
    assert trollfn.rolling_sum(x, 3, min_periods=1, step=8, **exact).tolist() == sums(3)[::8]
    assert trollfn.rolling_sum(x, 3, times=times, at=times + 4, min_periods=0, **exact).tolist()[4::4] == [
        sums(3)[8],
        0,
    ]


def test_wide_integers_give_float64():
    seconds = 1_790_000_000 + torch.tensor([0, 5, 17, 31, 70])
    for x in (seconds, seconds.int(), seconds.to(torch.uint32)):
        assert (seconds - trollfn.shift(x))[1:].tolist() == [5, 12, 14, 39]
        assert trollfn.rolling_sum(x, 2)[1:].tolist() == (seconds[1:] + seconds[:-1]).tolist()
        assert trollfn.ewm_mean(x, 1.0).tolist() == trollfn.rolling_median(x, 1).tolist() == seconds.tolist()
        assert trollfn.rolling_apply(lambda each: each[..., 0], x, 1).tolist() == seconds.tolist()
        assert trollfn.expanding_cov_matrix(x[None]).dtype == torch.float64
        assert trollfn.rolling_ols(x, [seconds.short()], 3).r2.dtype == torch.float64
        assert trollfn.rolling_cov(x, seconds.float(), 3).dtype == torch.float32
    for dtype in (torch.bool, torch.uint8, torch.int16):
        assert trollfn.rolling_sum(seconds.to(dtype), 2).dtype == torch.float32


@pytest.mark.parametrize(
    ("of_x", "of_weights", "want"),
    [
        (torch.int64, torch.float32, torch.float64),
        (torch.int8, torch.float16, torch.float32),
        (torch.bool, torch.int64, torch.float64),
        (torch.float32, torch.float64, torch.float64),
        (torch.float32, torch.float16, torch.float32),
        (torch.float32, torch.int64, torch.float32),
    ],
    ids=str,
)
def test_sample_weights_widen_a_result_and_never_narrow_it(of_x, of_weights, want):
    x, weights = torch.ones(3, dtype=of_x), torch.full((3,), 2, dtype=of_weights)
    for function, options in ((trollfn.expanding_sum, {}), (trollfn.rolling_sum, {"window": 3, "min_periods": 1})):
        streamed = trollfn.stream(function, x, sample_weights=weights, **options)[0]
        for result in (function(x, sample_weights=weights, **options), streamed):
            assert (result.dtype, result.tolist()) == (want, [2, 4, 6])


def test_a_difference_is_not_rounded_twice():
    assert trollfn.diff(torch.tensor([0, 2**60 + 2**36 + 1]), dtype=torch.float32)[1].item() == 2**60 + 2**37


def test_a_stream_whose_state_has_only_floats_carries_on():
    x = torch.tensor([5, 7, 12, 20])
    ((key, state),) = trollfn.stream(trollfn.diff, x[:2])[1].items()
    del state["exact x"]
    assert trollfn.stream(trollfn.diff, x[2:], state={key: state})[0].tolist() == [5, 8]


def test_transforms():
    x = torch.tensor([SERIES[torch.int64]] * 2)

    def features(x):
        highest = trollfn.rolling_max(x, 3, fill_value=2**63 - 2, dtype=torch.int64)
        return highest, trollfn.shift(x, fill_value=1, dtype=torch.int64), trollfn.diff(x, fill_value=0.0)

    for transformed in (torch.vmap(features), torch.compile(features, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(transformed(x), features(x), rtol=0, atol=0)


def test_floats_take_a_float_dtype():
    x = torch.tensor([1 + 2**-30, 3], dtype=torch.float64, requires_grad=True)
    assert trollfn.expanding_min(x, dtype=torch.float16).dtype == torch.float16
    assert trollfn.diff(x, dtype=torch.float32).requires_grad


X = torch.arange(5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trollfn.shift(X.float(), dtype=torch.int64), "dtype must be a float dtype, as x is of floats"),
        (lambda: trollfn.pct_change(X, dtype=torch.int64), "dtype must be a float dtype"),
        (lambda: trollfn.expanding_max(X, dtype=torch.int32), "dtype must be wide enough for every torch.int64"),
        (lambda: trollfn.ffill(X.to(torch.int8), dtype=torch.uint8), "wide enough for every torch.int8"),
        (lambda: trollfn.diff(X.int(), fill_value=0, dtype=torch.int32), "dtype must be torch.int64 or a float"),
        (lambda: trollfn.expanding_sum(X.int(), dtype=torch.int32), "torch.int64 or a float dtype, to hold a sum"),
        (lambda: trollfn.expanding_sum(X, sample_weights=X, dtype=torch.int64), "float dtype with sample_weights"),
        (lambda: trollfn.rolling_sum(X, 2, dtype=torch.int64), "fill_value must be an integer"),
        (lambda: trollfn.shift(X, dtype=torch.int64), "fill_value must be an integer, as an output .* can be absent"),
        (lambda: trollfn.rolling_max(X, 2, dtype=torch.int64), "fill_value must be an integer"),
        (lambda: trollfn.rolling_max(X, 2, times=X, closed="left", dtype=torch.int64), "fill_value must be an integer"),
        (lambda: trollfn.shift(X, fill_value=0.5, dtype=torch.int64), "fill_value must be an integer"),
        (lambda: trollfn.shift(X.byte(), fill_value=-1, dtype=torch.uint8), "within the range of torch.uint8"),
    ],
)
def test_what_no_integer_can_hold_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@needs_torch("2.11", "to pass an op an integer beyond int64")
def test_times_over_the_whole_range(backend):
    x = backend.put(torch.ones(3))
    for dtype in (torch.int64, torch.uint64):
        least = torch.iinfo(dtype).min
        times = backend.put(torch.tensor([least, least + 2**63, least + 2**64 - 1], dtype=dtype))
        for window, want in ((10**30, [1, 2, 3]), (2**64 - 1, [1, 2, 2]), (2**63 + 1, [1, 2, 2]), (2**63, [1, 1, 2])):
            assert trollfn.rolling_sum(x, window, times=times).tolist() == want
        assert trollfn.rolling_sum(x, 10**30, times=times, center=True).tolist() == [3, 3, 3]


def test_unsigned_times_across_the_sign_bit(backend):
    x, steps = backend.put(torch.randn(9)), [0, 1, 3, 4, 6, 9, 10, 12, 13]
    times = backend.put(torch.tensor([2**63 - 5 + step for step in steps], dtype=torch.uint64))
    want, state, results = trollfn.ewm_mean(x, halflife=3, times=backend.put(torch.tensor(steps))), None, []
    torch.testing.assert_close(trollfn.ewm_mean(x, halflife=3, times=times), want)
    for piece, their_times in zip(x.split(4), times.split(4), strict=True):
        result, state = trollfn.stream(trollfn.ewm_mean, piece, state=state, halflife=3, times=their_times)
        results.append(result)
    torch.testing.assert_close(torch.cat(results), want)
    with pytest.raises(ValueError, match=f"got {2**63} and then 4"):
        trollfn.rolling_sum(x[:2], 2, times=backend.put(torch.tensor([2**63, 4], dtype=torch.uint64)))
