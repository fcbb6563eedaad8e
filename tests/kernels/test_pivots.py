"""The CPU's kernel for bounds that all series share gives what each series gives alone, on the range kernel."""

import pytest
import torch

import trollfn
from tests.support.cases import arrivals, assert_matches, each_case, gappy, gradients, packed
from tests.support.guards import Guards
from trollfn_kernels.llvm.kernels import pivots

pytestmark = pytest.mark.usefixtures("poisoned", "compiled_cpu")


@pytest.fixture
def launches(monkeypatch):
    calls, reduce_shared = [], pivots.reduce_shared
    monkeypatch.setattr(pivots, "reduce_shared", lambda *arguments: calls.append(reduce_shared(*arguments)))
    return calls


@each_case("rolling_zscore", "rolling_argmin", "rolling_max_drawdown", "rolling_mean")
@pytest.mark.parametrize(
    ("size", "more"), [(1, {"closed": "neither"}), (9, {"closed": "left"}), (40, {"center": True}), (900, {})], ids=str
)
def test_shared_times(case, size, more, launches):
    """There is more than one task of series, and of steps."""
    x, cotangent, options = gappy(19, 4500), torch.randn(19, 4500), case.timed(arrivals(4500), size, **more)

    def results(x, cotangent):
        return case(x, **options), gradients(lambda x: case(x, **options), [x], cotangent)[0]

    alone = results(x[-2:], cotangent[-2:])
    assert not launches
    for got, want in zip(results(x, cotangent), alone, strict=True):
        assert_matches(got[-2:], want, 1e-8)
    assert launches


@pytest.mark.parametrize("at_end", [False, True])
def test_time_first_stays_inside_memory(at_end, launches):
    x, guards, options = gappy(300, 17), Guards(at_end), {"center": True, "segments": packed(300, mean=200), "dim": 0}
    with guards.on_every_allocation():
        got = trollfn.rolling_mean(guards.copy(x), 700, min_periods=1, **options)
    assert launches
    assert_matches(got[:, -1], trollfn.rolling_mean(x[:, -1], 700, min_periods=1, **options))


def test_a_spike_leaves_no_trace_even_beyond_float32s_squares(launches):
    x, times = torch.randn(5, 2000), torch.arange(2000)
    spiked = x.index_fill(1, torch.tensor(700), 1e30)
    got, want = (trollfn.rolling_std(each, 100, times=times) for each in (spiked, x))
    assert launches
    assert_matches(got[:, :700], want[:, :700], 0)
    assert_matches(got[:, 800:], want[:, 800:], 0)
    assert_matches(got[:, 700:800] / 1e29, torch.ones(5, 100), 1e-5)


@pytest.mark.parametrize("window", [pivots.LONGEST, pivots.LONGEST + 1])
@pytest.mark.parametrize("name", ["sum", "std", "kurt"])
def test_the_accuracy_of_the_longest_windows(name, window, launches):
    steps, function = torch.arange(10_000), getattr(trollfn, f"rolling_{name}")
    noise = torch.randn(10_000)
    x = torch.stack([1e6 + noise, 30 * steps + noise, 0.1 + 1e-4 * noise, noise.exp() ** 3])
    got, want = function(x, window, times=steps), function(x.double(), window, min_periods=1)
    assert bool(launches) == (window <= pivots.LONGEST)
    tolerances = {"rtol": 1e-4, "atol": 1e-4} if name == "kurt" else {"rtol": 1e-5, "atol": 0}
    torch.testing.assert_close(got.double(), want, equal_nan=True, **tolerances)
