"""The public scans and merges, against loops."""

import functools
import math

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.support.cases import assert_matches, gappy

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


def mixed(a, b):
    """An affine map, which does not commute; an integer that a float would round; and a flag."""
    return {
        "map": (a["map"][0] * b["map"][0], b["map"][0] * a["map"][1] + b["map"][1]),
        "sum": a["sum"] + b["sum"],
        "any": a["any"] | b["any"],
    }


PRIMITIVES = {
    "scan": trollfn.associative_scan,
    "reversed scan": functools.partial(trollfn.associative_scan, reverse=True),
    "windows": functools.partial(trollfn.rolling_reduce, window=11),
    "blocks": functools.partial(trollfn.block_prefix_suffix, block=7),
}


def launches_of(call, monkeypatch):
    """How many kernels it runs. Its results must be those of tensor operations."""
    from trollfn_kernels.triton.runtime import plans

    launches, launch = [], plans._launch
    monkeypatch.setattr(plans, "_launch", lambda *arguments: (launches.append(1), launch(*arguments)))
    got = call()
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    torch.testing.assert_close(got, call(), equal_nan=True)
    return len(launches)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_an_elementwise_combine_is_fused(name, kernels, monkeypatch):
    a, b, whole = kernels.put(gappy(40, 3, missing=0), gappy(40, 3, missing=0.01), torch.randint(2**55, (40, 3)))

    def call():
        leaves = [each.clone().requires_grad_() for each in (a, b)]
        result = PRIMITIVES[name](mixed, {"map": tuple(leaves), "sum": whole, "any": whole % 9 == 0}, dim=0)
        floats = [each for each in pytree.tree_leaves(result) if each.is_floating_point()]
        return result, torch.autograd.grad(sum(each.nansum() for each in floats), leaves[1])

    assert launches_of(call, monkeypatch) > 0


@pytest.mark.parametrize("combine", ["sum", "max", trollfn.chan_merge])
def test_the_librarys_own_combines_are_fused(combine, kernels, monkeypatch):
    x = kernels.put(gappy(2, 40, missing=0.02))
    elems = x if isinstance(combine, str) else trollfn.Moments.of(x, 3)

    def call():
        result = trollfn.rolling_reduce(combine, elems, 6)
        return result if isinstance(combine, str) else (result.mean + result.residual, result.m2, result.m3)

    assert launches_of(call, monkeypatch) > 0


ONE = torch.tensor(1.0)


@pytest.mark.filterwarnings("error:.*tensor operations")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "combine",
    [
        lambda a, b: a + b * ONE,
        lambda a, b: torch.stack([a, b]).sum(0),
        lambda a, b: torch.hypot(a, b),
        lambda a, b: a + b + torch.zeros(a.shape, device=a.device),
        lambda a, b: (a[None] + b[None])[0],
    ],
)
def test_any_other_combine_works_without_a_warning(combine, compiled, kernels, monkeypatch):
    torch._dynamo.reset()
    x = kernels.put(gappy(2, 9, missing=0))
    function = (
        torch.compile(trollfn.rolling_reduce, fullgraph=True, backend="eager") if compiled else trollfn.rolling_reduce
    )
    assert launches_of(lambda: function(combine, x, 4), monkeypatch) == 0


def test_a_combine_may_branch_on_values(kernels, monkeypatch):
    x = kernels.put(gappy(2, 9, missing=0))
    assert (
        launches_of(lambda: trollfn.associative_scan(lambda a, b: a if a.isnan().any() else a + b, x), monkeypatch) == 0
    )


def test_a_fused_combine_compiles(kernels, monkeypatch):
    torch._dynamo.reset()
    x = kernels.put(gappy(2, 2, 9, missing=0))
    function = torch.compile(
        lambda x: trollfn.rolling_reduce(lambda a, b: (a[0] * b[0], b[0] * a[1] + 1.0 * b[1]), (x[0], x[1]), 4),
        fullgraph=True,
        backend="aot_eager",
    )
    assert launches_of(lambda: function(x), monkeypatch) > 0
