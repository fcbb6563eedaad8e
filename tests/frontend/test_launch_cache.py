"""A repeated call replays a recording of the second one. It must notice whatever has changed."""

import inspect
import math
import weakref

import pytest
import torch

import trollfn
from tests.support.cases import assert_matches, each_case, gappy

pytestmark = pytest.mark.usefixtures("poisoned")


def no_planning(monkeypatch):
    monkeypatch.setattr("trollfn._frontend.entry.bind", lambda *arguments: pytest.fail("it planned again"))


@each_case(family="rolling expanding ewm", where=lambda case: case.statistic.series == 1)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32], ids=str)
def test_a_repeat_is_the_first_call_over_again(case, dtype):
    options = case.options(5, dim=0)
    first, second = (gappy(2, 50, 3).nan_to_num(2) * 2).to(dtype)
    want = case(second, **options)
    for _ in range(2):
        other = case(first, **options)
    got = case(second, **options)
    assert_matches(got, want, 0)
    assert (got.dtype, got.stride()) == (want.dtype, want.stride())
    assert len({each.data_ptr() for each in (want, other, got)}) == 3


@each_case("rolling_corr", "rolling_spearman", "ewm_cov")
def test_a_repeat_of_two_series(case, native):
    x, y = gappy(2, 3, 20)
    for pair in [*[(x, x)] * 3, (x, y), (y, x), (x, y), (x, x), (x, y[0]), (y, x[0]), (x, y[0])]:
        want = case.expected(*torch.broadcast_tensors(*pair), **case.options(9))
        assert_matches(case(*native.put(*pair), **case.options(9)), want)


@each_case("rolling_mean", "rolling_corr", "rolling_argmax")
def test_a_repeat_with_a_step(case, native, monkeypatch):
    pairs, options = gappy(2, 2, 3, 400), case.options(100, step=64)
    case(*native.put(*pairs[1]), **options)
    for pair in pairs:
        assert_matches(case(*native.put(*pair), **options), case.expected(*pair, **options))
        no_planning(monkeypatch)


def test_a_repeat_plans_nothing(monkeypatch):
    x = gappy(50)
    want, _ = (trollfn.rolling_mean(x * 2, 5) for _ in range(2))
    no_planning(monkeypatch)
    assert_matches(trollfn.rolling_mean(x, 5) * 2, want, 0)


@each_case("rolling_std", "rolling_median", "ewm_var")
def test_a_repeat_of_a_plan_at_any_alignment(case, kernels):
    both = kernels.put(gappy(700).float())
    for start in (0, 4, 0, 1, 5, 1):
        x = both[start : start + 640]
        assert_matches(case(x, **case.options(600)), case.expected(x, **case.options(600)), 1e-5)


def test_arguments_that_are_equal_but_not_the_same():
    x = gappy(2, 9)
    for fill_value in (0.0, 0.0, 0.0, -0.0):
        filled = trollfn.rolling_mean(x, 2, fill_value=fill_value)[0, 0]
        assert math.copysign(1, filled) == math.copysign(1, fill_value)
    for _ in range(3):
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
    for _ in range(3):
        trollfn.rolling_mean(x, 3)
    assert trollfn.rolling_mean(x.clone().requires_grad_(), 3).grad_fn is not None
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        trollfn.rolling_mean(x, 3)
    assert "trollfn::reduce" in {event.name for event in profile.events()}
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    no_planning(monkeypatch)
    with pytest.raises(pytest.fail.Exception, match="planned again"):
        trollfn.rolling_mean(x, 3)


def test_a_call_without_a_kernel_asks_for_no_backend(monkeypatch):
    monkeypatch.setattr("trollfn._backends.choice.backend_for", lambda device: pytest.fail("it asked"))
    assert trollfn.shift(torch.arange(3.0), fill_value=0.0).tolist() == [0, 0, 1]


def test_the_functions_do_not_share_a_limit_on_recompiles():
    x = gappy(9)
    for name in ("count", "sum", "mean", "prod", "var", "std", "sem", "min", "max", "first", "last"):
        function = getattr(trollfn, f"rolling_{name}")
        assert_matches(torch.compile(function, backend="eager", fullgraph=True)(x, 3), function(x, 3))


SPREAD = trollfn.Statistic(
    lambda x: (x, x), lambda a, b: (a[0].minimum(b[0]), a[1].maximum(b[1])), lambda s: s[1] - s[0]
)
# Each takes a series, times, and ids.
CALLS = {
    "several statistics": lambda x, times, ids: trollfn.rolling_stats(x, 5, ("mean", "max")),
    "a dtype": lambda x, times, ids: trollfn.rolling_std(x.float(), 5, acc_dtype=torch.float64),
    "a tensor of decays": lambda x, times, ids: trollfn.ewm_var(x, x.nan_to_num(0).sigmoid()),
    "a statistic": lambda x, times, ids: trollfn.rolling_statistic(SPREAD, x, 5),
    "segments": lambda x, times, ids: trollfn.rolling_mean(x, 3, segments=ids),
    "groups": lambda x, times, ids: trollfn.expanding_sum(x, groups=ids),
    "times": lambda x, times, ids: trollfn.rolling_std(x, 9, times=times),
    "queries": lambda x, times, ids: trollfn.rolling_max(x, 9, times=times, at=times[::4] + 1),
    "a list of windows": lambda x, times, ids: trollfn.rolling_mean(x, [2, 3]),
    "a fit": lambda x, times, ids: trollfn.rolling_ols(x, [x.flip(-1)], 9),
    "integers": lambda x, times, ids: trollfn.rolling_std(times, 4),
    "a lag": lambda x, times, ids: trollfn.diff(x, segments=ids),
}


def drawn(backend):
    return backend.put(gappy(3, 40), torch.randint(1, 5, (40,)).cumsum(0), torch.randint(2, (40,)))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS.keys())
def test_any_arguments_are_replayed(call, native, monkeypatch):
    inputs = drawn(native)
    want = call(*inputs)
    call(*drawn(native))
    no_planning(monkeypatch)
    torch.testing.assert_close(call(*inputs), want, rtol=0, atol=0, equal_nan=True)


@each_case(family="rolling")
def test_a_replay_notices_a_fuller_window_and_bad_times(case, fast_backend):
    if "times" not in inspect.signature(getattr(trollfn, case.function_name)).parameters:
        pytest.skip("it takes no times")
    x, y = gappy(2, 2, 30)
    for spacing in (5, 5, 5, 1, 5):
        options = case.options(12, times=torch.arange(30) * spacing)
        there = {**options, "times": fast_backend.put(options["times"])}
        assert_matches(case(*fast_backend.put(x, y), **there), case.expected(x, y, **options), 1e-9)
    with pytest.raises(ValueError, match="times"):
        case(*fast_backend.put(x, y), **{**there, "times": there["times"].flip(0)})


def test_a_captured_tensor_is_read_at_every_call():
    holder, x = [torch.ones(())], torch.randn(9)
    scaled = trollfn.Statistic(lambda x: x * holder[0], torch.add, lambda total: total)
    for scale in range(5):
        holder[0] = torch.tensor(float(scale))
        assert_matches(trollfn.expanding_statistic(scaled, x), x.cumsum(0) * scale, 1e-5)


def test_a_replay_keeps_no_tensor_alive():
    x = torch.randn(9, requires_grad=True)
    for _ in range(3):
        trollfn.rolling_mean(x, 3, segments=torch.arange(9) // 4).sum().backward()
    reference = weakref.ref(x)
    del x
    assert reference() is None
