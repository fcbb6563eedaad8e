"""Statistics that only compare values are exact for any 64-bit integers.

Small numbers in the same order must give the same answers, and the other tests check those against the oracle.
"""

import numpy as np
import pytest
import torch

import trollfn
import trollfn.numpy as tn
from tests.frontend.test_bad_times import decomposed
from tests.support.cases import EPOCH

PLACES = [[4, 2, 3, 3, 1, 0, 2, 4, 1], [0, 0, 1, 3, 2, 4, 4, 3, 2]]
VALUES = {
    "close together": (torch.int64, [EPOCH + 7 * step for step in range(5)]),
    "both ends": (torch.int64, [-(2**63), 1 - 2**63, 0, 2**63 - 2, 2**63 - 1]),
    "unsigned": (torch.uint64, [0, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]),
}
SMALL = torch.tensor(PLACES, dtype=torch.float64)
STREAMED = {
    "nunique": lambda x, on=trollfn: on.rolling_nunique(x, 4),
    "rank": lambda x, on=trollfn: on.rolling_rank(x, 4, min_periods=2),
    "argmax": lambda x, on=trollfn: on.rolling_argmax(x, 4, min_periods=1),
    "argmin": lambda x, on=trollfn: on.rolling_argmin(x, [2, 5], ties="newest")[1],
    "stats": lambda x, on=trollfn: on.rolling_stats(x, 3, ("mean", "argmin", "max"))["argmin"],
    "spearman": lambda x, on=trollfn: on.rolling_spearman(x, x[0], 4),
    "expanding argmax": lambda x, on=trollfn: on.expanding_argmax(x, min_periods=2),
    "expanding argmin": lambda x, on=trollfn: on.expanding_argmin(x),
    "newest argmin": lambda x, on=trollfn: on.expanding_argmin(x, ties="newest"),
}
CALLS = {
    **STREAMED,
    "expanding rank": trollfn.expanding_rank,
    "expanding nunique": trollfn.expanding_nunique,
    "groups": lambda x: trollfn.rolling_rank(x.T, 3, dim=0, groups=torch.arange(9, device=x.device) % 2),
}
every_range = pytest.mark.parametrize("values", VALUES)


def large(values):
    dtype, numbers = VALUES[values]
    return torch.tensor([[numbers[place] for place in row] for row in PLACES], dtype=dtype)


def in_pieces(function, pieces, stream=trollfn.stream):
    state, results = None, []
    for piece in pieces:
        result, state = stream(function, piece, state=state)
        results.append(torch.as_tensor(result))
    return torch.cat(results, -1)


def assert_same(got, want):
    torch.testing.assert_close(torch.as_tensor(got).cpu(), want.cpu(), equal_nan=True)


@every_range
@pytest.mark.parametrize("name", CALLS)
def test_one_call(name, values, fast_backend):
    assert_same(CALLS[name](fast_backend.put(large(values))), CALLS[name](fast_backend.put(SMALL)))


@every_range
@pytest.mark.parametrize("name", STREAMED)
def test_streams(name, values, fast_backend):
    pieces = fast_backend.put(large(values)).split([0, 1, 1, 3, 1, 3], -1)
    assert_same(in_pieces(STREAMED[name], pieces), STREAMED[name](fast_backend.put(SMALL)))


@every_range
@pytest.mark.parametrize("name", STREAMED)
def test_arrays(name, values):
    x, want = large(values).numpy(), STREAMED[name](SMALL)
    assert_same(STREAMED[name](x, tn), want)
    assert_same(in_pieces(lambda x: STREAMED[name](x, tn), np.split(x, 3, -1), tn.stream), want)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64], ids=str)
@pytest.mark.parametrize("name", STREAMED)
def test_a_stream_may_mix_integers_and_floats(name, dtype):
    """A column read in chunks turns to floats in a chunk that has a missing value."""
    first, second, third = SMALL.split(3, -1)
    assert_same(in_pieces(STREAMED[name], [first.to(dtype), second, third.to(dtype)]), STREAMED[name](SMALL))


def test_the_other_statistics_of_rolling_stats_read_the_values():
    x = large("close together")
    got = trollfn.rolling_stats(x, 3, ("max", "argmax", "sum"))
    assert list(got) == ["max", "argmax", "sum"]
    for name, result in got.items():
        assert_same(result, getattr(trollfn, f"rolling_{name}")(x, 3))


def test_integers_beside_floats():
    x, y = large("both ends"), torch.randn(9)
    want = trollfn.rolling_spearman(SMALL.float(), y, 4)
    assert_same(trollfn.rolling_spearman(x, y, 4), want)
    assert_same(trollfn.stream(trollfn.rolling_spearman, x, y, window=4)[0], want)


def test_transforms():
    def features(x):
        streamed = trollfn.stream(STREAMED["expanding argmin"], x)[0]
        return torch.stack([streamed, STREAMED["rank"](x), STREAMED["stats"](x)], -1)

    x, compiled = large("both ends"), torch.compile(features, fullgraph=True, backend="aot_eager")
    for transformed in (torch.vmap(features), compiled, decomposed(features, x)):
        assert_same(transformed(x), features(SMALL))


def test_a_long_series_on_a_gpu(gpu):
    """From this size on, the range of the values decides whether they are sorted."""
    small = gpu.put(torch.randint(-4, 4, (2**20,)))
    for x in (small + EPOCH, small + small.sign() * 2**62):
        assert_same(trollfn.rolling_nunique(x, 5), trollfn.rolling_nunique(small.double(), 5).cpu())
