"""Any function, options, layout, dtype and missing pattern, drawn from a seed: every backend against the oracle.

`pytest -n auto tests/api/test_differential.py --draws 2000` is a long run.
"""

import math
import random

import pytest
import torch

from tests.support.cases import CASES, arrivals, assert_matches, differentiable, gappy, gradients, packed

pytestmark = pytest.mark.usefixtures("poisoned")
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2**-10, torch.bfloat16: 2**-7}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("draws")))


def draw_values(draw, shape):
    x = gappy(*shape, missing=draw.choice([0, 0.05, 0.6]))
    length = shape[-1]
    start, stop = sorted(draw.choices(range(length + 1), k=2))
    match draw.choice(["as it is", "late start", "gap", "infinities", "constant stretch"]):
        case "late start":
            x[..., :start] = math.nan
        case "gap":
            x[..., start : min(stop, start + 20)] = math.nan
        case "infinities":
            x[..., start::7], x[..., stop::11] = math.inf, -math.inf
        case "constant stretch":
            x[..., start : min(stop, start + 8)] = 1.25
    return x


def draw_labels(draw, case, shape):
    shapes = [shape, (*[1] * (len(shape) - 1), shape[-1])]
    labels = {}
    if case.takes_times and draw.random() < 0.3:
        labels["times"] = arrivals(*draw.choice(shapes), duplicates=case.family == "rolling")
    if draw.random() < 0.3:
        labels["segments"] = packed(*draw.choice(shapes), mean=draw.choice([3, 30]))
    return labels


def draw_options(draw, case, length, timed):
    size = draw.choice([1, 2, 5, 16, 33, length, length + 3])
    options = dict(draw.choice(case.statistic.variants))
    if case.family == "fill":
        return {"limit": draw.choice([None, size])}
    options["fill_value"] = draw.choice([math.nan, -7.0])
    if case.family == "lag":
        return {**options, "periods": draw.choice([size, -size, 0])}
    options["min_periods"] = draw.randint(0, min(size, 5))
    if case.family == "ewm":
        options |= {"halflife": size + 4.0} if timed else {"alpha": 2 / (size + 4)}
        return {**options, "adjust": case.name == "sum" or draw.random() < 0.5, "ignore_na": draw.random() < 0.5}
    options["nan_policy"] = draw.choice(["omit", "omit", "propagate"])
    if case.family == "rolling":
        closed = ["right", "left"] if case.name.startswith("weighted") else ["right", "left", "both", "neither"]
        options |= {"window": size, "center": draw.random() < 0.3, "closed": draw.choice(closed)}
        options["step"] = draw.choice([1, 1, 3])
    return options


def with_strides(draw, x):
    """The same values, with the axes in any order in memory, and perhaps with holes between them."""
    order, holes = draw.sample(range(x.ndim), x.ndim), draw.choice([1, 1, 2])
    stored = x.permute(order).contiguous().repeat_interleave(holes, -1)[..., ::holes]
    return stored.permute([order.index(axis) for axis in range(x.ndim)])


def test_a_drawn_call(seed, backend):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    case = draw.choice(CASES)
    dtype = draw.choice([torch.float64, torch.float64, torch.float32, *TOLERANCES])
    if backend.interpreted and dtype == torch.bfloat16:
        dtype = torch.float16  # The interpreter's bfloat16 is wrong.
    batch, longest = draw.choice([((), 600), ((1,), 40), ((3,), 70), ((2, 3), 30), ((35,), 8)])
    shape = (*batch, draw.randint(1, min(longest, 60) if case.name == "prod" else longest))
    inputs = [draw_values(draw, shape).to(dtype) for _ in range(case.statistic.series)]
    labels = draw_labels(draw, case, shape)
    options = draw_options(draw, case, shape[-1], "times" in labels)
    dim = draw.randrange(len(shape))
    print(case.id, dtype, shape, f"{dim=}", *labels, options)

    def call(*series):
        moved = {name: each.movedim(-1, dim) for name, each in labels.items()}
        return case(*(each.movedim(-1, dim) for each in series), dim=dim, **options, **moved).movedim(dim, -1)

    def expected(*series):
        return case.expected(*series, **options, **labels)

    placed = [with_strides(draw, backend.put(each)) for each in inputs]
    want, tolerance = expected(*inputs), TOLERANCES[dtype]
    assert_matches(call(*placed), want, 0 if case.statistic.exact else tolerance)
    if differentiable(case):
        # The oracle's own gradient is NaN through an infinite result.
        cotangent = torch.randn_like(want).to(dtype).masked_fill(want.isnan(), math.nan).masked_fill(want.isinf(), 0)
        wanted = gradients(expected, [each.double() for each in inputs], cotangent)
        for got_each, wanted_each in zip(gradients(call, placed, cotangent), wanted, strict=True):
            assert got_each.isfinite().all()
            comparable = wanted_each.isfinite()
            assert comparable.all() or case.name == "prod"
            scale = wanted_each.where(comparable, 0).abs().max().clamp(min=1)
            assert_matches(got_each.cpu()[comparable].double() / scale, wanted_each[comparable] / scale, tolerance)
    for after, before in zip(placed, inputs, strict=True):
        assert_matches(after, before, 0)
