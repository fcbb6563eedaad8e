"""The statistics that read a whole window, beyond what every statistic is tested for."""

import itertools

import pytest
import torch
from scipy import stats

import trollfn
from bench.measure import peak_bytes
from tests.support.cases import arrivals, assert_matches, awkward, check_against_oracle, each_case, gappy, gradients
from tests.support.guards import Guards
from trollfn._ir.vectors import exchanges

pytestmark = pytest.mark.usefixtures("poisoned")
robust = each_case("rolling_spearman", "rolling_median_abs_deviation", "rolling_trimmed_mean")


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
@pytest.mark.parametrize("window", [20, 32, 64, 65])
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


def test_the_level_costs_a_median_deviation_no_digits(backend):
    x = (1e6 + torch.randn(40)).float()
    want = trollfn.rolling_median_abs_deviation(backend.put(x - 1e6), 6)
    assert_matches(trollfn.rolling_median_abs_deviation(backend.put(x), 6), want, 0)


@robust
def test_memory_does_not_grow_with_the_window(case, monkeypatch):
    monkeypatch.setattr("trollfn._eager.sorted_windows._CPU_CHUNK", 2**16)
    both = gappy(2, 2, 1000)
    short, long = (peak_bytes(lambda window=window: case(*both, **case.options(window))) for window in (100, 800))
    assert long < 1.2 * short


@robust
@pytest.mark.parametrize("at_end", [False, True])
def test_the_kernel_stays_inside_its_memory(case, at_end, compiled_cpu):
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
