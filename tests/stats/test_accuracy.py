"""The promises about rounding: accuracy in float32, exact zeros, and locality to the bit."""

import math

import pytest
import torch

import trollfn
from tests.support.cases import assert_matches, differentiable, each_case, gappy, gradients

MOMENTS = ("var", "std", "sem", "skew", "kurt", "corr", "zscore", "r2")


def hard_panel(length):
    """Float32 series that break naive formulas, a row each."""
    noise = torch.randn(9, length, dtype=torch.float64)
    step = torch.arange(length)
    rows = [
        noise[0] + 1e6,
        noise[1].cumsum(0) + 1e4,
        noise[2] + 30.0 * step,
        noise[3].where(step % 53 != 16, 1e4),
        noise[4].where(step % 64 != 0, -1e9),
        noise[5] * 1e-15,
        noise[6] * 1e15,
        (noise[7] + 1e5) * 1e-15,
        (noise[8] * 1e-6 + 5e-5).where(step > 0, 1e4),
    ]
    return torch.stack(rows).masked_fill(torch.rand(9, length) < 0.03, math.nan).float()


def assert_accurate(case, got, want):
    got = got.double().cpu()
    if case.name in ("var", "std", "sem"):
        torch.testing.assert_close(got, want, rtol=1e-5, atol=0, equal_nan=True)
    else:
        assert torch.equal(got.isnan(), want.isnan())
        assert ((got - want).abs() / want.abs().clamp(min=1)).nan_to_num(0).max() <= 1e-4


def in_float64(monkeypatch, function, *inputs):
    """By tensor operations in float64, which the oracle vouches for, where the oracle would be too slow."""
    with monkeypatch.context() as patch:
        patch.setenv("TROLLFN_BACKEND", "tensor")
        return function(*(each.double().cpu() for each in inputs))


@each_case(where=lambda case: case.name in MOMENTS and case.id not in ("rolling_r2", "expanding_r2"))
def test_float32_moments_against_the_oracle(case, backend):
    x, y = hard_panel(64), hard_panel(64)
    options = case.options(20)
    if backend.interpreted:
        x, y = x.flatten(), y.flatten()
        x, y = x[:320], y[:320]  # The rows that are hard on a formula, as one series.
    assert_accurate(case, case(*backend.put(x, y), **options), case.expected(x, y, **options))


@each_case(where=lambda case: case.name in ("var", "skew", "kurt", "corr", "zscore"))
def test_float32_moments_of_long_series(case, fast_backend, monkeypatch):
    x, y = hard_panel(40_000), hard_panel(40_000)
    for size in {"rolling": (5, 17, 200, 1000, 9000), "expanding": (1,), "ewm": (1.002, 20, 20_000)}[case.family]:
        options = case.options(size)
        want = in_float64(monkeypatch, lambda *each, options=options: case(*each, **options), x, y)
        got = case(*fast_backend.put(x, y), **options)
        is_in_range = ~(want.abs() < 1e-37) | (want == 0)
        assert_accurate(case, got.cpu()[is_in_range], want[is_in_range])


@pytest.mark.parametrize("gap", [0, 5])
def test_kurt_when_each_run_starts_with_an_outlier(gap, kernels, monkeypatch):
    monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.run_for", lambda engine, words: 16)  # As on a GPU.
    x = torch.randn(128, 16) * 0.7
    x[:, :gap], x[:, gap] = math.nan, 2.5

    def kurt(x):
        return trollfn.rolling_kurt(x.flatten(), 16, min_periods=8)

    got, want = kurt(kernels.put(x)).double().cpu(), in_float64(monkeypatch, kurt, x)
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5, equal_nan=True)


@each_case(where=lambda case: case.name in ("sum", "mean", "decay_linear", "weighted_mean"))
def test_float32_sums(case, fast_backend, monkeypatch):
    x = hard_panel(2_000 if case.name == "weighted_mean" else 40_000)
    for size in (20, 1000) if case.family == "rolling" else (20_000,):
        options = case.options(size)
        want, magnitude = in_float64(
            monkeypatch, lambda each, options=options: case(each, **options), torch.stack([x, x.abs()])
        )
        error = (case(fast_backend.put(x), **options).cpu() - want).abs()
        assert torch.equal(error.isnan(), want.isnan())
        assert not (error > 1e-5 * magnitude).any()


@each_case(where=lambda case: case.name in ("var", "kurt", "corr"))
def test_float64_at_a_high_level(case, backend):
    x, y = gappy(30) + 1e9, gappy(30) - 1e12
    assert_matches(case(*backend.put(x, y), **case.options(5)), case.expected(x, y, **case.options(5)))


def test_a_very_long_expanding_series(native):
    x = torch.randn(2**24 + 5000, device=native.device) + 1e3
    torch.testing.assert_close(trollfn.expanding_var(x)[-1].double(), x.double().var(), rtol=1e-5, atol=0)
    torch.testing.assert_close(trollfn.expanding_mean(x)[-1].double(), x.double().mean(), rtol=1e-5, atol=0)


def test_regression_far_along_a_series(gpu):
    x = torch.randn(10**8 + 7, device=gpu.device) + 100
    near = trollfn.rolling_linregress(x[-500:].double(), 30)
    for got, want in zip(trollfn.rolling_linregress(x, 30), near, strict=True):
        assert_matches(got[-400:], want[-400:], 1e-4)


@each_case(where=lambda case: case.name in ("var", "std", "sem", "skew", "kurt", "corr"))
def test_constant_windows(case, backend):
    x = torch.full((64,), 1e6 + 0.1)
    x[7::9] = math.nan
    if case.family == "rolling":
        x[:20] = torch.randn(20) * 1e9
    result = case(*backend.put(x, torch.randn(64)), **case.options(20))[40:]
    assert (result == 0).all() if case.name in ("var", "std", "sem") else result.isnan().all()


def bits(x):
    return x.where(x == x, math.nan).view(torch.int32)


@each_case(family="rolling")
@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
def test_values_outside_a_window_change_no_bit(case, nan_policy, backend):
    if backend.interpreted and nan_policy == "propagate" and case.name not in ("sum", "max", "kurt", "corr", "median"):
        pytest.skip("the other statistics share these states")
    x, y = gappy(2, 64, dtype=torch.float32, missing=0.2 if nan_policy == "omit" else 0) + 100
    outside = torch.ones(64, dtype=torch.bool)
    outside[17:41] = False
    intruders = torch.tensor([math.nan, math.inf, 1e30, -1e30])[torch.randint(4, (2, 64))]
    options = case.options(20, nan_policy=nan_policy)
    clean = case(*backend.put(x, y), **options)
    changed = case(*backend.put(*intruders.where(outside, torch.stack([x, y]))), **options)
    assert not clean[36:41].isnan().all()
    assert torch.equal(bits(clean[36:41]), bits(changed[36:41]))


@each_case("rolling_mean", "rolling_std", "rolling_kurt", "rolling_corr", "rolling_median")
@pytest.mark.parametrize("window", [5, 200, 1500])
def test_a_spike_leaves_no_trace(case, window, fast_backend):
    x, y = fast_backend.put(*(gappy(2, 9, 4000, dtype=torch.float32) + 100))
    spiked = x.clone()
    spiked[:, 1777] = 1e30
    clean, changed = (bits(case(each, y, **case.options(window))) for each in (x, spiked))
    assert torch.equal(clean[:, :1777], changed[:, :1777])
    assert torch.equal(clean[:, 1777 + window :], changed[:, 1777 + window :])
    assert not torch.equal(clean, changed)


@each_case(family="expanding ewm")
def test_nothing_looks_ahead(case, backend):
    x, y = gappy(2, 64, dtype=torch.float32) + 100
    later = torch.tensor([math.nan, math.inf, 1e30, -1e30])[torch.randint(4, (2, 64))]
    changed = later.where(torch.arange(64) >= 37, torch.stack([x, y]))
    results = [bits(case(*backend.put(*each), **case.options(20))[:37]) for each in ((x, y), changed)]
    assert torch.equal(*results)


@each_case(where=lambda case: differentiable(case) and case.name in ("mean", "std", "zscore", "kurt", "corr", "slope"))
def test_float32_gradients_at_a_high_level(case, fast_backend, monkeypatch):
    x, y = hard_panel(4000)[[0, 1, 3, 5, 6]], hard_panel(4000)[[0, 1, 3, 5, 6]].flip(-1)
    # Outliers all of one size make kurt all but constant, and its gradient the rounding error of its terms.
    x[2] *= 0.5 + torch.rand(4000)
    cotangent = torch.randn(x.shape)
    options = case.options(200, **({} if case.family == "rolling" else {"min_periods": 20}))

    def pull_back(*inputs):
        return gradients(lambda *each: case(*each, **options), inputs[: case.statistic.series], cotangent)

    for got, want in zip(pull_back(*fast_backend.put(x, y)), in_float64(monkeypatch, pull_back, x, y), strict=True):
        assert ((got.cpu() - want).abs().amax(-1) <= 1e-4 * want.abs().amax(-1)).all()
