"""The statistics that read a whole window, beyond what every statistic is tested for."""

import itertools

import pytest
import torch
from scipy import stats

import trollfn
from bench.measure import peak_bytes
from tests.support.cases import (
    BY_ID,
    arrivals,
    assert_matches,
    awkward,
    check_against_oracle,
    each_case,
    gappy,
    gradients,
    packed,
)
from tests.support.guards import Guards
from trollfn._backends import compiled
from trollfn._ir.vectors import exchanges

pytestmark = pytest.mark.usefixtures("poisoned")
robust = each_case("rolling_spearman", "rolling_median_abs_deviation", "rolling_trimmed_mean")


@pytest.fixture
def all_long(monkeypatch):
    """Every window takes the kernels that long ones do."""
    monkeypatch.setattr(compiled, "MOST_SORTED", dict.fromkeys(compiled.MOST_SORTED, -1))


@pytest.fixture(params=["short", "long"])
def either_way(request):
    if request.param == "long":
        request.getfixturevalue("all_long")


@pytest.mark.parametrize("size", range(1, 65))
def test_the_network_sorts(size):
    """One that sorts all rows of zeros and ones sorts anything. There are too many of those beyond 16."""
    rows = torch.tensor(list(itertools.product((0, 1), repeat=size))) if size <= 16 else torch.rand(5000, size)
    columns = list(rows.T)
    for low, high in exchanges(size):
        columns[low], columns[high] = columns[low].minimum(columns[high]), columns[low].maximum(columns[high])
    assert torch.equal(torch.stack(columns, 1), rows.sort().values)


@pytest.mark.slow
@robust
@pytest.mark.parametrize("window", [20, 32, 33, 64, 65])
def test_windows_on_each_side_of_the_kernels_limit(case, window, native):
    check_against_oracle(case, native, awkward(80), awkward(80).flip(-1), **case.options(window, center=True))


def test_equals_scipy():
    x, y = (gappy(2, 40, missing=0) * 4).round()
    for got, want in (
        (trollfn.rolling_spearman(x, y, 10), lambda a, b: stats.spearmanr(a, b).statistic),
        (trollfn.rolling_median_abs_deviation(x, 10), lambda a, b: stats.median_abs_deviation(a)),
        (trollfn.rolling_trimmed_mean(x, 10, 0.3), lambda a, b: stats.trim_mean(a, 0.3)),
    ):
        windows = zip(x.unfold(0, 10, 1).numpy(), y.unfold(0, 10, 1).numpy(), strict=True)
        assert_matches(got[9:], torch.tensor([want(*pair) for pair in windows]))


@robust
@pytest.mark.parametrize("timed", [False, True])
def test_long_series_in_parts_and_chunks(case, timed, native, monkeypatch):
    both, cotangent = gappy(2, 2, 9000), torch.randn(2, 9000)
    options = case.timed(arrivals(9000, duplicates=False), 12) if timed else case.options(12)

    def results(both):
        return case(*both, **options).cpu(), gradients(lambda x: case(*x, **options), [both], cotangent)[0].cpu()

    got = results(native.put(both))
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    monkeypatch.setattr("trollfn._eager.sorted_windows._CPU_CHUNK", 30_000)
    torch.testing.assert_close(got, results(both), equal_nan=True)


def test_the_level_costs_a_median_deviation_no_digits(backend, either_way):
    x = (1e6 + torch.randn(40)).float()
    want = trollfn.rolling_median_abs_deviation(backend.put(x - 1e6), 6)
    assert_matches(trollfn.rolling_median_abs_deviation(backend.put(x), 6), want, 0)


@robust
@pytest.mark.parametrize("name", ["tensor", "llvm"])
def test_memory_does_not_grow_with_the_window(case, name, monkeypatch):
    monkeypatch.setenv("TROLLFN_BACKEND", name)
    monkeypatch.setattr("trollfn._eager.sorted_windows._CPU_CHUNK", 2**16)
    both = gappy(2, 2, 1000)
    short, long = (peak_bytes(lambda window=window: case(*both, **case.options(window))) for window in (100, 800))
    assert long < 1.2 * short + (name == "llvm") * 800 * 200  # A kernel's scratch holds a few windows.


@robust
@pytest.mark.parametrize("at_end", [False, True])
def test_the_kernel_stays_inside_its_memory(case, at_end, compiled_cpu, either_way):
    both, guards, options = gappy(2, 3, 37), Guards(at_end), case.options(9, center=True)
    with guards.on_every_allocation():
        inputs = [guards.copy(each) for each in both]
        got = case(*inputs, **options), *gradients(lambda *each: case(*each, **options), inputs, torch.ones(3, 37))
    assert_matches(got[0], case.expected(*both, **options))


def test_deterministic_mode(native):
    x, cotangent = native.put(gappy(4, 3000).float(), torch.randn(4, 3000))
    usual = gradients(lambda x: trollfn.rolling_trimmed_mean(x, 9, 0.2), [x], cotangent)[0]
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (gradients(lambda x: trollfn.rolling_trimmed_mean(x, 9, 0.2), [x], cotangent)[0] for _ in "ab")
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first, second)
    assert_matches(first, usual, 1e-5)


WINDOWS = {
    "centred": lambda length: {"window": 7, "min_periods": 3, "center": True, "fill_value": -1.0},
    "propagating": lambda length: {"window": 4, "nan_policy": "propagate", "closed": "left", "min_periods": 2},
    "times": lambda length: {"window": 6, "times": arrivals(length)},
    "segments": lambda length: {"window": 6, "min_periods": 0, "segments": packed(length)},
    "tensor": lambda length: {"window": torch.randint(1, 9, (length,))},
    "queries": lambda length: {"window": 9, "times": torch.arange(length), "at": torch.randint(-2, length + 5, (12,))},
}


@robust
@pytest.mark.parametrize("kind", WINDOWS)
def test_the_kernels_for_long_windows(case, kind, native, all_long):
    options = case.statistic.variants[0] | WINDOWS[kind](40)
    check_against_oracle(case, native, awkward(40), awkward(40).flip(-1), **options)


@robust
@pytest.mark.parametrize("kind", ["centred", "tensor"])
def test_the_gpu_kernels_for_long_windows(case, kind, kernels, all_long):
    options = case.statistic.variants[0] | WINDOWS[kind](14)
    check_against_oracle(case, kernels, *[awkward(14)[1:].float() for _ in "xy"], 1e-5, 1e-5, **options)


@robust
@pytest.mark.parametrize(("window", "step"), [(101, 1), (700, 9), (5000, 997)])
def test_long_windows_in_float32(case, window, step, native, monkeypatch):
    """The second series has many ties, and time is the first dimension."""
    length = window + 1500
    both = torch.stack([gappy(2, length), (4 * gappy(2, length)).round()], -1).float()
    cotangent, options = torch.randn(len(range(0, length, step)), 2), case.options(window, dim=0, step=step)

    def results(both):
        return case(*both, **options), gradients(lambda x: case(*x, **options), [both], cotangent)[0]

    got = results(native.put(both))
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    for each, want in zip(got, results(both.double()), strict=True):
        assert_matches(each, want, 1e-5)


@robust
@pytest.mark.parametrize("window", [100, 4100])
def test_a_spike_that_has_left_a_long_window_leaves_no_trace(case, window, native):
    x, y = native.put(*gappy(2, 6000).float())
    spiked = x.index_fill(0, torch.tensor(500, device=x.device), 1e30)
    got, want = (case(each, y, **case.options(window)) for each in (spiked, x))
    assert_matches(got[:500], want[:500], 0)
    assert_matches(got[500 + window :], want[500 + window :], 0)


@pytest.mark.parametrize("level", [1e-35, 0.1, 3e38])
def test_a_long_trimmed_mean_at_any_level(level, native):
    x = torch.full((2, 3000), level) * torch.stack([torch.ones(3000), 1 - 0.1 * torch.rand(3000)])
    got = trollfn.rolling_trimmed_mean(native.put(x), 3000, 0.1)[:, -1].cpu()
    assert got[0] == x[0, 0]
    assert_matches(got[1].double() / level, x[1].double().sort().values[300:-300].mean() / level, 1e-5)


@pytest.mark.parametrize("proportion", [(0, 0.95), (0.7, 0), (0.6, 0.3), (0.25, 0.75), (1, 0), (0, 1)], ids=str)
def test_tail_means(proportion, fast_backend, either_way):
    case, x = BY_ID["rolling_trimmed_mean"], awkward(24)
    check_against_oracle(case, fast_backend, x, x, window=8, min_periods=1, proportion=proportion)


def test_a_tail_mean_is_the_expected_shortfall():
    x = torch.randperm(200).double()
    assert trollfn.rolling_trimmed_mean(x, 200, (0, 0.95))[-1] == 4.5
    assert trollfn.rolling_trimmed_mean(x, 200, (0.5, 0.5))[-1].isnan()


@pytest.mark.parametrize("proportion", [0.6, (0.6, 0.5), (-0.1, 0.5), (0.1,), (0.1, 0.1, 0.1), (0, float("nan"))])
def test_bad_proportions(proportion):
    with pytest.raises(ValueError, match=r"proportion.*pair \(low, high\)"):
        trollfn.rolling_trimmed_mean(torch.ones(5), 3, proportion)


@robust
def test_long_windows_in_a_stream_and_under_vmap(case, native):
    x, y = native.put(*gappy(2, 3, 400))
    options, state, pieces = case.options(70), None, []
    for piece in zip(*(each.tensor_split([150, 151, 390], -1) for each in (x, y)), strict=True):
        result, state = trollfn.stream(lambda x, y: case(x, y, **options), *piece, state=state)
        pieces.append(result)
    want = case(x, y, **options)
    assert_matches(torch.cat(pieces, -1), want)
    assert_matches(torch.vmap(lambda x, y: case(x, y, **options))(x, y), want)
