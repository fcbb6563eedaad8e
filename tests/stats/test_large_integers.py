"""Moments and fits subtract integers beyond 2^53 exactly, before anything is rounded."""

import math

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
import trollfn.numpy

EPOCH = 1_790_000_000_000_000_000
LENGTH = 40


def small(seed=0, length=LENGTH):
    """Neighbouring floats at `EPOCH` lie 256 apart, so rounding would leave little of these."""
    return torch.randint(-300, 300, (2, length), generator=torch.Generator().manual_seed(seed))


def noise(like, seed=1):
    values = torch.randn(like.shape[-1], dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return values.to(like.device)


def without_intercept(fit):
    return fit[0], fit.r2, fit.residual


CALLS = {
    **{name: lambda x, y, name=name: getattr(trollfn, name)(x, 7) for name in ("rolling_zscore", "rolling_kurt")},
    "rolling_corr": lambda x, y: trollfn.rolling_corr(y, x, 7),
    "rolling_linregress": lambda x, y: without_intercept(trollfn.rolling_linregress(y, 7, x=x)),
    "on position": lambda x, y: without_intercept(trollfn.rolling_linregress(x, 7)),
    "rolling_ols": lambda x, y: without_intercept(trollfn.rolling_ols(y, [x, y.square()], 9)),
    "sample weights": lambda x, y: trollfn.rolling_std(x, 7, sample_weights=y.abs().nan_to_num(1)),
    "expanding_kurt": lambda x, y: trollfn.expanding_kurt(x),
    "ewm_zscore": lambda x, y: trollfn.ewm_zscore(x, 0.2),
    "ewm_corr": lambda x, y: trollfn.ewm_corr(y, x, 0.2, min_periods=4),
}
OTHERS = {
    "rolling_stats": lambda x, y: list(trollfn.rolling_stats(x, 7, ["var", "argmax", "sem", "count", "skew"]).values()),
    "several windows": lambda x, y: trollfn.rolling_std(x, [3, 7]),
    "both large": lambda x, y: trollfn.rolling_cov(x, x.flip(0), 7),
    "rolling_mad": lambda x, y: trollfn.rolling_mad(x, 7),
    "rolling_median_abs_deviation": lambda x, y: trollfn.rolling_median_abs_deviation(x, 7),
    "rolling_cov_matrix": lambda x, y: trollfn.rolling_cov_matrix(x, 7).movedim(0, -1),
    "ewm_cov_matrix": lambda x, y: trollfn.ewm_cov_matrix(x, 0.2).movedim(0, -1),
    "expanding_std": lambda x, y: trollfn.expanding_std(x),
    "expanding_cov": lambda x, y: trollfn.expanding_cov(x, y, nan_policy="propagate"),
    "expanding weights": lambda x, y: trollfn.expanding_var(x, sample_weights=y.abs().nan_to_num(1)),
    "expanding_linregress": lambda x, y: without_intercept(trollfn.expanding_linregress(y, x=x, min_periods=4)),
    "expanding on position": lambda x, y: without_intercept(trollfn.expanding_linregress(x, min_periods=4)),
    "expanding_ols": lambda x, y: without_intercept(trollfn.expanding_ols(y, [x], min_periods=4)),
    "ewm_std": lambda x, y: trollfn.ewm_std(x, y.nan_to_num(0).sigmoid(), adjust=False),
    "ewm_ols": lambda x, y: without_intercept(trollfn.ewm_ols(y, [x], 0.2, min_periods=4)),
    **{
        f"wide {family}": lambda x, y, family=family, rest=rest: without_intercept(
            getattr(trollfn, f"{family}_ols")(y, [x, *[(y * k).sin() for k in range(3, 16, 3)]], *rest, min_periods=16)
        )
        for family, rest in (("rolling", [20]), ("expanding", []), ("ewm", [0.05]))
    },
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS.keys())
every_call = pytest.mark.parametrize("call", (CALLS | OTHERS).values(), ids=(CALLS | OTHERS).keys())


def with_a_gap(y):
    return y.masked_fill(torch.arange(y.shape[-1], device=y.device) == 30, math.nan)


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-9, atol=1e-9, equal_nan=True)


@each_call
def test_the_level_changes_nothing(call, backend):
    x, y = backend.put(small(), with_a_gap(noise(small())))
    assert_close(call(x + EPOCH, y), pytree.tree_map(lambda each: each.to(x.device), call(x.double(), y)))


@every_call
@pytest.mark.parametrize("level", [EPOCH, -(2**63) + 300, 2**63 - 301])
def test_every_function(call, level):
    x, y = small(), with_a_gap(noise(small()))
    assert_close(call(x + level, y), call(x.double(), y))


@every_call
@pytest.mark.parametrize("sizes", [[1] * LENGTH, [7, 300, 1, 4]], ids=["ticks", "pieces"])
def test_streams(call, sizes):
    x, state, results = small(length=sum(sizes)), None, []
    y = with_a_gap(noise(x))
    for pieces in zip((x + EPOCH).split(sizes, -1), y.split(sizes), strict=True):
        result, state = trollfn.stream(call, *pieces, state=state)
        results.append(result)
    assert_close(pytree.tree_map(lambda *each: torch.cat(each, -1), *results), call(x.double(), y))


@every_call
def test_gradients_by_a_float_series(call):
    def gradient(x):
        y = noise(x).requires_grad_()
        results = [each.nan_to_num(0) for each in pytree.tree_leaves(call(x, y))]
        return torch.autograd.grad(sum((each * noise(x, 2)).sum() for each in results) + y.sum(), y)

    torch.testing.assert_close(gradient(small() + EPOCH), gradient(small().double()), rtol=1e-7, atol=1e-7)


@every_call
def test_vmap(call):
    x, y = small(), noise(small())
    want = pytree.tree_map(lambda each: torch.stack([each, each]), call(x.double(), y))
    assert_close(torch.vmap(call, (0, None))(torch.stack([x, x + EPOCH]), y), want)


@each_call
def test_compiled_gradients_of_small_integers(call):
    def loss(y, x):
        return sum(each.nan_to_num(0).sum() for each in pytree.tree_leaves(call(x, y))) + y.sum()

    torch.compiler.reset()
    y = noise(small()).requires_grad_()
    got = torch.autograd.grad(torch.compile(loss, backend="aot_eager", fullgraph=True)(y, small()), y)
    torch.testing.assert_close(got, torch.autograd.grad(loss(y, small().double()), y), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64], ids=str)
def test_one_series_at_levels_far_apart(dtype, native):
    levels = torch.tensor([300, EPOCH, -(2**63) + 300, -(2**62)]).repeat_interleave(10)
    x, large, is_at_one_level = native.put(small()[0], (small()[0] + levels).to(dtype), torch.arange(LENGTH) % 10 >= 3)
    near, far = (trollfn.rolling_std(each.double(), 4) for each in (x, large))
    assert_close(trollfn.rolling_std(large, 4), near.where(is_at_one_level, far))


WINDOWS = {
    "groups": lambda position: {"groups": position % 3},
    "times": lambda position: {"times": position * 2},
    "at": lambda position: {"times": position * 2, "at": position[5::3] * 2 + 1},
    "step": lambda position: {"step": 8},
    "dim": lambda position: {"dim": 0, "min_periods": 2},
}


@pytest.mark.parametrize("options", WINDOWS.values(), ids=WINDOWS.keys())
def test_every_kind_of_window(options):
    def slope(x):
        y = (noise(x) * torch.tensor([[1], [2]])).requires_grad_()
        result = trollfn.rolling_linregress(y, 9, x=x, **options(torch.arange(LENGTH))).slope
        return result, *torch.autograd.grad(result.nan_to_num(0).sum(), y)

    assert_close(slope(small() + EPOCH), slope(small().double()))


def test_a_flat_series_has_no_spread():
    x = torch.full((LENGTH,), EPOCH + 77)
    for result in (
        trollfn.rolling_std(x, 7)[6:],
        trollfn.rolling_std(x, 7, sample_weights=noise(x).abs())[6:],
        trollfn.ewm_std(x, 0.3)[1:],
    ):
        assert result.eq(0).all()


def test_an_intercept_lies_at_zero():
    elapsed = np.array([0, 250, 700, 1000, 1900, 2300])
    line = trollfn.numpy.rolling_linregress(3 + elapsed / 2, 3, x=EPOCH + elapsed)
    np.testing.assert_allclose(line.slope[2:], 0.5, rtol=1e-14)
    np.testing.assert_allclose(line.intercept[2:], 3 - EPOCH / 2, rtol=1e-14)
    fit = trollfn.numpy.rolling_ols(3 + elapsed / 2, [EPOCH + elapsed], 3)
    np.testing.assert_allclose(fit.coefficients[0, 2:], 0.5, rtol=1e-14)


@pytest.mark.parametrize("function", [trollfn.expanding_std, lambda x: trollfn.ewm_std(x, 0.2)])
def test_pieces_of_floats_and_of_integers_follow_each_other(function):
    x, state, results = small() * 256 + 2**60, None, []
    for index, piece in enumerate(x.split(8, -1)):
        result, state = trollfn.stream(function, piece if index % 2 else piece.double(), state=state)
        results.append(result)
    assert_close(torch.cat(results, -1), function(x))
