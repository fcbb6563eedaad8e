"""Series packed end to end give what each would give alone."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import vmap

import trollfn
from tests.api.test_pandas import PAIRS
from tests.support.cases import assert_matches, awkward, check_against_oracle, each_case, gappy, gradients, packed

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.mark.slow
@each_case()
def test_each_segment_is_a_series_of_its_own(case, backend):
    x, y = awkward(30), awkward(30).flip(-1)
    check_against_oracle(case, backend, x, y, **case.options(5, segments=packed(3, 30), **case.statistic.variants[-1]))


@each_case("rolling_mean", "rolling_rank", "rolling_nunique", "rolling_mad", "rolling_decay_linear")
@pytest.mark.parametrize(("center", "closed"), [(True, "right"), (False, "left"), (False, "both")])
def test_window_options(case, center, closed, backend):
    for window in (1, 6):
        options = case.options(window, min_periods=0, center=center, closed=closed, segments=packed(30))
        check_against_oracle(case, backend, gappy(3, 30), None, **options)


@each_case("rolling_count", "rolling_mean", "expanding_max")
def test_propagating_nan(case, backend):
    options = case.options(5, nan_policy="propagate", fill_value=-7.0, segments=packed(3, 30))
    check_against_oracle(case, backend, awkward(30), None, gradient_tolerance=None, **options)


@each_case(family="lag")
@pytest.mark.parametrize("periods", [-2, 0, 40])
def test_any_lag(case, periods, fast_backend):
    for variant in case.statistic.variants:
        options = {"periods": periods, "segments": packed(30), **variant}
        check_against_oracle(case, fast_backend, awkward(30), None, **options)


@each_case("rolling_std", "rolling_median", "expanding_std", "bfill", "ewm_zscore")
def test_segments_across_tiles_and_parts(case, backend, monkeypatch):
    if backend.name == "triton":
        monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.SHORT_WALK", 2)
    span = backend.span
    segments = torch.arange(5).repeat_interleave(torch.tensor([span // 2, 1, span // 2 - 1, 3 * span + 7, span]))
    x = gappy(len(segments))
    x[span - 9 : span + 9] = math.nan
    sizes = {"rolling": (span // 3, 2 * span + 50), "fill": (len(x),)}.get(case.family, (span,))
    for size in sizes:
        options = case.options(size, segments=segments) | ({"min_periods": 2} if case.family == "rolling" else {})
        check_against_oracle(case, backend, x, None, **options)


@each_case("ewm_sum", "ewm_mean", "ewm_std")
def test_a_learned_decay(case, backend):
    x, alpha, cotangent = gappy(30, missing=0.25), torch.rand(30, dtype=torch.float64) * 0.8 + 0.1, torch.randn(30)
    segments, options = torch.arange(30) // 7, {"adjust": case.name == "sum"}

    def alone(x, alpha):
        return torch.cat(
            [case.expected(a, alpha=b, **options) for a, b in zip(x.split(7), alpha.split(7), strict=True)]
        )

    got = gradients(
        lambda x, alpha: case(x, alpha=alpha, segments=segments, **options), backend.put(x, alpha), cotangent
    )
    for pair in zip(got, gradients(alone, [x, alpha], cotangent), strict=True):
        assert_matches(*pair, 1e-9)


def test_a_decay_out_of_range_spoils_only_its_own_segment(backend):
    x, segments = backend.put(gappy(30, missing=0), torch.arange(30) // 10)
    alpha = torch.full_like(x, 0.3).index_fill(0, segments.new_tensor([14]), 2.0)
    assert trollfn.ewm_mean(x, alpha, segments=segments).isnan().nonzero().flatten().tolist() == [*range(14, 20)]


@each_case("rolling_mean", "rolling_std", "rolling_median", "expanding_std", "ewm_mean", "ewm_var", "diff", "ffill")
def test_not_one_bit_crosses_a_boundary(case, backend):
    length = 2 * backend.span
    x, cotangent = backend.put(gappy(length, dtype=torch.float32), torch.randn(length))
    segments = packed(length, mean=backend.span // 8)
    ours = (segments == 1).to(backend.device)

    def result_and_gradient(x, cotangent):
        def call(x):
            return case(x, **case.options(20), segments=segments)

        return torch.stack([call(x), *gradients(call, [x], cotangent)])[:, ours]

    want = result_and_gradient(x, cotangent)
    for value in (math.nan, 1e30):
        others = (x * value).where(~ours, x), cotangent.where(ours, math.inf)
        assert_matches(result_and_gradient(*others), want, 1e-6 if case.name in ("median", "ffill") else 0)


@each_case("rolling_std", "expanding_std", "ewm_std")
def test_float32_keeps_its_digits_when_the_level_jumps(case, backend):
    segments = packed(2 * backend.span, mean=40)
    x = (torch.randn(len(segments)) + 1e6 * segments).float()
    options = case.options(20, segments=segments)
    torch.testing.assert_close(
        case(backend.put(x), **options).double().cpu(), case.expected(x, **options), rtol=1e-5, atol=0, equal_nan=True
    )


@each_case("rolling_mean", "rolling_median", "ewm_mean", "shift")
def test_time_on_another_axis_and_vmap(case, backend):
    x, segments = backend.put(gappy(3, 30)), packed(3, 30)
    want = case.expected(x, **case.options(5), segments=segments)
    assert_matches(case(x.T.contiguous(), **case.options(5), segments=segments.T.int(), dim=0).T, want)
    assert_matches(vmap(lambda x, ids: case(x, **case.options(5), segments=ids))(x, segments), want)


@each_case(
    *(f"{family}_{name}" for family in ("rolling", "expanding", "ewm") for name in ("mean", "var")),
    *("rolling_max", "rolling_median", "shift", "diff", "ffill", "bfill"),
)
@given(pair=PAIRS, data=st.data())
def test_equals_pandas_groupby(case, backend, pair, data):
    changes = data.draw(st.lists(st.integers(0, 3), min_size=pair.shape[1], max_size=pair.shape[1]))
    segments = (torch.tensor(changes) == 0).cumsum(0)
    options = case.options(data.draw(st.integers(4, 9)))
    groups = pd.Series(pair[0]).groupby(segments.numpy())
    if case.family in ("lag", "fill"):
        want = getattr(groups, case.name)(**options)
    else:
        options |= {"center": data.draw(st.booleans())} if case.family == "rolling" else {}
        want = getattr(getattr(groups, case.family)(**options), case.name)()
    if case.id == "ewm_var":  # Of one value it is 0 / 0, but in a gap pandas' divisor picks up a rounding error.
        want = want.mask(groups.transform(lambda each: np.isfinite(each).cumsum()).to_numpy() < 2)
    got = case(backend.put(torch.from_numpy(pair[0])), **options, segments=segments)
    assert_matches(got, torch.tensor(want.to_numpy()), 1e-7)


def test_rolling_stats_and_rolling_apply(backend):
    x, segments = backend.put(gappy(3, 30), packed(3, 30))
    options = {"min_periods": 2, "segments": segments}
    results = trollfn.rolling_stats(x, 5, ("sum", "max"), **options)
    assert_matches(results["max"], trollfn.rolling_max(x, 5, **options), 0)
    assert_matches(results["sum"], trollfn.rolling_sum(x, 5, **options))
    assert_matches(trollfn.rolling_apply(lambda each: each.nansum(-1), x, 5, **options), results["sum"])
