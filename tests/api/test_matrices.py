"""The covariance and correlation matrices, against the statistics of pairs."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch

import trollfn
from bench.measure import peak_bytes
from tests.support.cases import BY_ID, arrivals, assert_matches, each_case, gappy, gradients, packed
from tests.support.guards import Guards

pytestmark = pytest.mark.usefixtures("poisoned")
PAIRS = [f"{family}_{name}" for family in ("rolling", "expanding", "ewm") for name in ("cov", "corr")]


def matrix(case, x, **options):
    options = {name: each.to(x.device) if torch.is_tensor(each) else each for name, each in options.items()}
    return getattr(trollfn, f"{case.function_name}_matrix")(x, **options)


def pair_by_pair(case, x, step=1, by_oracle=False, **options):
    options = {name: each[..., None, :] if torch.is_tensor(each) else each for name, each in options.items()}
    sides = torch.broadcast_tensors(x[..., None, :], x[..., None, :, :])
    return (case.expected if by_oracle else case)(*sides, **options)[..., ::step].movedim(-1, -3)


@each_case(*PAIRS)
@pytest.mark.parametrize("step", [1, 5])
def test_against_the_oracle(case, step, backend):
    x, options = gappy(3, 16), case.options(7, step=step, fill_value=-7.0, min_periods=3)
    x[1, 9] = math.inf
    result, want = matrix(case, backend.put(x), **options), pair_by_pair(case, x, by_oracle=True, **options)
    assert_matches(result, want)
    assert_matches(result, result.mT, 0)
    cotangent = torch.randn_like(want).masked_fill(want.isnan(), math.nan)
    got = gradients(lambda x: matrix(case, x, **options), [backend.put(x)], cotangent)
    assert_matches(*got, *gradients(lambda x: pair_by_pair(case, x, by_oracle=True, **options), [x], cotangent), 1e-9)


@pytest.mark.parametrize("step", [2, 4, 21, 100, 1031, 2060, 10**30])
def test_any_step_and_window(step, fast_backend):
    x, case = fast_backend.put(gappy(2, 3, 2500)), BY_ID["rolling_cov"]
    for window, closed, center in itertools.product((1, 3, 21, 252, 1500, 9000), ("right", "neither"), (False, True)):
        options = case.options(window, min_periods=1, step=step, closed=closed, center=center, ddof=0)
        assert_matches(matrix(case, x, **options), pair_by_pair(case, x, **options | {"step": min(step, 2500)}))
    options = {"step": min(step, 2500), "nan_policy": "propagate"}
    x = x.nan_to_num(1).index_fill(-1, x.new_tensor([2000], dtype=torch.long), math.nan)
    assert_matches(matrix(BY_ID["expanding_corr"], x, **options), pair_by_pair(BY_ID["expanding_corr"], x, **options))


def test_folds_over_many_tiles(kernels):
    x, case = kernels.put(gappy(2, 200)), BY_ID["rolling_corr"]
    for series in (x[:1], x):
        options = case.options(170, step=70, min_periods=2)
        assert_matches(matrix(case, series, **options), pair_by_pair(case, series.cpu(), by_oracle=True, **options))


@each_case("rolling_cov", "expanding_corr", "ewm_cov")
def test_in_many_blocks(case, fast_backend, monkeypatch):
    monkeypatch.setattr("trollfn._ops.pairs._CPU_SCRATCH", 30_000)
    monkeypatch.setattr("trollfn._ops.pairs._SCRATCH", 30_000)
    x, options = fast_backend.put(gappy(150, 30)), case.options(12, step=5)
    want = pair_by_pair(case, x, **options)
    assert_matches(matrix(case, x, **options), want)
    cotangent = torch.randn_like(want)
    got = gradients(lambda x: matrix(case, x, **options), [x], cotangent)
    assert_matches(*got, *gradients(lambda x: pair_by_pair(case, x, **options), [x], cotangent), 1e-9)


@each_case("rolling_corr", "expanding_cov", "ewm_corr")
def test_times_and_segments(case, fast_backend):
    x, times, ids = fast_backend.put(gappy(2, 3, 40), arrivals(2, 1, 40), packed(40, mean=15))
    calls = [case.options(9, segments=ids), *([case.timed(times, 9)] if case.takes_times else [])]
    for options in calls + [case.timed(times, 9, adjust=False)] * (case.family == "ewm"):
        assert_matches(matrix(case, x, step=4, **options), pair_by_pair(case, x, step=4, **options))


def test_a_learned_decay(fast_backend):
    case, inputs = BY_ID["ewm_cov"], fast_backend.put(gappy(2, 3, 20), torch.rand(2, 1, 20).double() * 0.5 + 0.1)
    cotangent = torch.randn(2, 7, 3, 3)
    results = [
        gradients(lambda x, alpha, f=f: f(case, x, alpha=alpha, step=3), inputs, cotangent)
        for f in (matrix, pair_by_pair)
    ]
    torch.testing.assert_close(*results)


@each_case("rolling_cov", "rolling_corr", "ewm_cov")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_what_a_partner_does_not_see_costs_no_digits(case, dtype, fast_backend, request):
    """A spike, and a level that holds for most of each window. Neither autocast nor TF32 may matter."""
    x = torch.randn(3, 64, dtype=torch.float64)
    x[0, 40], x[1, 40] = 1e12, math.nan
    x[0, 50:] += 1e6
    x[2, :50] = math.nan
    x, options = x.to(dtype), case.options(60, step=21, min_periods=3)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("medium")
    with torch.autocast(fast_backend.device, torch.bfloat16):
        got = matrix(case, fast_backend.put(x), **options)
    want = pair_by_pair(case, x, by_oracle=True, **options)
    scale = (
        1 if case.name == "corr" else want / pair_by_pair(BY_ID[f"{case.family}_corr"], x, by_oracle=True, **options)
    )
    assert got.dtype == dtype
    assert_matches(got.cpu() / scale, want / scale, 1e-5 if dtype == torch.float32 else 1e-11)


def test_equals_pandas_and_numpy():
    x = gappy(4, 60)
    want = pd.DataFrame(x.numpy().T).rolling(20, min_periods=5).corr().to_numpy().reshape(60, 4, 4)
    assert_matches(trollfn.rolling_corr_matrix(x, 20, min_periods=5, step=7), torch.tensor(want[::7]), 1e-9)
    assert_matches(trollfn.expanding_cov_matrix(x.nan_to_num(0))[-1], torch.tensor(np.cov(x.nan_to_num(0))))


@each_case("rolling_cov", "ewm_corr")
def test_layouts_dtypes_and_nothing(case, native):
    x, options = native.put(torch.randint(0, 50, (2, 3, 20))), case.options(6, step=4)
    want = matrix(case, x.double(), **options)
    assert_matches(matrix(case, x.double().permute(2, 0, 1), dim=0, across=2, **options), want)
    for dtype, result_dtype in (
        (torch.int64, torch.float64),
        (torch.int16, torch.float32),
        (torch.float16, torch.float16),
    ):
        got = matrix(case, x.to(dtype), **options)
        assert got.dtype == result_dtype
        assert_matches(got, want, 2 * torch.finfo(result_dtype).eps)
    assert matrix(case, x[..., :0], **options).shape == (2, 0, 3, 3)
    assert matrix(case, x[:, :0], **options).shape == (2, 5, 0, 0)


@each_case("rolling_corr", "ewm_cov")
def test_memory_goes_with_the_outputs(case, compiled_cpu, monkeypatch):
    monkeypatch.setattr("trollfn._ops.pairs._CPU_SCRATCH", 2**20)
    x = gappy(128, 1000).float()
    assert peak_bytes(lambda: matrix(case, x, **case.options(252, step=21))) < 4 * 48 * 128 * 128 * 4


@pytest.mark.parametrize("at_end", [False, True])
def test_folds_stay_inside_their_memory(at_end, compiled_cpu):
    x, case, guards = gappy(19, 333), BY_ID["rolling_cov"], Guards(at_end)
    with guards.on_every_allocation():
        got = matrix(case, guards.copy(x.mT.contiguous()).mT, **case.options(50, step=9))
    assert_matches(got, pair_by_pair(case, x, **case.options(50, step=9)))


@each_case(*PAIRS)
def test_streams(case, native):
    x, times, ids = native.put(gappy(30, 2, 3), arrivals(30)[:, None, None], packed(30, mean=15)[:, None, None])
    layout = {"dim": 0, "across": -1}

    def features(x, times, ids):
        timed = [matrix(case, x, **case.timed(times, 7), **layout)] if case.takes_times else []
        return [matrix(case, x, **case.options(7, **more), **layout) for more in ({}, {"segments": ids})] + timed

    trollfn.testing.assert_streams(features, x, times, ids, in_dims=0, out_dims=-3, capacity=30)


def test_many_ticks_of_one_layout():
    x, state, results = gappy(3, 9), None, []
    for piece in x.split(1, -1):
        result, state = trollfn.stream(trollfn.rolling_cov_matrix, piece.contiguous(), state=state, window=3)
        results.append(result)
    assert_matches(torch.cat(results), trollfn.rolling_cov_matrix(x, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"across": -1}, "across must be another dimension than dim"),
        ({"segments": torch.zeros(3, 8, dtype=torch.long)}, "segments must be of size 1 along across"),
        ({"x": torch.ones(8)}, "x must be of at least two dimensions"),
    ],
)
def test_arguments_that_do_not_fit_together(options, message):
    with pytest.raises(ValueError, match=message):
        trollfn.rolling_cov_matrix(**{"x": torch.ones(3, 8), "window": 3, **options})
