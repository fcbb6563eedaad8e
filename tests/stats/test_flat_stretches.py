"""Every kind of mean of equal values is exactly that value, and a series' correlation with itself is exactly 1."""

import math

import pytest
import torch

import trollfn
from tests.support.cases import arrivals, assert_matches, gradients, packed

MEANS = {
    "rolling": lambda x, **options: trollfn.rolling_mean(x, 21, min_periods=1, **options),
    "expanding": trollfn.expanding_mean,
    "stats": lambda x, **options: trollfn.rolling_stats(x, 21, ["sum", "mean"], min_periods=1, **options)["mean"],
    "decay_linear": lambda x, **options: trollfn.rolling_decay_linear(x, 21, min_periods=1, **options),
    "trimmed": lambda x, **options: trollfn.rolling_trimmed_mean(x, 7, 0.1, min_periods=1, **options),
    "weighted": lambda x, **options: trollfn.rolling_weighted_mean(x, _ramp(x, 7) + 3, min_periods=1, **options),
    "sample weights": lambda x, **options: trollfn.rolling_mean(x, 21, min_periods=1, **_weights(x), **options),
    "expanding sample weights": lambda x, **options: trollfn.expanding_mean(x, **_weights(x), **options),
    "ewm": lambda x, **options: trollfn.ewm_mean(x, 0.03, **options),
    "unadjusted": lambda x, **options: trollfn.ewm_mean(x, 0.3, adjust=False, **options),
    "from a plain mean": lambda x, **options: trollfn.ewm_mean(
        x, 0.3, adjust=False, initial="mean", min_periods=1, **options
    ),
}
each_mean = pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS.keys())
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def _ramp(like, length):
    return torch.linspace(0.1, 1.3, length, dtype=like.dtype, device=like.device)


def _weights(x):
    return {"sample_weights": x.new_full(x.shape[-1:], 0.37)}


def flat_series(dtype, length, extremes=False):
    """The values, and a series of each, with gaps after the first step."""
    info = torch.finfo(dtype)
    ends = [info.max, -info.max, 1e-35] if extremes else []
    values = torch.tensor([10.07, 0.1, -1.1234567, 1e6 + 0.3, 0, *ends], dtype=dtype)[:, None]
    return values, values.repeat(1, length).masked_fill(torch.arange(length) % 5 == 3, math.nan)


def assert_equal(got, want):
    torch.testing.assert_close(got.cpu(), want.expand_as(got), rtol=0, atol=0)


@each_mean
@each_dtype
def test_a_mean_of_equal_values(mean, dtype, backend):
    values, x = flat_series(dtype, 3 * backend.span // 2, extremes=dtype == torch.float32)
    assert_equal(mean(backend.put(x)), values)


@each_mean
def test_a_flat_segment_among_others(mean, backend):
    segments = packed(100, mean=30)
    x = (torch.tensor([10.07, 0.1, 33.3], dtype=torch.float64))[segments]
    assert_equal(mean(backend.put(x), segments=backend.put(segments)), x)


@each_mean
@each_dtype
@pytest.mark.parametrize("sizes", [[1] * 12, [7, 300, 1, 4]], ids=["ticks", "pieces"])
def test_a_stream_of_equal_values(mean, dtype, sizes, native):
    (values, x), state = flat_series(dtype, sum(sizes)), None
    for piece in native.put(x).split(sizes, -1):
        result, state = trollfn.stream(mean, piece, state=state)
        assert_equal(result, values)


@each_mean
def test_a_flat_mean_keeps_its_derivatives(mean):
    x, tangent = torch.full((30,), 10.07, dtype=torch.float64), torch.randn(30, dtype=torch.float64)
    value, derivative = torch.func.jvp(mean, (x,), (tangent,))
    assert_equal(value, x)
    if mean is not MEANS["trimmed"]:  # The others are linear.
        assert_matches(derivative, mean(tangent))
    assert_matches(gradients(mean, [x], torch.ones(30))[0] @ tangent, derivative.sum())


@each_dtype
@pytest.mark.parametrize(
    "options",
    [{"window": 5}, {"window": 200}, {"window": 3000}, {"window": 200, "step": 100}, {"window": 90, "times": True}],
    ids=str,
)
def test_a_price_is_never_above_the_mean_of_its_flat_window(options, dtype, fast_backend):
    prices = (100 + 10 * torch.rand(3, 8, dtype=dtype)).repeat_interleave(3777, -1)
    options = options | ({"times": fast_backend.put(arrivals(prices.shape[-1]))} if "times" in options else {})
    low, high, mean = (
        each(fast_backend.put(prices), **options)
        for each in (trollfn.rolling_min, trollfn.rolling_max, trollfn.rolling_mean)
    )
    assert (low == high).any()
    assert torch.equal(mean[low == high], low[low == high])


@pytest.mark.parametrize("window", [90, 4096, 4097, 11_000])
def test_the_mean_of_many_flat_series_with_one_clock(window, native):
    """On a GPU, the longest window decides how the mean is kept exact."""
    x, times = native.put((100 + 10 * torch.rand(70, 1)).repeat(1, 12_000), torch.arange(12_000))
    assert torch.equal(trollfn.rolling_mean(x, window, times=times), x)
    x = x + torch.randn_like(x)
    want = trollfn.rolling_mean(x.double(), window, min_periods=1)
    assert_matches(trollfn.rolling_mean(x, window, times=times).double(), want, 1e-5)


@each_dtype
@pytest.mark.parametrize("adjust", [True, False])
def test_a_long_exponential_mean_is_exact_until_its_values_change(adjust, dtype, fast_backend):
    x = torch.full((3, 40_000), 10.07, dtype=dtype)
    x[:, 1::7], x[1, 25_001:], x[2, 25_001] = math.nan, 11, 11
    got = trollfn.ewm_mean(fast_backend.put(x), 1e-4, adjust=adjust).cpu()
    assert_equal(got[:, :25_001], x[0, 0])
    assert_equal(got[0], x[0, 0])
    assert ((got[1:, 25_001:] > x[0, 0]) & (got[1:, 25_001:] < 11)).all()


@each_dtype
def test_an_initial_mean_that_equals_the_values(dtype, backend):
    values, x = backend.put(*flat_series(dtype, 40))
    assert_equal(trollfn.ewm_mean(x, 0.3, adjust=False, initial=values[:, 0]), values.cpu())


def test_a_value_of_no_weight_does_not_count(backend):
    x, weights = torch.full((30,), 10.07, dtype=torch.float64), torch.rand(30, dtype=torch.float64) + 0.1
    x[1::3], weights[1::3] = 55, 0
    assert_equal(trollfn.expanding_mean(backend.put(x), sample_weights=backend.put(weights)), x[0])


def test_a_whole_mean_of_whole_numbers_is_whole(backend):
    x = backend.put(1000.0 + torch.arange(300) % 7 * 3)
    assert_equal(trollfn.rolling_mean(x, 70)[69:], torch.tensor(1009.0))


@each_mean
def test_a_mean_of_finite_values_is_finite(mean, backend):
    largest = torch.finfo(torch.float32).max
    x = torch.stack([torch.rand(300), 2 * torch.rand(300) - 1, 1 - 1e-7 * torch.randint(3, (300,))]) * largest
    got, want = mean(backend.put(x)), mean(backend.put(x).double())
    torch.testing.assert_close(got.double(), want, rtol=0, atol=1e-5 * largest)


@pytest.mark.parametrize("name", ["rolling", "expanding", "trimmed", "weighted", "ewm"])
def test_a_float64_mean_of_finite_values_is_finite(name, native):
    x = native.put(torch.rand(300, dtype=torch.float64))
    pieces, state = [], None
    for piece in (x * 1.7e308).split([1, 1, 1, 297]):
        result, state = trollfn.stream(MEANS[name], piece, state=state)
        pieces.append(result)
    for got in (MEANS[name](x * 1.7e308), torch.cat(pieces)):
        assert_matches(got / 1.7e308, MEANS[name](x))


@each_dtype
@pytest.mark.parametrize(
    "matrix",
    [
        lambda x: trollfn.rolling_corr_matrix(x, 20, min_periods=2),
        lambda x: trollfn.rolling_corr_matrix(x, 20, min_periods=2, step=8),
        lambda x: trollfn.expanding_corr_matrix(x),
        lambda x: trollfn.ewm_corr_matrix(x, 0.1),
        lambda x: trollfn.stream(trollfn.expanding_corr_matrix, x)[0],
        lambda x: trollfn.stream(trollfn.ewm_corr_matrix, x, alpha=0.1)[0],
    ],
    ids=["rolling", "step", "expanding", "ewm", "expanding stream", "ewm stream"],
)
def test_the_diagonal_of_a_correlation_matrix(matrix, dtype, backend):
    got = matrix(backend.put(100 + torch.randn(3, 100, dtype=dtype).cumsum(-1)))[1:]
    assert_equal(got.diagonal(0, -2, -1), torch.ones((), dtype=dtype))
    assert got.abs().max() == 1
