"""The kernels of mad, nunique, the weighted windows and the lags, beyond what every statistic is tested for."""

import math

import pytest
import torch

import trollfn
from tests.stats.test_accuracy import hard_panel
from tests.support.cases import arrivals, assert_matches, each_case, gappy, gradients, packed, weights_for
from tests.support.guards import Guards
from trollfn._backends import specs
from trollfn._eager.direct import in_pieces
from trollfn._eager.windows import Sliding
from trollfn._ir.direct import Operands
from trollfn._ir.options import Windows
from trollfn._ops import direct
from trollfn._stats.direct import nunique

pytestmark = pytest.mark.usefixtures("poisoned")
NAMES = ("rolling_mad", "rolling_nunique", "rolling_weighted_mean", "rolling_weighted_sum")


def by_tensor_operations(monkeypatch, function, *inputs):
    with monkeypatch.context() as patch:
        patch.setenv("TROLLFN_BACKEND", "tensor")
        return function(*(each.double().cpu() for each in inputs))


def results_and_gradients(case, cotangent, **options):
    def call(x, weights):
        return case(x, **options | ({"weights": weights} if "window" not in options and case.family != "lag" else {}))

    if case.name.startswith("weighted"):
        del options["window"]
    return lambda *inputs: [call(*inputs), *gradients(call, inputs, cotangent)]


@each_case(*NAMES[:3], "pct_change")
@pytest.mark.parametrize("kind", ["short", "long", "time first", "segments"])
def test_long_series_in_parts_and_chunks(case, kind, native, monkeypatch):
    monkeypatch.setattr(specs, "_CPU_CHUNK", 10_000)
    size, x, cotangent = 70 if kind == "long" else 11, (gappy(5, 4500) * 16).round(), torch.randn(5, 4500)
    options = case.options(size, **({"segments": packed(5, 4500, mean=40)} if kind == "segments" else {}))
    options |= {"center": True} if kind == "long" and case.family != "lag" else {}
    inputs = x.T.contiguous().T if kind == "time first" else x, weights_for(size)
    call = results_and_gradients(case, cotangent, **options)
    for got, want in zip(call(*native.put(*inputs)), by_tensor_operations(monkeypatch, call, *inputs), strict=True):
        assert_matches(got, want, 1e-9)


@each_case("rolling_weighted_mean")
@pytest.mark.parametrize("labels", [{}, {"segments": torch.arange(600) // 250}], ids=["sliding", "segments"])
def test_a_window_of_several_blocks_across_tiles(case, labels, kernels, monkeypatch):
    call = results_and_gradients(case, torch.randn(600), **case.options(67, closed="left", **labels))
    inputs = gappy(600), weights_for(67)
    for got, want in zip(call(*kernels.put(*inputs)), by_tensor_operations(monkeypatch, call, *inputs), strict=True):
        assert_matches(got, want, 1e-9)


@pytest.mark.parametrize("size", [20, 1000])
def test_float32_is_accurate(size, native, monkeypatch):
    x, weights = hard_panel(1300), weights_for(size).float()

    def mean(x, weights):
        return trollfn.rolling_weighted_mean(x, weights, min_periods=2)

    want, magnitude = by_tensor_operations(monkeypatch, mean, torch.stack([x, x.abs()]), weights)
    assert not ((mean(*native.put(x, weights)).cpu() - want).abs() > 1e-5 * magnitude).any()
    want = by_tensor_operations(monkeypatch, lambda x: trollfn.rolling_mad(x, size, min_periods=2), x)
    got = trollfn.rolling_mad(native.put(x), size, min_periods=2).double().cpu()
    torch.testing.assert_close(got, want, rtol=1e-5, atol=0, equal_nan=True)


def test_terms_below_a_spike_are_not_lost(native):
    x = torch.full((1000,), 63.0, device=native.device)
    x[0] = 2.0**30
    assert trollfn.rolling_weighted_sum(x, torch.ones_like(x))[-1].item() == pytest.approx(2**30 + 999 * 63, rel=1e-5)


def test_the_level_costs_the_gradient_by_the_weights_no_digits(native):
    x, weights, cotangent = native.put(1e6 + torch.randn(300), weights_for(20).float(), torch.randn(300))
    got, want = (gradients(trollfn.rolling_weighted_mean, [each, weights], cotangent)[1] for each in (x, x - 1e6))
    assert_matches(got, want, 1e-5)


def test_a_value_on_the_mean_pulls_neither_way(backend):
    x = backend.put(torch.tensor([1e6 - 3, 1e6, 1e6 + 3]))
    assert_matches(
        gradients(lambda x: trollfn.rolling_mad(x, 3), [x], torch.ones(3))[0] * 3, torch.tensor([-1, 0, 1]), 1e-6
    )


def test_each_series_may_have_its_own_weights(backend):
    x, weights = backend.put(gappy(3, 12), torch.rand(3, 4, dtype=torch.float64))

    def loss(x, weights):
        return trollfn.rolling_weighted_mean(x, weights, min_periods=1).nansum()

    both = torch.func.grad(loss, (0, 1))
    for got, want in zip(torch.vmap(both)(x, weights), zip(*map(both, x, weights), strict=True), strict=True):
        assert_matches(got, torch.stack(want))


@pytest.mark.parametrize("labels", [{}, {"times": arrivals(200)}], ids=["steps", "times"])
def test_sorting_and_comparing_count_alike(labels, native, monkeypatch):
    x, labels = native.put((gappy(2, 200) * 4).round()), {name: native.put(each) for name, each in labels.items()}
    compared = trollfn.rolling_nunique(x, 30, min_periods=25, **labels)
    monkeypatch.setattr(direct, "MOST_COMPARED", 0)
    assert_matches(trollfn.rolling_nunique(x, 30, min_periods=25, **labels), compared, 0)


def test_a_pass_finds_the_last_equal_value():
    x = torch.tensor([5.0, 7.0, 5.0, math.nan, 5.0, 7.0])
    ((_, (marks,)),) = in_pieces(nunique(False).marks, Operands([x], [x]), Sliding(3, -1), Windows(3, -1), x.dtype)
    assert marks.tolist() == [1, 1, 2, 0, 4, 1]


@each_case(*NAMES)
@pytest.mark.parametrize("at_end", [False, True])
def test_a_window_far_longer_than_the_series_stays_inside_memory(case, at_end, compiled_cpu):
    x, guards, options = gappy(2, 13), Guards(at_end), case.options(300, min_periods=1, center=True)
    with guards.on_every_allocation():
        inside = guards.copy(x)
        got = case(inside, **options), *gradients(lambda x: case(x, **options), [inside], torch.ones(2, 13))
    assert_matches(got[0], case.expected(x, **options))
