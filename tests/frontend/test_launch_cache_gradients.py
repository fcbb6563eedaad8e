"""A repeated call that autograd records is replayed too, and so is its backward pass. Nobody may be able to tell."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import trollfn
from tests.support.cases import assert_matches, differentiable, each_case, gappy, gradients
from trollfn._runtime import launch_cache


def std(x, dim=-1):
    return trollfn.rolling_std(x, 4, min_periods=2, fill_value=0.0, dim=dim)


def through_the_dispatcher(function, inputs, cotangent):
    return torch.func.vjp(function, *inputs)[1](cotangent)


@pytest.fixture
def x(native):
    """A square, which `std` has been repeated on along both axes."""
    x = native.put(torch.randn(9, 9, dtype=torch.float64))
    for dim in (0, -1) * 3:
        gradients(lambda x, dim=dim: std(x, dim), [x + 1], x)
    return x.requires_grad_()


@each_case(family="rolling ewm lag", where=differentiable)
@pytest.mark.parametrize("dim", [0, -1])
def test_a_repeat_has_the_gradients_of_a_first_call(case, dim, compiled_cpu):
    def call(*inputs):
        return case(*inputs, **case.options(5, dim=dim))

    for _ in range(3):
        inputs, cotangent = [gappy(9, 9), gappy(9, 9)], torch.randn(9, 9, dtype=torch.float64)
        pairs = zip(gradients(call, inputs, cotangent), through_the_dispatcher(call, inputs, cotangent), strict=True)
        for got, want in pairs:
            assert_matches(got, want, 0)


@each_case("rolling_std", "rolling_corr", "rolling_max", "ewm_var")
@pytest.mark.parametrize("dim", [0, -1])
def test_a_repeat_checks_and_plans_nothing(case, dim, kernels, monkeypatch):
    x, y, cotangent = kernels.put(*torch.randn(3, 9, 9, dtype=torch.float64))

    def call(x):
        return case(x, y, **case.options(5, dim=dim))

    (want,) = through_the_dispatcher(call, [x], cotangent)
    for _ in range(2):
        gradients(call, [x * x], y.clone())
    for name in ("trollfn._frontend.entry.bind", "trollfn_kernels.triton.runtime.plans.run"):
        monkeypatch.setattr(name, lambda *arguments: pytest.fail("it planned again"))
    assert_matches(gradients(call, [x], cotangent)[0], want)


def test_any_layout_of_the_cotangent(x):
    cotangent = torch.randn_like(x)
    for each in (cotangent, cotangent.T, cotangent[0, 0].expand(9, 9), x.detach()) * 2:
        assert_matches(*gradients(std, [x], each), *through_the_dispatcher(std, [x], each), 0)


def test_a_pair_of_which_one_or_both_learn_or_which_is_one_series_twice(native):
    x, y, cotangent = native.put(*torch.randn(3, 2, 9, dtype=torch.float64))
    pairs = [lambda x: (x, y), lambda x: (y, x), lambda x: (x, x * x), lambda x: (x, x), lambda x: (x, x[0])]
    for pair in pairs * 2:

        def call(x, pair=pair):
            return trollfn.ewm_cov(*pair(x), 0.3, fill_value=0.0)

        assert_matches(*gradients(call, [x], cotangent), *through_the_dispatcher(call, [x], cotangent))


def test_higher_and_batched_and_forward_derivatives(x):
    assert torch.autograd.gradcheck(std, [x], check_batched_grad=True, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(std, [x], check_fwd_over_rev=True, fast_mode=True)


def test_a_tangent_of_the_cotangent(x):
    result, cotangent = std(x), torch.randn_like(x)
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(result, x, forward_ad.make_dual(cotangent, cotangent.clone()))
        assert_matches(*forward_ad.unpack_dual(gradient))


@pytest.mark.parametrize("dim", [0, -1])
def test_the_result_may_be_changed_in_place_and_the_input_may_not(x, dim):
    (want,) = through_the_dispatcher(lambda x: std(x, dim) * 3, [x], x.detach())
    assert_matches(*gradients(lambda x: std(x, dim).mul_(3), [x], x.detach()), want)
    series = x.clone()
    result = std(series, dim)
    series.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_hook_runs_once(x):
    seen = []
    x.register_hook(seen.append)
    std(x).sum().backward()
    assert len(seen) == 1
    assert_matches(seen[0], x.grad, 0)


def test_a_checkpoint_whose_second_run_is_the_first_repeat(x):
    (want,) = through_the_dispatcher(lambda x: std(x, 0), [x], x.detach())
    launch_cache.clear()
    assert_matches(*gradients(lambda x: checkpoint(std, x, 0, use_reentrant=False), [x], x.detach()), want, 0)


def test_a_saved_input_that_comes_back_in_another_layout(x):
    with torch.autograd.graph.saved_tensors_hooks(lambda each: each.T.contiguous(), lambda each: each.T):
        result = std(x)
    cotangent = torch.randn_like(x)
    assert_matches(*torch.autograd.grad(result, x, cotangent), *through_the_dispatcher(std, [x], cotangent))


def test_nothing_is_recorded_where_autograd_is_off(x):
    with torch.no_grad():
        assert not std(x).requires_grad
    with torch.inference_mode(), torch.enable_grad():
        assert not std(x).requires_grad
    assert std(x).requires_grad


def test_the_profiler_sees_the_backward_op(x):
    result = std(x)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result.sum().backward()
    assert "trollfn::reduce_backward" in {event.name for event in profile.events()}


def test_threads_get_their_own_gradients(x):
    inputs = [torch.randn_like(x) for _ in range(32)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda each: gradients(std, [each], each * 2), inputs))
    for each, got in zip(inputs, results, strict=True):
        assert_matches(*got, *through_the_dispatcher(std, [each], each * 2), 0)


def test_a_cuda_graph_of_both_passes(gpu):
    x, cotangent = gpu.put(*torch.randn(2, 9, 9, dtype=torch.float64))
    for _ in range(2):
        gradients(std, [x], cotangent)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = gradients(std, [x], cotangent)
    x.normal_()
    graph.replay()
    assert_matches(*got, *through_the_dispatcher(std, [x], cotangent), 0)
