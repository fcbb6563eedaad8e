"""What a training loop relies on: fused, finite and repeatable gradients, in little memory and with no sync."""

import math

import pytest
import torch
from torch.func import grad, vjp, vmap
from torch.utils.checkpoint import checkpoint

import trollfn
from tests.ops.test_compile import Recorder
from tests.support.cases import assert_matches, awkward, differentiable, each_case, gappy, gradients

ENGINES = ("rolling_mean", "rolling_max", "rolling_std", "expanding_std", "rolling_median", "ewm_var", "pct_change")


def pegged(length):
    """Like exchange rates: a late start, holidays, and long stretches at a fixed rate."""
    x = (torch.randn(9, length) * 0.004).cumsum(-1).exp().mul(8e4).round() / 1e4
    x[:, length // 4 : 3 * length // 4] = x[:, length // 4, None]
    x[:3, : length // 8] = math.nan
    x[:, 5::23] = math.nan
    return x


@each_case(where=differentiable)
def test_gradients_are_finite_on_gaps_and_pegs(case, fast_backend):
    x, y = fast_backend.put(pegged(4000), pegged(4000))
    options = case.options(5)
    cotangent = torch.ones_like(x).masked_fill(case(x, y, **options).isnan(), math.nan)
    for gradient in gradients(lambda *each: case(*each, **options), [x, y], cotangent):
        assert gradient.isfinite().all()
        assert not gradient[x.isnan()].any()


@each_case("rolling_std", "expanding_std", "ewm_std")
def test_std_of_a_constant_passes_zero(case, backend):
    x = backend.put(torch.full((14,), 3.7, dtype=torch.float64))
    assert not gradients(lambda x: case(x, **case.options(5)), [x], torch.ones(14))[0].any()


def test_a_tied_extreme_credits_its_oldest(backend):
    x = backend.put(torch.tensor([2.0, 2.0, 1.0, 2.0, 2.0], dtype=torch.float64))
    assert gradients(lambda x: trollfn.rolling_max(x, 3), [x], torch.ones(5))[0].tolist() == [1, 1, 0, 1, 0]


@each_case(where=differentiable)
def test_first_order_gradients_run_only_fused_ops(case):
    def loss(both):
        return case(both[0], both[1], **case.options()).nansum()

    both = gappy(3, 2, 500)
    with Recorder() as recorder:
        vmap(grad(loss))(both)
    ours = [op.name() for op, _ in recorder.calls if op.namespace == "trollfn"]
    assert len(ours) == 2
    assert ours[1].endswith("_backward")
    assert len(recorder.calls) < 45


@each_case(where=differentiable)
def test_only_the_inputs_are_saved(case):
    both, saved = gappy(2, 3, 500).requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each.numel()) or each, lambda each: each):
        case(both[0], both[1], **case.options(100))
    assert 0 < sum(saved) <= case.statistic.series * 1500 + 100


@each_case("rolling_max", "expanding_min", "rolling_first", "bfill", "rolling_quantile", "expanding_median")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_selections_saved_positions_give_the_gradient_that_finding_them_again_does(case, dtype, kernels):
    x, cotangent = kernels.put(awkward(150).to(dtype).requires_grad_(), torch.randn(3, 150, dtype=dtype))

    def function(x):
        return case(x, **case.options(100))

    result, (plain, backward) = function(x), vjp(function, x.detach())
    assert_matches(result, plain, 0)
    assert len(saver_of(result).saved_tensors) > 1
    (got,) = torch.autograd.grad(result, x, cotangent)
    assert got.any()
    assert_matches(got, *backward(cotangent), 1e-5 if dtype == torch.float32 else 1e-2)
    with torch.autograd.graph.save_on_cpu():
        assert len(saver_of(function(x)).saved_tensors) == 1


def saver_of(result):
    node = result.grad_fn
    while not hasattr(node, "saved_tensors"):
        node = node.next_functions[0][0]
    return node


def test_saved_positions_of_several_quantiles_of_time_first_series(kernels):
    x, cotangent = kernels.put(gappy(150, 3), torch.randn(2, 150, 3, dtype=torch.float64))

    def function(x):
        return trollfn.rolling_quantile(x, 100, [0.3, 0.5], dim=0, min_periods=1)

    assert_matches(gradients(function, [x], cotangent)[0], *vjp(function, x)[1](cotangent))


def test_a_gradient_from_saved_positions_can_be_differentiated(kernels):
    x = kernels.put(torch.randn(12, dtype=torch.float64)).requires_grad_()
    assert torch.autograd.gradgradcheck(lambda x: trollfn.rolling_max(x, 3, min_periods=1) ** 2, x, fast_mode=True)


def test_vmap_over_alphas_is_one_op_on_one_copy_of_x():
    x, alphas = gappy(50, 100), torch.linspace(0.1, 0.9, 64)
    with Recorder() as recorder:
        vmap(lambda alpha: trollfn.ewm_mean(x, alpha))(alphas)
    ((_, arguments),) = [call for call in recorder.calls if call[0].namespace == "trollfn"]
    assert arguments[0][0].data_ptr() == x.data_ptr()
    assert arguments[0][0].stride(0) == 0


def test_vmap_over_alphas_launches_no_more_kernels(kernels, monkeypatch):
    from trollfn_kernels.triton.runtime import plans

    launches, launch = [], plans._launch
    monkeypatch.setattr(plans, "_launch", lambda *arguments: launches.append(1) or launch(*arguments))
    x, alphas = kernels.put(gappy(4), torch.linspace(0.1, 0.9, 64))
    vmap(lambda alpha: trollfn.ewm_mean(x, alpha))(alphas)
    assert len(launches) == 1


@each_case(*ENGINES)
def test_deterministic_mode_is_repeatable(case, native):
    x, cotangent = native.put(gappy(9, 4000, dtype=torch.float32), torch.randn(9, 4000))

    def gradient():
        return gradients(lambda x: case(x, **case.options(200)), [x], cotangent)[0]

    usual = gradient()
    torch.use_deterministic_algorithms(True)
    try:
        first, second = gradient(), gradient()
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first, second)
    assert_matches(first, usual, 1e-4)


@each_case(*ENGINES)
@pytest.mark.parametrize("reentrant", [False, True])
def test_autocast_and_checkpointing(case, reentrant, native):
    x = native.put(gappy(9, 4000, dtype=torch.float32)).requires_grad_()

    def loss(x):
        return case(x, **case.options(200)).nan_to_num(0).square().sum()

    (want,) = torch.autograd.grad(loss(x), x)
    with torch.autocast(native.device, dtype=torch.bfloat16):
        assert_matches(case(x, **case.options(200)), case(x.detach(), **case.options(200)), 0)
        checkpointed = checkpoint(loss, x, use_reentrant=reentrant)
    checkpointed.backward()
    assert_matches(x.grad, want, 1e-5)


def features(x, halflife):
    segments = torch.arange(x.shape[-1], device=x.device) // 700
    parts = [
        *trollfn.rolling_stats(x, 200, ("mean", "max"), min_periods=2, fill_value=0.0).values(),
        trollfn.rolling_median(x, 200, min_periods=2, fill_value=0.0),
        trollfn.expanding_median(x.double(), fill_value=0.0).float(),
        trollfn.ewm_mean(x, 0.1, fill_value=0.0),
        trollfn.ewm_mean(x, halflife=halflife, fill_value=0.0),
        trollfn.affine_scan(0.5, trollfn.diff(x).nan_to_num(0), initial=1.0),
        trollfn.rolling_mean(x, 200, min_periods=2, fill_value=0.0, segments=segments),
        trollfn.rolling_median(x, 200, min_periods=2, fill_value=0.0, segments=segments),
        trollfn.ewm_mean(x, 0.1, fill_value=0.0, segments=segments),
    ]
    return sum(parts)


def test_no_call_syncs_the_device(gpu):
    inputs = gpu.put(gappy(9, 4000, dtype=torch.float32), torch.tensor(5.0))
    cotangent = torch.ones_like(inputs[0])
    want = gradients(features, inputs, cotangent)
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = gradients(features, inputs, cotangent)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_matches(got[0], want[0], 1e-4)


def test_cuda_graphs(gpu):
    from torch._dynamo.utils import counters

    torch._dynamo.reset()
    counters.clear()
    compiled = torch.compile(features, fullgraph=True, mode="reduce-overhead")
    for halflife in (3.0, 5.0, 8.0, 13.0):
        inputs = gpu.put(gappy(9, 4000, dtype=torch.float32), torch.tensor(halflife))
        cotangent = torch.randn(9, 4000)
        torch.compiler.cudagraph_mark_step_begin()
        for pair in zip(gradients(compiled, inputs, cotangent), gradients(features, inputs, cotangent), strict=True):
            assert_matches(*pair, 1e-3)
    assert not counters["inductor"]["cudagraph_skips"]
