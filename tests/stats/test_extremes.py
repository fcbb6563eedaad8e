"""Ordinary calls whose partial results leave a dtype's range, or whose weights vanish."""

import math
from math import inf, nan

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.streaming.test_stream import streamed, streams
from tests.support.cases import BY_ID, assert_matches, check_against_oracle, each_case, gappy, gradients


def relative_error(got, want):
    return ((got.double().cpu() - want) / want).abs().max()


@pytest.mark.parametrize(
    ("values", "dtype", "want"),
    [
        ([1e-20, 1, 1e20, 1e20], torch.float32, 1e20),
        ([1, 1, 1, 1e-12, 4e12, 5e12, 2e13], torch.float32, 4e26),
        ([1e30, 1e30, 1e-30, 1e-30], torch.float32, 1),
        ([1e200, 1e200, 1e-200, 1e-200], torch.float64, 1),
        ([1e-200, 1e-200, 1e200, 1e200], torch.float64, 1),
    ],
)
def test_a_partial_product_may_leave_the_range(values, dtype, want, backend):
    x = backend.put(torch.tensor(values, dtype=dtype))
    one_by_one = streamed(BY_ID["expanding_prod"], x[None], [1] * len(x))
    timed = trollfn.rolling_prod(x, 4, times=backend.put(torch.arange(len(x))))
    for result in (trollfn.expanding_prod(x), trollfn.rolling_prod(x, 4), timed, one_by_one):
        assert relative_error(result[-1], want) < 8 * torch.finfo(dtype).eps


@pytest.mark.parametrize(
    ("values", "rate", "adjust", "want"),
    [
        ([1, 2, 3, 4], {"alpha": [0.5, 0, 0.5, 0.5]}, False, [1, 1, 2, 3]),
        ([1, 2, 3, 4], {"alpha": [0, 0, 0.5, 0.5]}, False, [1, 1, 2, 3]),
        ([1, 2, 3, 4], {"halflife": [1, inf, 1, 1]}, False, [1, 1, 2, 3]),
        ([1, 2, 3, 4], {"com": [inf] * 4}, True, [1, 1.5, 2, 2.5]),
        ([nan, 2, 3, 4], {"alpha": [nan, 0.5, 0.5, 0.5]}, False, [nan, 2, 2.5, 3.25]),
        ([2, nan, 3, 4], {"span": [3, nan, 3, 3]}, False, [2, 2, 2.5, 3.25]),
        ([2, nan, 3, 4], {"span": [3, 0.5, 3, 3]}, False, [2, nan, nan, nan]),
        ([0, 1, 2, 3], {"alpha": [0.5, 0.5, nan, 0.5]}, False, [0, 0.5, 0.5, 1.75]),
        ([0, 3, 9, 6], {"span": [3, 3, nan, 3]}, True, [0, 2, 2, 30 / 7]),
    ],
)
def test_a_decay_that_ages_nothing(values, rate, adjust, want, backend):
    x = backend.put(torch.tensor(values, dtype=torch.float64))
    options = {name: backend.put(torch.tensor(each, dtype=torch.float64)) for name, each in rate.items()}
    want = torch.tensor(want, dtype=torch.float64)
    assert_matches(trollfn.ewm_mean(x, **options, adjust=adjust), want)
    assert_matches(streamed(BY_ID["ewm_mean"], x[None], [1, 1, 2], **options, adjust=adjust), want)


@each_case(family="ewm")
@pytest.mark.parametrize("adjust", [True, False])
def test_every_statistic_takes_such_decays(case, adjust, backend):
    x, y, alpha = gappy(16, missing=0), gappy(16, missing=0), torch.rand(16, dtype=torch.float64) * 0.5 + 0.2
    x[[0, 6, 11]], alpha[[4, 5, 6, 9, 11]] = nan, 0
    options = {"adjust": adjust or case.name == "sum"}
    gapped = backend.put(alpha.where(x == x, nan))
    want = case.expected(x, y, alpha=alpha, **options)
    assert_matches(case(*backend.put(x, y), alpha=gapped, **options), want)
    for gradient in gradients(lambda x, a: case(x, backend.put(y), alpha=a, **options), [backend.put(x), gapped], want):
        assert gradient.isfinite().all()


@each_case(family="ewm")
@pytest.mark.parametrize("adjust", [True, False])
def test_a_nan_decay_makes_its_position_missing(case, adjust, backend):
    x, y, alpha = gappy(16, missing=0), gappy(16, missing=0), torch.rand(16, dtype=torch.float64) * 0.5 + 0.2
    alpha[[0, 6, 7, 11]] = nan
    options, kept, cotangent = {"adjust": adjust or case.name == "sum"}, alpha == alpha, torch.randn(16)

    def expected(x, alpha):
        return case.expected(x.where(kept, nan), y, alpha=alpha.where(kept, 0), **options)

    def call(x, alpha):
        return case(x, backend.put(y), alpha=alpha, **options)

    assert_matches(call(*backend.put(x, alpha)), expected(x, alpha))
    pieces = streamed(case, backend.put(torch.stack([x, y])), [6, 1, 9], alpha=backend.put(alpha), **options)
    assert_matches(pieces, expected(x, alpha))
    for pair in zip(
        gradients(call, backend.put(x, alpha), cotangent), gradients(expected, [x, alpha], cotangent), strict=True
    ):
        assert_matches(*pair, 1e-9)


@pytest.mark.parametrize("adjust", [True, False])
def test_a_nan_halflife_makes_its_position_missing(adjust, backend):
    x, times = backend.put(torch.tensor([2, 7, 100, 4.0]), torch.tensor([0, 1, 2, 3]))
    options = {"halflife": backend.put(torch.tensor([1, 1, nan, 1])), "times": times, "adjust": adjust}
    x[1] = nan
    want = torch.tensor([2, 2, 2, 3.6 if adjust else 3.5])
    assert_matches(trollfn.ewm_mean(x, **options), want, 1e-6)
    assert_matches(streamed(BY_ID["ewm_mean"], x[None], [3, 1], **options), want, 1e-6)


def test_a_halflife_of_nan_in_a_gap_ages_nothing(backend):
    x, times = backend.put(torch.tensor([2, nan, 4.0]), torch.arange(3))
    for adjust, want in ((True, 10 / 3), (False, 3)):
        got = trollfn.ewm_mean(x, halflife=backend.put(torch.tensor([1, nan, 1])), times=times, adjust=adjust)
        assert_matches(got, torch.tensor([2, 2, want]), 1e-6)


@each_case("ewm_std", "ewm_zscore", "ewm_corr")
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.float64, 1e-11)], ids=str)
@pytest.mark.parametrize(
    ("values", "times"),
    [([0.001, 1000, 0.002], [0, 0, 1]), ([0.1, 5.3, 2.7, 0.1], [0, 0, 0, 1])],
    ids=["spike", "back"],
)
def test_duplicate_times_cost_no_digits(case, dtype, bound, values, times, backend):
    x, times = torch.tensor(values, dtype=dtype), torch.tensor(times)
    both, options = torch.stack([x, x.square() + x.flip(0)]), {"halflife": 4, "adjust": False}
    least = -math.expm1(-math.log(2) * 2.0**-60)  # A step is never shorter than this.
    alpha = (1 - 0.5 ** (times.diff(prepend=times[:1]).double() / 4)).clamp(min=least)
    want = case.expected(*both, alpha=alpha, adjust=False)[-1]
    floor = 0 if case.name == "std" else 1
    for got in (
        case(*backend.put(both), times=times, **options),
        streamed(case, backend.put(both), [1] * len(x), times=backend.put(times), **options),
    ):
        assert (got[-1].item() - want).abs() <= bound * want.abs().clamp(min=floor)


@each_case(family="rolling", where=lambda case: not case.statistic.counts)
def test_a_huge_value_outside_a_window_leaves_its_gradient_alone(case, backend):
    x, y = torch.tensor([1, 2, 4, 3.4e38, -3.4e38, 0.5, 2, 5, 3]), gappy(9, missing=0).float()
    inputs, cotangent, options = [x, y][: case.statistic.series], torch.eye(9)[8], case.options(4, min_periods=4)
    got = gradients(lambda *each: case(*each, **options), [backend.put(each) for each in inputs], cotangent)
    tame = [each.clamp(-9, 9).double() for each in inputs]
    for pair in zip(got, gradients(lambda *each: case.expected(*each, **options), tame, cotangent), strict=True):
        assert_matches(*pair, 1e-4)
    if backend.name == "tensor":
        composite = torch.func.jacfwd(lambda x: case(x, y, **options)[8])(x)
        assert_matches(composite, got[0], 1e-4)


def test_the_gradient_of_a_variance_after_a_huge_value(backend):
    x = backend.put(torch.tensor([1, 2, 4, 3.4e38, 0, 2, 5]))
    (got,) = gradients(lambda x: trollfn.rolling_var(x, 3), [x], torch.eye(7)[6])
    assert_matches(got, torch.tensor([0, 0, 0, 0, -7, -1, 8]) / 3, 1e-6)


@each_case(family="expanding", where=streams)
def test_a_streams_gradient_is_the_calls_with_infinities(case):
    both = torch.tensor([[2, inf, 3, 1, 0, 5], [1, 4, 2, 8, 3, 3]], dtype=torch.float64)
    for series in (both, both.flip(-1)):
        assert streamed(case, series.clone().requires_grad_(), [2, 1, 3], nan_policy="propagate").grad_fn is not None
        got = gradients(lambda each: streamed(case, each, [2, 1, 3], nan_policy="propagate"), [series], torch.ones(6))
        assert_matches(
            *got, *gradients(lambda each: case(*each, nan_policy="propagate"), [series], torch.ones(6)), 1e-9
        )


@each_case("rolling_cov", "rolling_slope", "rolling_intercept", "rolling_slope_on_series", "expanding_cov")
def test_an_infinity_at_any_place_makes_a_co_moment_nan(case, backend):
    x, y = gappy(2, 8, 8, missing=0)
    spoilt = x + torch.diag(torch.tensor([inf, -inf] * 4))
    for pair in ((spoilt, y), (y, spoilt))[: case.statistic.series]:
        check_against_oracle(case, backend, *pair, **case.options(5, nan_policy="propagate"))


OTHERS = {
    "several quantiles": lambda x: trollfn.rolling_quantile(x, 3, [0.2, 0.7]),
    "rolling_stats": lambda x: trollfn.rolling_stats(x, 3, ("mean", "max", "count")),
    "affine_scan": lambda x: trollfn.affine_scan(x, x),
    "block_prefix_suffix": lambda x: trollfn.block_prefix_suffix(torch.mul, x, 4),
    "associative_scan": lambda x: trollfn.associative_scan("max", x),
    "rolling_apply": lambda x: trollfn.rolling_apply(lambda each: each.logsumexp(-1), x, 3),
    "stream": lambda x: trollfn.stream(trollfn.ewm_mean, x, alpha=0.5)[0],
    **{name: lambda x, case=case: case(x, x * x, **case.options(4)) for name, case in BY_ID.items()},
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_result_may_be_changed_in_place(name):
    def total(x, change):
        return sum(change(each).sum() for each in pytree.tree_leaves(OTHERS[name](x)))

    x, one = gappy(2, 9, missing=0), torch.tensor(1.0)
    got = gradients(lambda x: total(x, lambda each: each.nan_to_num_().mul_(2)), [x], one)
    assert_matches(*got, *gradients(lambda x: total(x, lambda each: each.nan_to_num() * 2), [x], one))
