"""Results and gradients against the oracle, on both backends."""

import itertools
import math

import pytest
import torch

import trollfn
from tests.support import oracle
from tests.support.cases import BY_ID, CASES, assert_matches, awkward, check_against_oracle, each_case, gappy, gradients

pytestmark = pytest.mark.usefixtures("poisoned")

# One statistic for each state and each form of gradient. They stand for the rest where only the engines differ.
ENGINE_CASES = ("mean", "max", "std", "kurt", "corr", "median")


def test_the_table_covers_every_statistic():
    apart = {"rolling_apply", "rolling_reduce", "rolling_stats", "rolling_statistic", "expanding_statistic"}
    public = {name for name in trollfn.__all__ if name.startswith(("rolling_", "expanding_", "ewm_"))}
    apart |= {name for name in public if name.endswith(("_ols", "_matrix"))}
    assert public - apart <= {case.function_name for case in CASES}


@each_case()
def test_awkward_series(case, backend):
    x, y = awkward(30), awkward(30).flip(-1)
    for variant in case.statistic.variants:
        check_against_oracle(case, backend, x, y, **case.options(5, **variant))


@pytest.mark.slow
@each_case(family="rolling expanding")
def test_propagating_nan(case, backend):
    x, y = awkward(30), gappy(3, 30, missing=0.02)
    x[0, :20] = gappy(20, missing=0)
    check_against_oracle(case, backend, x, y, **case.options(5, nan_policy="propagate"))


@each_case(family="rolling expanding ewm")
def test_absent_is_filled_and_undefined_is_nan(case, backend):
    x, y = awkward(30), awkward(30)
    x[0, :9] = math.nan
    for min_periods in (0, 3):
        options = case.options(5, min_periods=min_periods, fill_value=-7.0)
        check_against_oracle(case, backend, x, y, gradient_tolerance=None, **options)


@each_case(*(f"rolling_{name}" for name in (*ENGINE_CASES, "rank", "argmin", "decay_linear", "residual", "nunique")))
@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
def test_window_options(case, closed, backend):
    x, y = gappy(21), gappy(21)
    for window, center, step in ((1, False, 1), (6, True, 1), (7, True, 4), (50, True, 2), (50, False, 1)):
        options = case.options(window=window, min_periods=1, center=center, closed=closed, step=step)
        check_against_oracle(case, backend, x, y, **options)


@each_case("rolling_mad", "rolling_weighted_sum", "rolling_weighted_mean", "rolling_zscore", "rolling_first")
@pytest.mark.parametrize(("center", "closed"), [(True, "right"), (False, "left")])
def test_more_window_options(case, center, closed, backend):
    for window in (6, 50):
        options = case.options(window=window, min_periods=1, center=center, closed=closed)
        check_against_oracle(case, backend, gappy(21), None, **options)


@each_case(*(f"rolling_{name}" for name in (*ENGINE_CASES, "rank", "decay_linear", "residual")))
@pytest.mark.parametrize("spans", [0.3, 1.0, 1.3, 2.2])
def test_windows_across_tiles(case, spans, backend):
    length = int(3.1 * backend.span)
    x, y = gappy(length), gappy(length)
    x[backend.span // 2 : backend.span + 9] = math.nan
    check_against_oracle(
        case, backend, x, y, **case.options(int(spans * backend.span), min_periods=2, center=spans > 1)
    )


@each_case(*(f"expanding_{name}" for name in ENGINE_CASES), "ewm_sum", "ewm_mean", "ewm_zscore", "ewm_corr", "bfill")
def test_scans_in_parts(case, backend, monkeypatch):
    if backend.name == "triton":
        monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.SHORT_WALK", 2)
    length = int(3.1 * backend.span)
    x, y = gappy(length), gappy(length)
    x[backend.span - 9 : 2 * backend.span + 9] = math.nan
    options = {"ewm": {"alpha": 3 / backend.span, "adjust": case.name == "sum"}}.get(case.family, {})
    check_against_oracle(case, backend, x, y, **options)


@pytest.mark.parametrize(("adjust", "ignore_na"), [(True, False), (False, True)])
def test_ewm_moments_in_parts(adjust, ignore_na, kernels, monkeypatch):
    """The first part is empty, the second starts with a spike, and the third has one value."""
    monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.SHORT_WALK", 2)
    span = kernels.span
    x, y = gappy(2, int(4.1 * span)) + 1e6
    x[: span + 1], x[2 * span : 3 * span] = math.nan, math.nan
    x[span + 1], y[span + 1], x[2 * span + 3] = 1e9, 0, 1e6
    options = {"alpha": 8 / span, "adjust": adjust, "ignore_na": ignore_na}
    check_against_oracle(BY_ID["ewm_cov"], kernels, x, y, **options)


@each_case(family="ewm")
def test_ewm_options(case, backend):
    x, y = awkward(30), awkward(30).flip(-1)
    for adjust, ignore_na, alpha in itertools.product((True, False), (True, False), (0.3, 1.0)):
        if adjust or case.name != "sum":
            options = {"alpha": alpha, "adjust": adjust, "ignore_na": ignore_na, "min_periods": 2}
            check_against_oracle(case, backend, x, y, **options)


@pytest.mark.slow
@each_case(family="ewm")
@pytest.mark.parametrize("shape", [(), (2, 1), (2, 14)], ids=["one", "per series", "per step"])
def test_tensor_alpha_and_its_gradient(case, shape, backend):
    x, y, alpha = gappy(2, 14, missing=0.25), gappy(2, 14), torch.rand(shape, dtype=torch.float64) * 0.8 + 0.1
    cotangent = torch.randn(2, 14, dtype=torch.float64)
    for adjust, ignore_na in ((True, False), (False, False), (False, True), (True, True)):
        options = {"adjust": adjust or case.name == "sum", "ignore_na": ignore_na, **case.statistic.variants[-adjust]}

        def want(x, y, alpha, options=options):
            rows = zip(x, y, alpha.expand(2, 14), strict=True)
            return torch.stack([case.expected(a, b, alpha=rate, **options) for a, b, rate in rows])

        def got(x, y, alpha, options=options):
            return case(x, y, alpha=alpha, **options)

        inputs = backend.put(x, y, alpha)
        assert_matches(got(*inputs), want(x, y, alpha))
        for pair in zip(gradients(got, inputs, cotangent), gradients(want, [x, y, alpha], cotangent), strict=True):
            assert_matches(*pair, 1e-9)


@pytest.mark.parametrize(
    ("form", "to_alpha"),
    [("com", lambda c: 1 / (1 + c)), ("span", lambda s: 2 / (s + 1)), ("halflife", lambda h: 1 - 0.5 ** (1 / h))],
)
def test_other_forms_of_decay(form, to_alpha, backend):
    x, value = gappy(14), torch.tensor(3.5, dtype=torch.float64)
    want = oracle.exponential("var", x, alpha=to_alpha(3.5))
    assert_matches(trollfn.ewm_var(backend.put(x), **{form: 3.5}), want)
    cotangent = torch.randn(14)
    (got,) = gradients(lambda rate: trollfn.ewm_var(backend.put(x), **{form: rate}), [value], cotangent)
    (wanted,) = gradients(lambda rate: oracle.exponential("var", x, alpha=to_alpha(rate)), [value], cotangent)
    assert_matches(got, wanted, 1e-9)


@pytest.mark.parametrize(
    ("form", "bad"),
    [("alpha", -0.1), ("alpha", 1.5), ("com", -1.0), ("span", 0.5), ("halflife", 0.0)],
)
def test_a_tensor_out_of_range_gives_nan_from_there_on(form, bad, backend):
    x = backend.put(gappy(2, 14, missing=0))
    rate = torch.ones_like(x)
    rate[1, 9] = bad
    result = trollfn.ewm_mean(x, **{form: rate})
    assert result[1, 9:].isnan().all()
    assert result.isnan().sum() == 5
    for gradient in gradients(lambda x, rate: trollfn.ewm_mean(x, **{form: rate}), [x, rate], result):
        assert gradient.isfinite().all()


@each_case(family="ewm")
@pytest.mark.parametrize("steps", [1, 14], ids=["per series", "per step"])
def test_a_fill_value_does_not_hide_a_decay_out_of_range(case, steps, backend):
    x, y = backend.put(*gappy(2, 2, 14, missing=0))
    alpha = x.new_full((2, steps), 0.3)
    alpha[1, steps // 7] = 1.5
    options = {"min_periods": 5, "fill_value": 7.0}
    want = case.expected(x, y, alpha=0.3, **options)
    want[1, steps // 7 :] = math.nan
    assert_matches(case(x, y, alpha=alpha, **options), want, 1e-9)


@each_case(family="lag")
@pytest.mark.parametrize("periods", [0, 3, -2, 12, -40, 10**30])
def test_any_lag(case, periods, backend):
    for variant in case.statistic.variants:
        check_against_oracle(case, backend, awkward(12), None, periods=periods, **variant)


@each_case(family="fill")
def test_fills_without_a_limit(case, backend):
    check_against_oracle(case, backend, awkward(30), None)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("spans", [0.01, 0.2, 3.1])
def test_affine_scan(reverse, spans, backend, monkeypatch):
    if backend.name == "triton":
        monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.SHORT_WALK", 2)
    length = max(1, int(spans * backend.span))
    a, b, initial = gappy(length, missing=0) * 0.95, gappy(2, length, missing=0), torch.randn(2, dtype=torch.float64)
    cotangent = torch.randn(2, length)
    for inputs in ([a, b], [a, b, initial]):

        def got(a, b, initial=None):
            return trollfn.affine_scan(a, b, initial=initial, reverse=reverse)

        def want(a, b, initial=None):
            return oracle.affine(a, b.T, initial=initial, reverse=reverse).T

        assert_matches(got(*backend.put(*inputs)), want(*inputs))
        for pair in zip(
            gradients(got, backend.put(*inputs), cotangent), gradients(want, inputs, cotangent), strict=True
        ):
            assert_matches(*pair, 1e-9)


def test_what_pandas_gets_wrong(backend):
    one_value, refilled = backend.put(
        torch.tensor([1.0] + [math.nan] * 9), torch.tensor([0, math.nan, math.nan, 0, 0, 2])
    )
    assert trollfn.ewm_var(one_value, 0.3, adjust=False).isnan().all()
    assert trollfn.rolling_skew(refilled, 3)[-1].item() == pytest.approx(math.sqrt(3), rel=1e-5)
    assert trollfn.rolling_rank(refilled, 1, min_periods=0, closed="left")[0].isnan()


def test_affine_scan_takes_numbers_and_ignores_the_first_factor(backend):
    b = backend.put(torch.ones(3, dtype=torch.float64))
    assert trollfn.affine_scan(0.5, b, initial=2).tolist() == [2.0, 2.0, 2.0]
    assert trollfn.affine_scan(b.new_tensor([math.nan, 2, 3]), b).tolist() == [1.0, 3.0, 10.0]


@pytest.mark.parametrize("spans", [0.1, 2.2])
def test_rolling_stats_equals_the_single_calls(spans, backend):
    x, window = backend.put(gappy(int(2.5 * backend.span))), int(spans * backend.span)
    names = ("std", "max", "count", "mean", "argmin", "var")
    results = trollfn.rolling_stats(x, window, names, min_periods=2, center=True)
    assert tuple(results) == names
    for name, result in results.items():
        assert_matches(result, BY_ID[f"rolling_{name}"].expected(x, window=window, min_periods=2, center=True))
    cotangent = torch.randn(len(x))
    (got,) = gradients(lambda x: sum(trollfn.rolling_stats(x, window, names, min_periods=2).values()), [x], cotangent)
    parts = [BY_ID[f"rolling_{name}"] for name in names]
    (want,) = gradients(
        lambda x: sum(part.expected(x, window=window, min_periods=2) for part in parts), [x.cpu()], cotangent
    )
    assert_matches(got, want, 1e-9)


@each_case("rolling_weighted_sum", "rolling_weighted_mean")
def test_the_gradient_reaches_the_weights(case, backend):
    x, weights, cotangent = gappy(2, 20), torch.randn(5, dtype=torch.float64), torch.randn(2, 20)
    got = gradients(lambda x, weights: case(x, weights=weights, min_periods=2), backend.put(x, weights), cotangent)
    want = gradients(
        lambda x, weights: case.expected(x, weights=weights, window=5, min_periods=2), [x, weights], cotangent
    )
    for pair in zip(got, want, strict=True):
        assert_matches(*pair, 1e-9)


@each_case("rolling_max_drawdown", "expanding_max_drawdown")
def test_relative_drawdown_of_prices(case, backend):
    prices = gappy(2, 40).abs()
    check_against_oracle(case, backend, prices, None, **case.options(9, relative=True))
