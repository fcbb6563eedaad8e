"""Fits and sample weights: answers, gradients, accuracy and streams."""

import itertools
import math

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from statsmodels.regression.rolling import RollingWLS

import trollfn
from bench.measure import peak_bytes
from tests.support.cases import arrivals, assert_matches, gradients, packed
from tests.support.cases_joint import FEW, FITS, JOINT, WEIGHTED, WIDE, Joint, each_of

pytestmark = pytest.mark.usefixtures("poisoned")


@each_of(JOINT.values())
def test_against_the_oracle(case, backend):
    values = case.data(2, 30)
    values[0, 1, 17] = math.inf
    case.check(backend, values, **case.options(fill_value=-7.0))


@each_of(FEW)
def test_segments(case, backend):
    case.check(backend, case.data(2, 40), **case.options(segments=packed(2, 40, mean=25)))


@each_of(FEW, "rolling ewm")
def test_times(case, backend):
    case.check(backend, case.data(2, 30), **case.options(times=arrivals(30, duplicates=False)))


@each_of(FEW, "rolling expanding")
def test_other_options(case, fast_backend):
    values, more = case.data(2, 40, missing=0), {"center": True, "closed": "left", "step": 3}
    values[1, 0, 25], values[0, 1, 30] = math.nan, math.nan
    case.check(
        fast_backend, values, **case.options(nan_policy="propagate", **(more if case.family == "rolling" else {}))
    )


@each_of([*FITS, *WIDE], "ewm")
@pytest.mark.parametrize(("adjust", "ignore_na"), [(True, True), (False, False)])
def test_a_learned_decay(case, adjust, ignore_na, fast_backend):
    inputs, cotangent = [case.data(2, 20), torch.rand(2, 20).double() * 0.1 + 0.05], torch.randn(case.series + 2, 2, 20)
    options = case.options(adjust=adjust, ignore_na=ignore_na)
    calls = [lambda x, alpha, f=f: f(x, **options | {"alpha": alpha}) for f in (case, case.expected)]
    got, want = gradients(calls[0], fast_backend.put(*inputs), cotangent), gradients(calls[1], inputs, cotangent)
    for pair in zip(got, want, strict=True):
        assert_matches(*pair, 1e-8)


@pytest.mark.slow
@each_of([Joint(family, "ols", 6, family == "expanding") for family in ("rolling", "expanding", "ewm")])
def test_the_most_fused_regressors_over_many_tiles(case, native, monkeypatch):
    values, cotangent = case.data(2, 5000), torch.randn(8, 2, 5000)
    options = case.options(min_periods=30, **({"window": 700} if case.family == "rolling" else {}))

    def both(values):
        return case(values, **options), *gradients(lambda each: case(each, **options), [values], cotangent)

    got = both(native.put(values))
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    torch.testing.assert_close([each.cpu() for each in got], both(values), rtol=1e-9, atol=1e-9, equal_nan=True)


@each_of(WIDE)
@pytest.mark.parametrize("along", ["", "segments", "times"])
def test_a_wide_fit_in_stretches(case, along, native, monkeypatch):
    monkeypatch.setattr("trollfn._ops.wide_fits._PAIR_STEPS", 800 if native.device == "cpu" else 25)
    labels = {"segments": packed(2, 60, mean=40), "times": arrivals(60, duplicates=False)}
    more = {along: labels[along]} if along and (along, case.family) != ("times", "expanding") else {}
    case.check(
        native, case.data(2, 60), **case.options(**more, **({"center": True} if case.family == "rolling" else {}))
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["rolling", "expanding", "ewm"])
def test_the_memory_of_a_wide_fit_does_not_grow_with_the_pairs_of_a_long_series(family, compiled_cpu, monkeypatch):
    monkeypatch.setattr("trollfn._ops.wide_fits._PAIR_STEPS", 2**17)
    case = Joint(family, "ols", 33)
    short, long = (case.data(length).float() for length in (600, 1500))
    more = peak_bytes(lambda: case(long, **case.options())) - peak_bytes(lambda: case(short, **case.options()))
    assert more < 8 * (long.nbytes - short.nbytes)


@pytest.mark.parametrize("way", ["one kernel", "pairs"])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_a_wide_fit_in_float32(way, scale, native, monkeypatch):
    """The series have a level far above their spread."""
    if way == "one kernel":
        monkeypatch.setattr("trollfn._ops.wide_fits._LEAST_FOR_A_KERNEL", {"llvm": 0, "triton": 0})
    case = Joint("rolling", "ols", 7)
    values, options = ((case.data(1, 70) + 1e3) * scale).float(), case.options(window=50, min_periods=40)
    got, want = case(native.put(values), **options).cpu().double(), case.expected(values.double() / scale, **options)
    assert_matches(got[:6], want[:6], 1e-5)
    assert_matches(got[7], want[7], 1e-5)
    assert_matches(got[8] / scale, want[8], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["rolling", "ewm"])
def test_a_wide_fit_and_its_gradient_in_one_kernel(family, compiled_cpu, monkeypatch):
    monkeypatch.setattr("trollfn._ops.wide_fits._LEAST_FOR_A_KERNEL", {"llvm": 0})
    case = Joint(family, "ols", 7)
    case.check(compiled_cpu, case.data(1, 24), **case.options())


def test_the_gpu_kernels_of_a_wide_fit(kernels):
    case = Joint("rolling", "ols", 7)
    values = case.data(2, 24, missing=0.05)
    assert_matches(case(kernels.put(values), **case.options()), case.expected(values, **case.options()), 1e-9)


@pytest.mark.parametrize("groups", [None, torch.arange(60) % 2], ids=["all", "groups"])
def test_a_wide_fit_across_series_in_one_kernel(groups, compiled_cpu, monkeypatch):
    y, *x = Joint("cross", "ols", 7).data(60, 9)
    want = trollfn.cross_ols(y, x, groups=groups)
    monkeypatch.setattr("trollfn._ops.wide_fits._LEAST_FOR_A_KERNEL", {"llvm": 0})
    assert want.r2.isfinite().all()
    for pair in zip(trollfn.cross_ols(y, x, groups=groups, min_periods=2), want, strict=True):
        assert_matches(*pair, 1e-9)


def test_sixty_four_regressors(native):
    x, slopes = torch.randn(64, 300, dtype=torch.float64), torch.randn(64, dtype=torch.float64)
    y, x = native.put(slopes @ x + 3, x)
    fit = trollfn.rolling_ols(y.float(), x.float().unbind(), 200)
    assert_matches(fit.coefficients[:, 199:], slopes[:, None].expand(64, 101), 1e-4)
    assert_matches(fit.intercept[199:], torch.full((101,), 3.0), 1e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("regressors", [3, 7])
def test_equals_statsmodels(intercept, regressors):
    y, *x, weights = Joint("rolling", "ols", regressors + 1, True).data(120, missing=0)
    weights, design = weights + 0.1, torch.stack([*x, *[torch.ones_like(y)] * intercept], 1).numpy()
    want = RollingWLS(y.numpy(), design, 30, weights=weights.numpy()).fit()
    got = trollfn.rolling_ols(y, x, 30, intercept=intercept, stderr=True, sample_weights=weights)
    size = regressors + intercept
    assert_matches(torch.cat([got.coefficients, got.intercept[None]])[:size].T, torch.tensor(want.params), 1e-9)
    assert_matches(torch.cat([got.stderr, got.intercept_stderr[None]])[:size].T, torch.tensor(want.bse), 1e-9)
    last = sm.WLS(y[-30:].numpy(), design[-30:], weights[-30:].numpy()).fit()
    assert_matches(torch.stack([got.r2[-1], got.residual[-1]]), torch.tensor([last.rsquared, last.resid[-1]]), 1e-9)


@pytest.mark.parametrize("ddof", [0, 1, 2])
def test_equals_numpy_cov(ddof):
    x, y, weights = JOINT["rolling_cov weighted"].data(20, missing=0)
    want = np.cov(x, y, aweights=weights, ddof=ddof)
    assert trollfn.expanding_cov(x, y, ddof=ddof, sample_weights=weights)[-1] == pytest.approx(want[0, 1], rel=1e-12)
    assert trollfn.expanding_var(y, ddof=ddof, sample_weights=weights)[-1] == pytest.approx(want[1, 1], rel=1e-12)


@each_of(WEIGHTED, "rolling")
def test_weights_that_are_negative_or_all_zero(case, fast_backend):
    values = case.data(40, missing=0)
    values[-1, 5], values[-1, 20:32] = -1.0, 0.0
    case.check(fast_backend, values, **case.options())
    result = case(fast_backend.put(values), **case.options())
    assert result[:, 5:9].isnan().all()
    assert (result[:, 31] == 0).all() if case.name == "sum" else result[:, 31].isnan().all()


@each_of(FEW[:3], "rolling expanding")
def test_both_modes_agree_on_weights_of_zero(case):
    values = case.data(16, missing=0)
    values[-1, :2], values[-1, 8:11] = 0, 0
    jacobians = [
        mode(lambda each: case(each, **case.options()).nan_to_num(0))(values)
        for mode in (torch.func.jacrev, torch.func.jacfwd)
    ]
    assert_matches(*jacobians, 1e-8)


@each_of([each for each in WEIGHTED if each.name in ("var", "corr", "zscore")])
@pytest.mark.parametrize("scale", [1e-25, 1e12])
def test_float32_weights_of_any_size_hide_a_spike(case, scale, fast_backend):
    values = case.data(2, 300)
    values[:-1] += 1e6
    values[:-1, :, 3::16], values[-1, 0, 3::16], values[-1, 1, 3::16] = 1e9, 0, 1e-12
    values[-1] *= scale
    options = case.options(**({"window": 40} if case.family == "rolling" else {}), min_periods=10)
    got, want = case(fast_backend.put(values.float()), **options), case.expected(values.float(), **options)
    assert_matches(
        *((got.cpu() / want, want / want) if case.name == "var" else (got, want)), 1e-5 if case.name == "var" else 1e-4
    )


@each_of([each for each in WEIGHTED if each.name in ("mean", "var")], "rolling")
def test_float32_gradients_by_weights_at_a_high_level(case, fast_backend):
    values, cotangent, options = case.data(2, 100), torch.randn(1, 2, 100), case.options(window=30, min_periods=20)
    values[0] += 1e6
    got = gradients(lambda each: case(each, **options), [fast_backend.put(values.float())], cotangent)
    assert_matches(
        *got, *gradients(lambda each: case.expected(each, **options), [values.float().double()], cotangent), 1e-5
    )


EVERY_FIT = [Joint(family, "ols", series) for family in ("rolling", "expanding", "ewm") for series in (4, 8)]


@pytest.mark.slow
@each_of(EVERY_FIT)
def test_float32_prices_at_a_high_level(case, fast_backend):
    values = 10 * case.data(2, 400)
    values[0] += values[1:].sum(0)
    values = (values + 1e6).float()
    options = case.options(min_periods=50, **{"rolling": {"window": 100}, "ewm": {"alpha": 0.01}}.get(case.family, {}))
    got, want = case(fast_backend.put(values), **options), case.expected(values, **options)
    assert_matches(got[:-3], want[:-3], 1e-4)
    assert_matches(got[-2], want[-2], 1e-4)
    assert_matches(got[-1] / 10, want[-1] / 10, 1e-4)
    cotangent = torch.randn_like(want).index_fill(0, torch.tensor(len(want) - 3), 0)
    pair = [
        gradients(lambda x, f=f: f(x, **options), [x], cotangent)[0]
        for f, x in ((case, fast_backend.put(values)), (case.expected, values.double()))
    ]
    assert_matches(*pair, 1e-4)


@each_of(EVERY_FIT)
def test_the_float32_error_goes_with_the_inflation(case, fast_backend):
    values = case.data(2, 200)
    values[2] = values[1] + values[2] / 20  # Its inflation is about 400.
    values[0] += values[1:].sum(0)
    values = (100 * values + 1e6).float()
    options = case.options(min_periods=50, **{"rolling": {"window": 60}, "ewm": {"alpha": 0.02}}.get(case.family, {}))
    assert_matches(case(fast_backend.put(values), **options)[:-3], case.expected(values, **options)[:-3], 400 * 1e-5)


@each_of(EVERY_FIT)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_collinear_windows_are_nan_at_any_scale(case, dtype, fast_backend):
    sound = (case.data(4, 600) * 64).round()
    collinear, constant, close = sound.clone(), sound.clone(), sound.clone()
    collinear[3], constant[2] = sound[1] - 3 * sound[2], 5.0
    close[2] = 40 * sound[1] + sound[2]
    close[3] = close[2] - 40 * close[1]  # It is small beside the two that it is made of.
    options = case.options(min_periods=30, **({"window": 100} if case.family == "rolling" else {}))
    scales = torch.tensor([1, 2.0**-30, 2.0**30, *[1] * (case.series - 3)])[:, None, None]
    for values, is_nan in ((sound, False), (collinear, True), (constant, True), (close, True)):
        values = fast_backend.put((values * scales).to(dtype))
        assert (case(values, **options)[:-1, :, 50:].isnan() == is_nan).all()
        assert (
            gradients(lambda each: case(each, **options), [values], torch.ones(case.series + 2, 4, 600))[0]
            .isfinite()
            .all()
        )
    assert case(fast_backend.put(collinear.to(dtype)), **options, ridge=100.0)[:-1, :, 50:].isfinite().all()


@each_of(FEW, "rolling")
def test_a_value_outside_a_window_changes_no_bit(case, fast_backend):
    values, options = fast_backend.put(case.data(100).float()), case.options()
    spiked = values.clone()
    spiked[:, 30] = 3e38
    outside = [*range(30), *range(30 + options["window"], 100)]
    assert_matches(case(spiked, **options)[:, outside], case(values, **options)[:, outside], 0)


def streamed(case, values, sizes, **options):
    state, results = None, []

    def step(*chunks, **keywords):
        nonlocal state
        result, state = trollfn.stream(case.function, *chunks, state=state, capacity=40, **keywords)
        return result

    for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        cut = {name: each[..., slice(*ends)] if torch.is_tensor(each) else each for name, each in options.items()}
        results.append(case(values[..., slice(*ends)], step, **cut))
    return torch.cat(results, -1)


@pytest.mark.slow
@each_of(JOINT.values())
def test_streams_and_their_gradients(case, native):
    values, sizes = native.put(case.data(2, 36)), (0, 1, 9, 0, 1, 3, 22)
    timed = {} if case.family == "expanding" else {"times": arrivals(36, duplicates=False)}
    timed |= {"adjust": False} if case.family == "ewm" else {}
    for more in ({}, {"segments": packed(2, 36, mean=25), **timed}):
        options = case.options(**more)
        want = case(values, **options)
        assert_matches(streamed(case, values, sizes, **options), want, 1e-9)
        cotangent = torch.randn_like(want)
        got = gradients(lambda each, o=options: streamed(case, each, sizes, **o), [values], cotangent)
        assert_matches(*got, *gradients(lambda each, o=options: case(each, **o), [values], cotangent), 1e-8)


def test_a_long_piece_of_a_wide_fit(monkeypatch):
    monkeypatch.setattr("trollfn._ops.wide_fits._PAIR_STEPS", 800)
    case, values = WIDE[0], WIDE[0].data(2, 90)
    assert_matches(streamed(case, values, (5, 85), **case.options()), case(values, **case.options()), 1e-9)


@each_of(FEW)
def test_layouts_dtypes_and_nothing(case, native):
    values = native.put((case.data(2, 30, missing=0) * 20).abs().round() + 1)
    want = case(values, **case.options())
    assert_matches(case(values.mT, **case.options(dim=0)).mT, want, 1e-9)
    for dtype, result_dtype, tolerance in ((torch.int32, torch.float64, 1e-9), (torch.float16, torch.float16, 2e-3)):
        got = case(values.to(dtype), **case.options())
        assert got.dtype == result_dtype
        assert_matches(got, want, tolerance)
    assert case(values[..., :0], **case.options()).shape == want[..., :0].shape
    assert case(values[:, :0], **case.options()).shape == want[:, :0].shape


def test_factors_that_all_series_share(backend):
    y, factors = backend.put(torch.randn(19, 14, dtype=torch.float64), torch.randn(2, 14, dtype=torch.float64))
    fit = trollfn.rolling_ols(y, factors.unbind(), 8)
    assert fit.coefficients.shape == (2, 19, 14)
    assert_matches(fit.coefficients[:, 18], trollfn.rolling_ols(y[18], factors.unbind(), 8).coefficients)
