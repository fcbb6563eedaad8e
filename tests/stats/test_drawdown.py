"""A relative drawdown of a series that reaches 0, or falls below it."""

from math import nan

import pytest
import torch

import trollfn
from tests.streaming.test_stream import streamed
from tests.support.cases import BY_ID, arrivals, assert_matches, check_against_oracle, gradients, packed

ROLLING, EXPANDING = BY_ID["rolling_max_drawdown"], BY_ID["expanding_max_drawdown"]


@pytest.mark.parametrize(
    ("values", "want"),
    [
        ([200, 150, -100, 40], [0, 0.25, 1.5, 1.5]),
        ([4, 2, 0, 8], [0, 0.5, 1, 1]),
        ([-3, 0, 2, 1], [nan, nan, 0, 0.5]),
        ([10, -10, 100, -20], [0, 2, 2, 2]),
    ],
)
def test_a_share_of_the_highest_earlier_value(values, want, backend):
    x = backend.put(torch.tensor(values, dtype=torch.float32))
    for got in (trollfn.expanding_max_drawdown(x, relative=True), ROLLING(x, window=4, min_periods=1, relative=True)):
        assert_matches(got, torch.tensor(want), 0)


@pytest.mark.parametrize(
    "options",
    [
        {"window": 9, "min_periods": 3, "fill_value": 5.0},
        {"window": 9, "min_periods": 1, "center": True, "segments": packed(60, mean=15)},
        {"window": 20, "min_periods": 1, "step": 8},
        {"window": 9, "times": arrivals(60)},
        {"segments": packed(60, mean=15)},
        {},
    ],
    ids=lambda options: " ".join(options),
)
def test_against_the_oracle(options, backend):
    x = torch.randn(2, 60, dtype=torch.float64) + 0.5
    x[:, 4::11] = nan
    check_against_oracle(ROLLING if "window" in options else EXPANDING, backend, x, x, relative=True, **options)


def test_a_repeated_call_looks_at_its_values_again(native):
    for low, want in ((50, 0.75), (50, 0.75), (-100, 1.5)):
        x = native.put(torch.tensor([200.0, 200, 150, low] * 20))
        assert trollfn.rolling_max_drawdown(x, 40, relative=True)[-1] == want


@pytest.mark.parametrize("sizes", [[1] * 20, [3, 300, 2, 7]], ids=["ticks", "pieces"])
def test_a_stream(sizes, native):
    x, cotangent = torch.randn(sum(sizes), dtype=torch.float64) + 0.5, torch.randn(sum(sizes))

    def in_pieces(x):
        return streamed(EXPANDING, x[None], sizes, relative=True)

    def expected(x):
        return EXPANDING.expected(x, relative=True)

    assert_matches(in_pieces(native.put(x)), expected(x))
    assert_matches(*gradients(in_pieces, [native.put(x)], cotangent), *gradients(expected, [x], cotangent), 1e-9)
