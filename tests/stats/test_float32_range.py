"""Float32 results and gradients for data in very small or very large units."""

import itertools
import math

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.stats.test_accuracy import bits, in_float64
from tests.support.cases import each_case, gradients
from trollfn._backends import fallback

SCALES = (1e-35, 1e-25, 1e-17, 1e-9, 1, 1e9, 1e13, 1e25, 1e35)
OF_SCALE = ("mean", "var", "std", "sem", "zscore", "skew", "kurt", "cov", "corr", *trollfn.Regression._fields)
OF_SCALE += ("mad", "decay_linear", "weighted_mean", "trimmed_mean", "median_abs_deviation")
ON_A_GPU = ("std", "zscore", "kurt", "corr", "slope", "decay_linear")  # The others share their kernels' states.


def noise(scales, length=80, level=0):
    return (
        (torch.randn(len(scales), length, dtype=torch.float64) + level)
        * torch.tensor(scales, dtype=torch.float64)[:, None]
    ).float()


def assert_close_where_in_range(got, want, tolerance=1e-4):
    """Against the largest of each series."""
    for ours, theirs in zip(pytree.tree_leaves(got), pytree.tree_leaves(want), strict=True):
        size = theirs.abs().nan_to_num(0).amax(-1, keepdim=True)
        is_in_range = ((size > 1e-36) & (size < 1e38)).expand_as(theirs)
        assert is_in_range.any()
        ours, theirs = ((each.double().cpu() / size)[is_in_range] for each in (ours, theirs))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)


def check(monkeypatch, backend, function, *inputs):
    """The result, and its gradient."""
    want = in_float64(monkeypatch, function, *inputs)
    assert_close_where_in_range(function(*(backend.put(each) for each in inputs)), want)
    cotangent = torch.randn(want.shape).masked_fill(want.isnan(), 0)
    got = gradients(function, [backend.put(each) for each in inputs], cotangent)
    assert_close_where_in_range(
        got, in_float64(monkeypatch, lambda *each: gradients(function, each, cotangent), *inputs)
    )


@each_case(where=lambda case: case.name in OF_SCALE)
def test_every_scale_in_one_call(case, backend, monkeypatch):
    if backend.name == "triton" and case.name not in ON_A_GPU:
        pytest.skip("it shares its state with another statistic")
    pairs = itertools.product(SCALES[:: 2 if backend.interpreted else 1], repeat=case.statistic.series)
    inputs = [noise(each, 24 if backend.interpreted else 80) for each in zip(*pairs, strict=True)]
    check(monkeypatch, backend, lambda *each: case(*each, **case.options(12, min_periods=8)), *inputs)


@each_case(where=lambda case: case.name in OF_SCALE)
@pytest.mark.parametrize("level", [0, 1000])
def test_each_scale_alone(case, level, compiled_cpu, monkeypatch):
    """No other series raises the flag for it."""
    for scales in itertools.product(
        (1e-35, 1e-17, 1e-12, 3e-10, 1e-5, 1, 1e10, 1e13, 1e35), repeat=case.statistic.series
    ):
        inputs = [noise([each], 40, level) for each in scales]

        def function(*each):
            return case(*each, **case.options(12, min_periods=8))

        want, cotangent = function(*(each.double() for each in inputs)), torch.randn(1, 40)
        results = [function(*inputs), *gradients(function, inputs, cotangent)]
        wanted = [want, *gradients(function, [each.double() for each in inputs], cotangent)]
        for got, want in zip(results, wanted, strict=True):
            if 1e-36 < want.abs().nan_to_num(0).max() < 1e38 and not (level and case.name == "intercept"):
                assert_close_where_in_range(got, want)


WINDOWS = {
    "long": lambda x: trollfn.rolling_std(x, 1100, min_periods=8),
    "segments": lambda x: trollfn.rolling_std(x, 9, segments=torch.arange(x.shape[-1], device=x.device) // 50),
    "times": lambda x: trollfn.rolling_std(x, 30, times=torch.arange(x.shape[-1], device=x.device) * 3),
    "step": lambda x: trollfn.rolling_std(x, 100, step=64),
    "a tensor of windows": lambda x: trollfn.rolling_std(x, torch.full(x.shape[-1:], 9, device=x.device)),
    "several windows": lambda x: trollfn.rolling_std(x, [9, 12]),
    "several statistics": lambda x: trollfn.rolling_stats(x, 9, ["max", "std", "mean", "sem"])["sem"],
    "sample weights": lambda x: trollfn.rolling_std(x, 9, sample_weights=torch.arange(x.shape[-1]).to(x) % 3 + 1),
    "tiny weights": lambda x: trollfn.rolling_mean(
        x, 9, sample_weights=(torch.arange(x.shape[-1]).to(x) % 3 + 1) * 1e-20
    ),
    "a long decay": lambda x: trollfn.ewm_std(x, 0.01, min_periods=8),
}


@pytest.mark.parametrize("function", WINDOWS.values(), ids=WINDOWS.keys())
def test_every_kind_of_window(function, fast_backend, monkeypatch):
    check(monkeypatch, fast_backend, function, noise([1e-30, 1, 1e30], 12_000))


FITS = {
    "rolling": lambda y, *x: trollfn.rolling_ols(y, x, 20),
    "ewm": lambda y, *x: trollfn.ewm_ols(y, x, 0.1, min_periods=20),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS.keys())
@pytest.mark.parametrize("regressors", [2, 6])
@pytest.mark.parametrize("scales", [(1e-30, 1e-30), (1e30, 1e30), (1e-9, 1e9), (1e9, 1e-9)], ids=str)
def test_fits(fit, regressors, scales, fast_backend, monkeypatch):
    y, x = noise(scales[:1]), [noise(scales[1:]) for _ in range(regressors)]
    check(monkeypatch, fast_backend, lambda *each: fit(*each).coefficients[0], y, *x)


@pytest.mark.parametrize("step", [1, 8])
def test_matrices(step, fast_backend, monkeypatch):
    def matrix(x):
        return trollfn.rolling_corr_matrix(x, 20, step=step).movedim(0, -1)

    x = noise([1e-30, 1, 1e30])
    assert_close_where_in_range(matrix(fast_backend.put(x)), in_float64(monkeypatch, matrix, x))


@pytest.mark.parametrize("name", ["rolling_std", "expanding_std", "ewm_std"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_repeated_call_checks_the_range_again(name, dtype, native):
    def std(x):
        return getattr(trollfn, name)(x, **{"rolling_std": {"window": 9}, "ewm_std": {"alpha": 0.1}}.get(name, {}))

    for scale in (1, 1, 1e-30, 1, 1e30):
        x = native.put(noise([scale] * 2).to(dtype))
        assert_close_where_in_range(std(x), std(x.double()).cpu(), 1e-4 if dtype == torch.float32 else 1e-2)


def test_ticks(native):
    x = native.put(noise([1e-30, 1, 1e30], 14))
    state = trollfn.stream(trollfn.rolling_std, x[:, :9], window=9)[1]
    for position in range(9, 14):
        tick, state = trollfn.stream(trollfn.rolling_std, x[:, position, None], state=state, window=9)
        torch.testing.assert_close(
            tick[:, 0].double(), x[:, position - 8 : position + 1].double().std(-1), atol=0, rtol=1e-5
        )


@pytest.mark.parametrize("window", [[0, 1e-30, -1e-30], [1e-30, -1e-30, 0], [1e-17, math.nan, 1.0000001e-17]], ids=str)
def test_one_small_window_among_ordinary_ones(window, backend):
    x = torch.tensor([1, 2, 3, *window, 1, 2, 3])
    got, small = trollfn.rolling_std(backend.put(x), 3, min_periods=2)[5], x[3:6].double()
    torch.testing.assert_close(got.double().cpu(), small[small == small].std(), rtol=1e-5, atol=0)


@each_case("rolling_std", "rolling_corr", "expanding_std", "ewm_std", "ewm_corr")
def test_another_series_out_of_range_changes_no_bit(case, backend):
    x, y = backend.put(noise([1, 1e-9, 1e-10, 1e13, 1]), noise([1] * 5))
    changed = torch.cat([x[:-1], x[-1:] * 1e-30])

    def result_and_gradient(x):
        def call(x):
            return case(x, y, **case.options(12))

        return torch.stack([call(x), *gradients(call, [x], y)])[:, :-1]

    assert torch.equal(bits(result_and_gradient(x)), bits(result_and_gradient(changed)))


@each_case("ewm_var", "ewm_std", "ewm_corr")
@pytest.mark.parametrize("filler", [math.nan, 3.0], ids=["gap", "flat"])
def test_a_decay_beyond_the_range(case, filler, backend, monkeypatch):
    x, y = torch.randn(2, 200)
    x[10:190] = filler
    want = in_float64(monkeypatch, lambda *each: case(*each, alpha=0.5), x, y)
    got, is_in_range = case(*backend.put(x, y), alpha=0.5).double().cpu(), want.abs() > 1e-36
    torch.testing.assert_close(got[is_in_range], want[is_in_range], rtol=1e-4, atol=1e-4 * (case.name == "corr"))


def test_forward_mode():
    x, tangent = noise([1e-30, 1e30]), torch.randn(2, 80)

    def std(x):
        return trollfn.rolling_std(x, 9)

    assert_close_where_in_range(
        torch.func.jvp(std, (x,), (tangent,)), torch.func.jvp(std, (x.double(),), (tangent.double(),))
    )


@each_case("rolling_std", "ewm_std")
def test_a_small_call_on_a_gpu(case, kernels, monkeypatch):
    monkeypatch.setattr(fallback, "SMALL_ON_A_GPU", 1000)
    check(monkeypatch, kernels, lambda x: case(x, **case.options(12, min_periods=8)), noise([1e-30, 1, 1e30]))


def test_a_cuda_graph(gpu):
    x = gpu.put(noise([1, 1]))
    trollfn.rolling_std(x, 9)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = trollfn.rolling_std(x, 9)
    for scale in (1e-30, 1, 1e30):
        x.copy_(noise([1, scale]))
        graph.replay()
        assert_close_where_in_range(result, trollfn.rolling_std(x.double(), 9).cpu())
