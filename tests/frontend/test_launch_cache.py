"""A repeated call replays the first one's launch. It must notice whatever has changed."""

import math

import pytest
import torch

import trollfn
from tests.support.cases import assert_matches, each_case, gappy

pytestmark = pytest.mark.usefixtures("poisoned")


def no_planning(monkeypatch):
    monkeypatch.setattr("trollfn._frontend.window_calls.prepare", lambda *arguments: pytest.fail("it planned again"))


@each_case(family="rolling expanding ewm", where=lambda case: case.statistic.series == 1)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32], ids=str)
def test_a_repeat_is_the_first_call_over_again(case, dtype):
    options = case.options(5, dim=0)
    first, second = (gappy(2, 50, 3).nan_to_num(2) * 2).to(dtype)
    want = case(second, **options)
    other = case(first, **options)
    got = case(second, **options)
    assert_matches(got, want, 0)
    assert (got.dtype, got.stride()) == (want.dtype, want.stride())
    assert len({each.data_ptr() for each in (want, other, got)}) == 3


@each_case("rolling_corr", "rolling_spearman", "ewm_cov")
def test_a_repeat_of_two_series(case, native):
    x, y = gappy(2, 3, 20)
    for pair in ((x, x), (x, y), (y, x), (x, x), (x, y[0]), (y, x[0])):
        want = case.expected(*torch.broadcast_tensors(*pair), **case.options(9))
        assert_matches(case(*native.put(*pair), **case.options(9)), want)


@each_case("rolling_mean", "rolling_corr", "rolling_argmax")
def test_a_repeat_with_a_step(case, native, monkeypatch):
    pairs, options = gappy(2, 2, 3, 400), case.options(100, step=64)
    for pair in pairs:
        assert_matches(case(*native.put(*pair), **options), case.expected(*pair, **options))
        no_planning(monkeypatch)


def test_a_repeat_plans_nothing(monkeypatch):
    x = gappy(50)
    want = trollfn.rolling_mean(x * 2, 5)
    no_planning(monkeypatch)
    assert_matches(trollfn.rolling_mean(x, 5) * 2, want, 0)


@each_case("rolling_std", "rolling_median", "ewm_var")
def test_a_repeat_of_a_plan_at_any_alignment(case, kernels):
    both = kernels.put(gappy(700).float())
    for start in (0, 4, 1, 5, 0):
        x = both[start : start + 640]
        assert_matches(case(x, **case.options(600)), case.expected(x, **case.options(600)), 1e-5)


def test_arguments_that_are_equal_but_not_the_same():
    x = gappy(2, 9)
    for fill_value in (0.0, -0.0):
        filled = trollfn.rolling_mean(x, 2, fill_value=fill_value)[0, 0]
        assert math.copysign(1, filled) == math.copysign(1, fill_value)
    trollfn.rolling_mean(x, 1)
    for window in (True, 1.0):
        with pytest.raises(TypeError, match="window"):
            trollfn.rolling_mean(x, window)


def test_another_layout_of_the_same_shape():
    x = gappy(9, 9)
    for each in (x, x.T, x[:1].expand(9, 9), x.float()):
        assert_matches(trollfn.rolling_max(each, 3), trollfn.rolling_max(x=each, window=3), 0)


def test_a_repeat_still_meets_autograd_the_profiler_and_the_switch(monkeypatch):
    x = gappy(9)
    trollfn.rolling_mean(x, 3)
    assert trollfn.rolling_mean(x.clone().requires_grad_(), 3).grad_fn is not None
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        trollfn.rolling_mean(x, 3)
    assert "trollfn::window_statistics" in {event.name for event in profile.events()}
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    no_planning(monkeypatch)
    with pytest.raises(pytest.fail.Exception, match="planned again"):
        trollfn.rolling_mean(x, 3)


def test_a_call_without_a_kernel_asks_for_no_backend(monkeypatch):
    monkeypatch.setattr("trollfn._ops.backend.backend_for", lambda device: pytest.fail("it asked"))
    assert trollfn.shift(torch.arange(3.0), fill_value=0.0).tolist() == [0, 0, 1]


def test_the_functions_do_not_share_a_limit_on_recompiles():
    x = gappy(9)
    for name in ("count", "sum", "mean", "prod", "var", "std", "sem", "min", "max", "first", "last"):
        function = getattr(trollfn, f"rolling_{name}")
        assert_matches(torch.compile(function, backend="eager", fullgraph=True)(x, 3), function(x, 3))
