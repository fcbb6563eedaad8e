"""The public scans and merges, against loops."""

import functools
import math

import pytest
import torch

import trollfn
from tests.cases import assert_matches, gappy

LENGTHS = pytest.mark.parametrize("length", [0, 1, 2, 7, 16, 21])


def product_of(matrices, start, stop):
    return functools.reduce(torch.matmul, matrices[max(start, 0) : stop])


def stacked(matrices):
    return torch.stack(matrices) if matrices else torch.empty(0, 2, 2)


@LENGTHS
def test_associative_scan_keeps_the_order(length):
    matrices = torch.randn(length, 2, 2, dtype=torch.float64)
    want = stacked([product_of(matrices, 0, t + 1) for t in range(length)])
    assert_matches(trollfn.associative_scan(torch.matmul, matrices, dim=0), want)
    assert_matches(trollfn.associative_scan(torch.matmul, matrices.flip(0), dim=0, reverse=True), want.flip(0))


@LENGTHS
@pytest.mark.parametrize("size", [1, 2, 5, 7, 10**12])
def test_blocks_and_windows_keep_the_order(length, size):
    matrices = torch.randn(length, 2, 2, dtype=torch.float64)
    prefix, suffix = trollfn.block_prefix_suffix(torch.matmul, matrices, size, dim=0)
    assert_matches(prefix, stacked([product_of(matrices, t - t % size, t + 1) for t in range(length)]))
    assert_matches(suffix, stacked([product_of(matrices, t, t - t % size + size) for t in range(length)]))
    want = stacked([product_of(matrices, t + 1 - size, t + 1) for t in range(length)])
    assert_matches(trollfn.rolling_reduce(torch.matmul, matrices, size, dim=0), want)


@pytest.mark.parametrize(("name", "function"), [("sum", torch.add), ("min", torch.minimum), ("max", torch.maximum)])
def test_named_combines_on_a_pytree(name, function):
    tree = {"floats": gappy(3, 11), "more": (torch.randint(-9, 9, (11,)), None)}

    def combine(a, b):
        return {"floats": function(a["floats"], b["floats"]), "more": (function(a["more"][0], b["more"][0]), None)}

    for call in (
        trollfn.associative_scan,
        lambda *each: trollfn.rolling_reduce(*each, 4),
        lambda *each: trollfn.block_prefix_suffix(*each, 4),
    ):
        torch.testing.assert_close(call(name, tree), call(combine, tree), equal_nan=True)


def test_a_result_is_never_the_input():
    x = torch.ones(1)
    for result in (
        trollfn.associative_scan(torch.add, x),
        trollfn.rolling_reduce(torch.add, x, 1),
        *trollfn.block_prefix_suffix(torch.add, x, 1),
    ):
        assert result.data_ptr() != x.data_ptr()


def test_chan_merge_builds_rolling_moments_at_any_level():
    x = (torch.randn(200) + 1e6).masked_fill(torch.rand(200) < 0.1, math.nan)
    moments = trollfn.rolling_reduce(trollfn.chan_merge, trollfn.Moments.of(x, 4), 30)
    windows = x.double().unfold(0, 30, 1)
    mean = windows.nanmean(-1)
    assert torch.equal(moments.count[29:].long(), windows.isfinite().sum(-1))
    assert_matches(moments.mean.double()[29:] + moments.residual[29:] - mean, torch.zeros_like(mean), 1e-6)
    for order, got in enumerate(moments[3:], 2):
        assert_matches(got[29:], ((windows - mean[:, None]) ** order).nansum(-1), 2e-5)


def test_an_empty_set_is_the_identity_of_chan_merge():
    some = trollfn.chan_merge(trollfn.Moments.of(torch.tensor(1e20)), trollfn.Moments.of(torch.tensor(1.0000001e20)))
    none = trollfn.Moments.of(torch.tensor(math.nan))
    torch.testing.assert_close(trollfn.chan_merge(none, some), some, rtol=0, atol=0)
    torch.testing.assert_close(trollfn.chan_merge(some, none), some, rtol=0, atol=0)
