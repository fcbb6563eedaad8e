"""`ewm_mean` from a starting value, and `rolling_apply` of several series."""

import math

import pytest
import torch

import trollfn
from tests.support.cases import assert_matches, awkward, gappy, gradients, packed
from tests.support.oracle_joint import started_mean

pytestmark = pytest.mark.usefixtures("poisoned")


@pytest.mark.parametrize("initial", [2.5, "mean", "tensor"])
@pytest.mark.parametrize("ignore_na", [False, True])
def test_a_starting_value_and_every_gradient(initial, ignore_na, backend):
    x, alpha, start = awkward(30), torch.rand(3, 30).double() * 0.8 + 0.1, torch.randn(3).double()
    x[0, :4], ids, cotangent = math.nan, packed(3, 30, mean=12), torch.randn(3, 30)
    options = {"min_periods": 3, "ignore_na": ignore_na}

    def got(x, alpha, start):
        first = start if initial == "tensor" else initial
        return trollfn.ewm_mean(x, alpha, adjust=False, initial=first, segments=ids.to(x.device), **options)

    def want(x, alpha, start):
        return started_mean(x, alpha, start if initial == "tensor" else initial, segments=ids, **options)

    inputs = backend.put(x, alpha, start)
    assert_matches(got(*inputs), want(x, alpha, start))
    for pair in zip(gradients(got, inputs, cotangent), gradients(want, [x, alpha, start], cotangent), strict=True):
        assert_matches(*pair, 1e-9)


def test_the_start_does_not_age_before_the_first_value(backend):
    x = backend.put(torch.tensor([[math.nan, 1], [math.nan, 1], [4, 1], [8, 1]]))
    result = trollfn.ewm_mean(x, 0.5, adjust=False, initial=x.new_tensor([0, 9]), dim=0)
    assert_matches(result, torch.tensor([[math.nan, 5], [math.nan, 3], [2, 2], [5, 1.5]]), 0)


@pytest.mark.parametrize("initial", [2.5, "mean"])
def test_a_long_series_and_a_gradient_that_does_not_vary(initial, native):
    x, options = gappy(2500).float().requires_grad_(), {"min_periods": 700}
    got = trollfn.ewm_mean(native.put(x), 0.01, adjust=False, initial=initial, **options)
    want = started_mean(x.double(), 0.01, initial, **options)
    assert_matches(got, want, 1e-5)
    assert_matches(torch.autograd.grad(got.sum(), x)[0], torch.autograd.grad(want.nansum(), x)[0], 1e-5)


def test_starting_values_stream(native):
    def features(x, ids):
        starts = (1.5, "mean", x.new_tensor([1, 2, 3]))
        return [trollfn.ewm_mean(x, 0.2, adjust=False, initial=each, min_periods=4, segments=ids) for each in starts]

    trollfn.testing.assert_streams(features, *native.put(gappy(3, 5000), packed(5000, mean=40)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjust": True}, "adjust must be False with initial"),
        ({"times": torch.arange(8)}, "times must be None with initial"),
        ({"initial": "mean"}, "min_periods must be how many values"),
    ],
)
def test_a_start_that_does_not_fit(options, message):
    for call in (trollfn.ewm_mean, lambda *each, **keywords: trollfn.stream(trollfn.ewm_mean, *each, **keywords)):
        with pytest.raises(ValueError, match=message):
            call(torch.ones(8), **{"halflife": 2, "adjust": False, "initial": 0.0, **options})


def totals(x, y):
    return {"product": (x * y).nansum(-1), "each": (x.nansum(-1), y.nansum(-1))}


@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
def test_apply_to_several_series(nan_policy, monkeypatch):
    monkeypatch.setattr("trollfn._frontend.apply.apply._CHUNK", 100)
    x, y, options = gappy(3, 30), gappy(30), {"min_periods": 2, "step": 2, "nan_policy": nan_policy, "fill_value": -7.0}
    got = trollfn.rolling_apply(totals, (x, y), 5, **options)
    for result, series in ((got["product"], x * y), (got["each"][0], x + 0 * y), (got["each"][1], y + 0 * x)):
        assert_matches(result, trollfn.rolling_sum(series, 5, **options))
    assert trollfn.rolling_apply(totals, (x[:, :0], y[:0]), 5)["each"][1].shape == (3, 0)


def test_apply_to_several_series_streams():
    x, y = gappy(3, 30), gappy(30)
    trollfn.testing.assert_streams(lambda x, y: trollfn.rolling_apply(totals, (x, y), 5, min_periods=2), x, y)
    got = trollfn.stream(trollfn.rolling_apply, x, y, fn=totals, window=5)[0]
    torch.testing.assert_close(got, trollfn.rolling_apply(totals, (x, y), 5), equal_nan=True)
