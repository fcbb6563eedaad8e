"""Forward mode on the kernels: tangents, and tangents of gradients. `test_transforms` has every function."""

import itertools
import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functionalize, grad, jacfwd, jacrev, jvp, vjp

import trollfn
from tests.api.test_custom import COMPOSED
from tests.ops.test_compile import Recorder
from tests.support.cases import assert_matches, awkward, each_case, gappy
from tests.support.steps import damped, loop

LENGTH = 150


def tangent(function, x, direction):
    return jvp(function, (x,), (direction,))[1]


def gradient_tangent(function, x, direction, cotangent, change):
    """The Hessian-vector product, plus the gradient for `change`."""
    return jvp(lambda x, cotangent: vjp(function, x)[1](cotangent)[0], (x, cotangent), (direction, change))[1]


def _times():
    return torch.arange(LENGTH) ** 2 // 90


def _ids():
    return torch.arange(LENGTH) // 40


def _mixed(x):
    return trollfn.rolling_stats(x, 20, ("count", "max", "mean"), min_periods=3)


# Between them they take every form of derivative through every kind of kernel.
CALLS = {
    "polynomial": lambda x: trollfn.rolling_std(x, 20, min_periods=3),
    "several forms": lambda x: sum(_mixed(x).values()),
    "own position": lambda x: trollfn.expanding_zscore(x, segments=_ids().to(x.device)),
    "times": lambda x: trollfn.rolling_var(x, 9, times=_times().to(x.device), min_periods=2),
    "queries": lambda x: trollfn.rolling_var(x, (2 + _times() % 7).to(x.device)),
    "zeros in a product": lambda x: trollfn.rolling_prod(x, 3),
    "own statistic": lambda x: trollfn.rolling_statistic(COMPOSED, x, 37, min_periods=1),
    "recurrence": lambda x: trollfn.ewm_mean(x, x.nan_to_num(0).sigmoid() / 2, segments=_ids().to(x.device)),
    "quantiles": lambda x: trollfn.rolling_quantile(x + _times().to(x) / 7e3, 6, [0.3, 0.5], min_periods=2).prod(0),
    "scan": lambda x: damped(x, x[:, :1].nan_to_num(0).sigmoid(), nan_policy="omit"),
}
INTERPRETED = ["polynomial", "recurrence"]


def check_against_the_composite(name, backend):
    call, x = CALLS[name], awkward(LENGTH)
    if name == "quantiles":
        x = x + 1e-6 * torch.rand_like(x)  # Backends may credit different values of a tie.
    x = backend.put(x)
    direction, change = torch.randn_like(x).where(x.isfinite(), 0), torch.randn_like(x)
    cotangent = torch.randn_like(x)
    assert_matches(tangent(call, x, direction), tangent(functionalize(call), x, direction), 1e-9)
    got, want = (gradient_tangent(each, x, direction, cotangent, change) for each in (call, functionalize(call)))
    assert_matches(got, want, 1e-7)


@pytest.mark.parametrize("name", CALLS)
def test_both_tangents_equal_those_of_the_composite(name, native):
    check_against_the_composite(name, native)


@pytest.mark.parametrize("name", INTERPRETED)
def test_both_tangents_on_every_backend(name, backend):
    check_against_the_composite(name, backend)


@pytest.mark.parametrize("name", ["polynomial", "own statistic", "quantiles"])
def test_second_order_runs_only_fused_ops(name):
    x, loss = gappy(3, LENGTH), lambda x: CALLS[name](x).nansum()
    for second in (lambda: tangent(grad(loss), x, x), lambda: grad(lambda x: grad(loss)(x).square().sum())(x)):
        with Recorder() as recorder:
            second()
        assert any(op.name().endswith("_backward_jvp") for op, _ in recorder.calls)
        assert len(recorder.calls) < 200


def test_the_work_of_a_scan_outside_its_kernels_does_not_grow_with_the_length():
    def operations(length):
        x = gappy(2, length, missing=0)
        with Recorder() as recorder:
            gradient = grad(lambda x: damped(x, 0.2).square().sum())
            tangent(gradient, x, x), vjp(gradient, x)[1](x)
        return len(recorder.calls)

    assert operations(10) == operations(100)


def test_a_scan_against_its_loop(fast_backend):
    def step(carry, x):
        level, count = carry
        return ((0.7 * level + x).sin(), count + (x > 0)), (x > level, level * x * count)

    def loss(scan, x):
        (level, _), (_, outputs) = scan(step, (x[0] ** 2, torch.zeros_like(x[0]).long()), x, reverse=True)
        return (outputs.cos().sum() + level) * level

    x = gappy(6, missing=0)
    want = torch.autograd.functional.hessian(lambda x: loss(loop, x), x)
    for outer, inner in itertools.product((jacfwd, jacrev), repeat=2):
        assert_matches(outer(inner(lambda x: loss(trollfn.scan, x)))(fast_backend.put(x)), want, 1e-9)


def test_a_tangent_has_a_gradient_inside_a_dual_level(native):
    x, direction = native.put(gappy(2, 30).requires_grad_(), gappy(2, 30, missing=0).requires_grad_())
    found = []
    for call in (CALLS["polynomial"], functionalize(CALLS["polynomial"])):
        found.append(grad(lambda *both, call=call: tangent(call, *both).square().sum(), (0, 1))(x, direction))
    with forward_ad.dual_level():
        change = forward_ad.unpack_dual(CALLS["polynomial"](forward_ad.make_dual(x, direction))).tangent
        found.append(torch.autograd.grad(change.square().sum(), (x, direction)))
    for each in found[::2]:
        assert_matches(torch.stack(each), torch.stack(found[1]), 1e-9)


def test_third_derivatives():
    def loss(x):
        return trollfn.ewm_var(x, 0.3, min_periods=2, fill_value=0.0).sin().sum()

    x = gappy(4, missing=0)
    assert_matches(jacrev(jacrev(jacrev(loss)))(x), jacfwd(jacfwd(jacfwd(loss)))(x), 1e-9)


@each_case("rolling_mean", "rolling_std", "rolling_kurt", "rolling_max_drawdown", "rolling_median")
def test_a_value_or_a_tangent_changes_only_its_own_windows(case, native):
    def call(x):
        return case(x, window=20, min_periods=1)

    x, direction = native.put(gappy(40, 120, dtype=torch.float32, missing=0.3), torch.randn(40, 120))
    steps = torch.arange(120, device=x.device)
    places = 30 + steps[:40, None]
    is_outside, want = (steps < places) | (steps >= places + 20), tangent(call, x, direction)
    for bad in (math.nan, math.inf, 1e30):
        for pair in ((x.where(steps != places, bad), direction), (x, direction.where(steps != places, bad))):
            assert_matches(tangent(call, *pair)[is_outside], want[is_outside], 0)


def test_a_missing_value_ignores_its_tangent(native):
    x = native.put(gappy(3, LENGTH))
    for name in ("polynomial", "several forms", "own statistic", "quantiles"):
        assert_matches(tangent(CALLS[name], x, x), tangent(CALLS[name], x, x.nan_to_num(5.0)), 0)


@each_case("rolling_std", "ewm_std")
@pytest.mark.parametrize(
    ("level", "scale", "step"), [(1e6, 1, 1), (0, 1e-30, 1e-30), (0, 1e30, 1e30), (0, 1e10, 1e30), (0, 1e-8, 1e-35)]
)
def test_float32_keeps_its_digits_at_any_level_and_scale(case, level, scale, step, native):
    def call(x):
        return case(x, **case.options(50))

    x, direction, cotangent = native.put(
        level + scale * torch.randn(4, 600), level + step * torch.randn(4, 600), torch.randn(4, 600)
    )
    derivatives = [lambda *both: tangent(call, *both)]
    if scale == step:
        derivatives.append(lambda x, d: gradient_tangent(call, x, d, cotangent.to(x), torch.zeros_like(x)))
    for derivative in derivatives:
        got, want = derivative(x, direction), derivative(x.double(), direction.double())
        assert (got - want).abs().max() <= 1e-4 * want.abs().max()


def test_the_relative_drawdown_of_any_series(native):
    def call(x):
        return trollfn.rolling_max_drawdown(x, 5, relative=True)

    for x in native.put(gappy(30).abs(), gappy(30)):
        direction = torch.randn_like(x)
        assert_matches(tangent(call, x, direction), tangent(functionalize(call), x, direction))
