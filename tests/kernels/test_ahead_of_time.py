"""The kernels compile for NVIDIA and AMD cards. The interpreter accepts much that the compiler does not."""

import re
import sys

import pytest
import torch

import trollfn
from tests.api.test_custom import OPERATIONS
from tests.support import ops
from tests.support.cases import BY_ID, CASES
from tests.support.processes import run_python
from tests.support.steps import damped
from trollfn._ir.options import Windows


def with_gradient(call, *shape, dtype=torch.float32):
    x = torch.zeros(shape, dtype=dtype, requires_grad=True)
    result = call(x)
    torch.autograd.grad(result, x, torch.ones_like(result))


def with_second_derivative(call, *shape):
    x = torch.zeros(shape)
    torch.func.jvp(torch.func.grad(lambda x: call(x).sum()), (x,), (x,))


def two_ticks(function, x, **options):
    trollfn.stream(function, x, state=trollfn.stream(function, x, **options)[1], **options)


def every_formula():
    for function in (trollfn.expanding_kurt, trollfn.expanding_argmax, trollfn.expanding_prod):
        two_ticks(function, torch.zeros(40, 1))
    for case in CASES:
        if case.family != "expanding":
            with_gradient(lambda x, case=case: case(x, x, **case.options(5)), 200)
    for name in ("sum", "mean", "zscore", "corr"):
        with_gradient(lambda x, name=name: BY_ID[f"ewm_{name}"](x, x, alpha=x), 200)
    with_gradient(lambda x: trollfn.affine_scan(x, x, initial=x[0], reverse=True), 200)
    with_gradient(trollfn.expanding_sum, 200)
    with_gradient(lambda x: trollfn.rolling_ols(x, [x], 5, stderr=True, sample_weights=x).r2, 200)
    with_gradient(lambda x: trollfn.rolling_mean(x, 5, sample_weights=x), 200)
    with_gradient(lambda x: trollfn.ewm_ols(x, [x], 0.1).r2, 200)
    with_gradient(lambda x: trollfn.ewm_mean(x, x, adjust=False, initial=1.0), 200)
    for operations in OPERATIONS.values():
        statistic = trollfn.Statistic(
            lambda x: (x, -x), lambda old, new: new, lambda state, f=operations: sum(f(*state))
        )
        with_gradient(lambda x, statistic=statistic: trollfn.rolling_statistic(statistic, x, 1), 200)
    with_gradient(lambda x: trollfn.expanding_linregress(x, segments=torch.arange(200) // 9).residual, 200)
    with_gradient(lambda x: trollfn.rolling_max(x, 5, times=torch.arange(200)), 200)
    with_gradient(lambda x: trollfn.rolling_quantile(x, 5, 0.5, interpolation="lower"), 200, dtype=torch.float64)
    trollfn.rolling_rank(torch.zeros(700), 300)
    with_second_derivative(lambda x: trollfn.rolling_std(x, 5) + trollfn.ewm_mean(x, 0.1), 200)


def every_path():
    with_gradient(lambda x: trollfn.rolling_kurt(x, 300, center=True, nan_policy="propagate"), 700, dtype=torch.float64)
    with_gradient(lambda x: trollfn.rolling_max(x, 20, dim=0), 100, 40, dtype=torch.bfloat16)
    with_gradient(lambda x: trollfn.expanding_std(x, dim=1), 2, 5000, 3, dtype=torch.float16)
    with_gradient(lambda x: trollfn.ewm_var(x, 0.1), 5000, dtype=torch.float64)
    with_gradient(lambda x: trollfn.rolling_weighted_mean(x, x[:70]), 300)
    with_gradient(lambda x: trollfn.rolling_median(x, 5), 300)
    trollfn.rolling_rank(torch.zeros(20_000), 9000, nan_policy="propagate")
    with_gradient(lambda x: trollfn.rolling_median(x, 1000), 20_000)
    for count in (2, 200):
        low = torch.arange(count, dtype=torch.int32)
        asked = Windows(49, 0, low=low, high=low + 50, own=low, least=low)
        with_gradient(lambda x, asked=asked: ops.quantiles(x, [0.5], asked), 300)
        ops.ranks(torch.zeros(300, dtype=torch.float16), asked, "min", False, True)
    trollfn.rolling_stats(torch.zeros(9, 5), 2, ("mean", "var", "argmin"))
    two_ticks(trollfn.ewm_var, torch.zeros(2, 40, 3, dtype=torch.bfloat16), span=9, segments=torch.arange(3))
    with_gradient(lambda x: damped(x, x[:, :1], segments=torch.arange(70)), 40, 70, dtype=torch.bfloat16)
    trollfn.scan(lambda count, x: (count + x, x), 0, torch.zeros(70, 40, dtype=torch.bool), dim=0, reverse=True)
    fused = trollfn.fuse(lambda x, n: ((trollfn.rolling_std(x, 5) / x).exp(), (x > n) | (n.sum() > 0), x.T * 2))
    fused(torch.zeros(40, 70), torch.arange(70.0))
    ticks = trollfn.fuse(lambda x: trollfn.rolling_std(trollfn.diff(x), 5) > trollfn.rolling_rank(x, 3))
    two_ticks(ticks, torch.zeros(40, 1))
    trollfn.affine_scan(0.5j, torch.zeros(5000))
    trollfn.rolling_cov_matrix(torch.zeros(3, 100), 30, step=7)
    steps = torch.arange(700)
    with_gradient(lambda x: trollfn.rolling_std(x, 9, times=steps, at=steps[::9]), 700)
    with_gradient(lambda x: trollfn.rolling_mad(x, 5, dim=0), 30, 40)
    for name in ("mad", "nunique"):
        with_gradient(lambda x, name=name: BY_ID[f"rolling_{name}"](x, window=9, times=steps, at=steps[::9]), 700)
    for function in (trollfn.pct_change, lambda x, **ids: trollfn.rolling_weighted_mean(x, x[:5], **ids)):
        with_gradient(lambda x, f=function: f(x, segments=steps // 9), 700, dtype=torch.bfloat16)
    trollfn.rolling_mean(torch.zeros(700), 70, step=70)
    trollfn.cross_rank(torch.zeros(300, 3), groups=steps[:300] % 3)
    trollfn.cross_zscore(torch.zeros(300, 40), groups=steps[:300] % 3)
    trollfn.cross_std(torch.zeros(300, 40))
    trollfn.diff(torch.zeros(5000), groups=torch.arange(5000) % 3)
    with_gradient(lambda x: trollfn.rolling_trimmed_mean(x, 4, 0.2, segments=steps // 9), 700, dtype=torch.float16)
    with_gradient(lambda x: trollfn.rolling_trimmed_mean(x, 100, (0, 0.9)), 700)
    trollfn.rolling_median_abs_deviation(torch.zeros(700), 100, times=steps)
    trollfn.rolling_ols(torch.zeros(700), torch.zeros(6, 700).unbind(), 20)
    trollfn.rolling_spearman(torch.zeros(700), torch.zeros(700), 600)
    for name in ("rolling_std", "rolling_median", "rolling_max_drawdown", "ewm_var"):
        with_gradient(lambda x, case=BY_ID[name]: case(x, **case.timed(steps, 300)), 700)
        with_gradient(lambda x, case=BY_ID[name]: case(x, **case.options(300), segments=steps // 90), 700)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "calls"),
    [
        ("sm_80", "every_path"),
        ("sm_80", "every_formula"),
        ("gfx942", "every_path"),
    ],
)
def test_compiles(target, calls, monkeypatch):
    pytest.importorskip("triton", "3.6")
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")  # These two only save time.
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    engines = {
        "window_kernel",
        "scan_kernel",
        "recurrence_kernel",
        "scatter_kernel",
        "sort_kernel",
        "query_kernel",
        "range_kernel",
        "pull_kernel",
        "sequential_kernel",
        "whole_kernel",
    }
    more = (
        "fold",
        "bisection",
        "answer",
        "tree",
        "pull_query",
        "search",
        "counting",
        "neighbours",
        "row_ranks",
        "groups",
        "tick",
        "order_search",
        "rank_sums",
    )
    engines |= {f"{each}_kernel" for each in (more if calls == "every_path" else ("passes", "lag", "short"))}
    assert engines <= set(run_python("-m", "tests.kernels.test_ahead_of_time", target, calls).split())


def test_the_disk_cache_does_not_depend_on_the_order_of_first_use():
    pytest.importorskip("triton", "3.6")
    code = (
        "from trollfn_kernels.triton.select import wavelet_build as b, wavelet_query as q;"
        "print(sorted(kernel.cache_key for kernel in [b.sort_kernel, q.query_kernel][::{}]))"
    )
    assert run_python("-c", code.format(1)) == run_python("-c", code.format(-1))


if __name__ == "__main__":
    from bench.compiled import compile_instead_of_running
    from trollfn_kernels.triton.runtime import tuning

    tuning.run_for = lambda engine, words: 2  # Compile time goes by the steps of a run.
    compile_instead_of_running(sys.argv[1], lambda kernel, seconds: print(re.sub("_[0-9a-f]{16}$", "", kernel.name)))
    globals()[sys.argv[2]]()
