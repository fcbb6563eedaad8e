"""Queries of the statistics that read every value of a window, through their ops and against a plain loop."""

import math

import pytest
import torch

from tests.support.cases import BY_ID, assert_matches, awkward, gappy, gradients
from tests.support.guards import Guards
from trollfn._frontend.checks import UNBOUNDED
from trollfn._ir.options import Windows
from trollfn._ops.direct import direct_op

pytestmark = pytest.mark.usefixtures("poisoned")

OPS = {
    "mad": lambda x, windows: direct_op([x], ["mad"], windows)[0],
    "nunique": lambda x, windows: direct_op([x], ["nunique"], windows)[0],
    "trimmed_mean": lambda x, windows: direct_op([x], ["trimmed_mean"], windows._replace(parameters=[0.25]))[0],
    "median_abs_deviation": lambda x, windows: direct_op([x], ["median_abs_deviation"], windows)[0],
    "spearman": lambda x, windows: direct_op([x, x.detach().flip(-1)], ["spearman"], windows)[0],
}
each_op = pytest.mark.parametrize("name", OPS)


def queries(batch, count, length, longest, has_least=True, **options):
    """In any order, and some of them empty."""
    low = torch.randint(0, length + 1, (batch, count), dtype=torch.int32)
    high = (low + torch.randint_like(low, 0, longest + 1)).clamp(max=length)
    limits = {"low": low, "high": high, "own": torch.randint_like(low, 0, length)}
    least = torch.randint_like(low, 0, 4) if has_least else None
    return Windows(UNBOUNDED, 0, 2, fill_value=-7.0, acc_dtype=torch.float64, least=least, **limits, **options)


def placed(windows, put):
    return Windows(*(put(each) if isinstance(each, torch.Tensor) else each for each in windows))


def by_a_loop(name, x, windows):
    """A query is the last output of a series that ends where it does."""
    case, shape = BY_ID[f"rolling_{name}"], (len(x), windows.own.shape[-1])
    least = torch.tensor(windows.min_periods) if windows.least is None else windows.least
    common = {"fill_value": windows.fill_value, "nan_policy": "propagate" if windows.propagate else "omit"}

    def answer(row, low, high, least):
        pair = [torch.nn.functional.pad(each[low:high], (0, 1)) for each in (row, row.detach().flip(0))]
        size = max(high - low, 1)
        options = case.options(size, min_periods=least, closed="left", step=size, **common)
        return case.expected(*pair, **options)[-1]

    limits = [each.expand(shape).tolist() for each in (windows.low, windows.high, least)]
    rows = [[answer(row, *query) for query in zip(*own, strict=True)] for row, *own in zip(x, *limits, strict=True)]
    return torch.stack([torch.stack(row) for row in rows])


def check(call, expected, inputs, put):
    want = expected(*inputs)
    cotangent, moved = torch.randn_like(want).masked_fill(want.isnan(), math.nan), [put(each) for each in inputs]
    assert_matches(call(*moved), want)
    for pair in zip(gradients(call, moved, cotangent), gradients(expected, inputs, cotangent), strict=True):
        assert_matches(*pair, 1e-9)


def check_queries(name, x, windows, put):
    check(lambda x: OPS[name](x, placed(windows, put)), lambda x: by_a_loop(name, x, windows), [x], put)


@each_op
def test_queries_in_any_order(name, backend):
    check_queries(name, awkward(23), queries(3, 31, 23, 8), backend.put)


@each_op
@pytest.mark.parametrize(("count", "longest"), [(1, 8), (9, 0), (12, 700)])
def test_shared_queries_that_propagate(name, count, longest, compiled_cpu):
    x = gappy(2, 800, missing=0.002).round(decimals=2)
    check_queries(name, x, queries(1, count, 800, longest, has_least=False, propagate=True), compiled_cpu.put)


@each_op
def test_transforms_take_queries(name):
    x, tangent, windows = gappy(2, 15), torch.randn(2, 15, dtype=torch.float64), queries(2, 6, 15, 7)
    want = torch.func.jvp(lambda x: OPS[name](x, windows), (x,), (tangent,))
    assert_matches(want[0], by_a_loop(name, x, windows))
    (pulled,) = gradients(lambda x: by_a_loop(name, x, windows), [x], torch.ones(2, 6))
    assert_matches(want[1].sum(), (pulled * tangent).sum(), 1e-9)

    def of_one(x, low, high, own, least):
        return OPS[name](x, windows._replace(low=low, high=high, own=own, least=least))

    assert_matches(torch.vmap(of_one)(x, windows.low, windows.high, windows.own, windows.least), want[0])
    assert_matches(torch.compile(OPS[name], backend="aot_eager", fullgraph=True)(x, windows), want[0])


@each_op
@pytest.mark.parametrize("at_end", [False, True])
def test_no_query_leads_a_kernel_out_of_its_memory(name, at_end, compiled_cpu):
    x, guards, windows = gappy(2, 20), Guards(at_end), queries(2, 37, 20, 8)._replace(before=7)
    wild = windows._replace(low=windows.low - 5, high=windows.high + 5, own=windows.own * 9 - 90)
    tame = wild._replace(low=wild.low.clamp(min=0), high=wild.high.clamp(max=20), own=windows.own)
    with guards.on_every_allocation():
        wild, inside = placed(wild, guards.copy), guards.copy(x)
        got = OPS[name](inside, wild), *gradients(lambda x: OPS[name](x, wild), [inside], torch.ones(2, 37))
    assert_matches(got[0], OPS[name](x, tame))


@pytest.mark.parametrize("name", ["weighted_sum", "weighted_mean"])
@pytest.mark.parametrize(("before", "after", "step"), [(4, 0, 3), (3, 2, 1), (5, -1, 7)])
def test_weighted_windows_take_a_step_as_queries(name, before, after, step, backend):
    x, weights = gappy(2, 30), torch.rand(before + after + 1, dtype=torch.float64) + 0.5
    own = torch.arange(0, 30, step, dtype=torch.int32)[None]
    limits = {"low": (own - before).clamp(min=0), "high": (own + after + 1).clamp(max=30), "own": own}
    windows = placed(Windows(before, after, 2, **limits), backend.put)
    options = {"min_periods": 2, "step": step, "center": after > 0, "closed": "left" if after < 0 else "right"}
    check(
        lambda x, weights: direct_op([x, weights[None]], [name], windows._replace(acc_dtype=x.dtype))[0],
        lambda x, weights: BY_ID[f"rolling_{name}"].expected(x, weights=weights, window=len(weights), **options),
        [x, weights],
        backend.put,
    )
