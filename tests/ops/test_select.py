"""What is particular to quantiles and ranks."""

import math

import pandas as pd
import pytest
import torch

import trollfn
from tests.support import ops
from tests.support.cases import BY_ID, assert_matches, awkward, check_against_oracle, each_case, gappy, gradients
from trollfn._ir.options import Windows

pytestmark = pytest.mark.usefixtures("poisoned")


@each_case("rolling_quantile", "rolling_rank", "expanding_median")
@pytest.mark.parametrize("nan_policy", ["omit", "propagate"])
def test_float32_is_sorted_in_registers(case, nan_policy, backend):
    """Float64 keys take the other way of building the index, which the other tests reach."""
    x = awkward(90).float()
    for variant in case.statistic.variants[:2]:
        options = case.options(6, center=True, **variant) if case.family == "rolling" else {}
        check_against_oracle(case, backend, x, None, 1e-6, 1e-5, nan_policy=nan_policy, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_selected_values_are_exact(dtype, backend):
    """Neighbouring floats, denormals, the largest floats and signed zeros all keep every bit."""
    info = torch.finfo(dtype)
    close = 1 + info.eps * torch.randperm(12, dtype=dtype)
    x = torch.cat(
        [close, torch.tensor([info.max, -info.max, info.tiny / 4, -info.tiny / 8, 0.0, -0.0], dtype=dtype), -close]
    )
    for interpolation in ("lower", "higher"):
        options = {"window": 5, "q": 0.4, "interpolation": interpolation}
        assert_matches(
            trollfn.rolling_quantile(backend.put(x), **options), BY_ID["rolling_quantile"].expected(x, **options), 0
        )
    assert_matches(trollfn.rolling_rank(backend.put(x), 5), BY_ID["rolling_rank"].expected(x, window=5), 0)
    extremes = backend.put(torch.tensor([info.max, info.max, -info.max, -0.0, -0.0], dtype=dtype))
    median = trollfn.rolling_median(extremes, 2)
    assert median[1:3].tolist() == [info.max, 0.0]
    assert median[4].signbit()


def test_a_rank_on_a_boundary_is_found_in_float64(backend):
    x = torch.randperm(31).float()
    qs = [n / 100 for n in (7, 10, 28, 29, 30, 35, 55, 57, 58, 70)]
    for interpolation in ("lower", "higher", "nearest", "midpoint"):
        got = trollfn.expanding_quantile(backend.put(x), qs, interpolation=interpolation)
        want = [pd.Series(x).expanding().quantile(q, interpolation=interpolation).tolist() for q in qs]
        assert got.tolist() == want


def test_several_quantiles_add_a_leading_dimension(backend):
    x, cotangent = backend.put(gappy(14, 3)), torch.randn(2, 7, 3)

    def together(x):
        return trollfn.rolling_quantile(x, 5, (0.2, 0.9), dim=0, step=2, min_periods=1)

    def apart(x):
        return torch.stack([trollfn.rolling_quantile(x, 5, q, dim=0, step=2, min_periods=1) for q in (0.2, 0.9)])

    assert_matches(together(x), apart(x), 0)
    assert_matches(*gradients(together, [x], cotangent), *gradients(apart, [x], cotangent))


@pytest.mark.parametrize("window", [20, 200, 1000, 3000, 9000, 30_000])
def test_large_windows_against_pandas(window, fast_backend):
    x = (torch.randn(2, 30_000) * 100).round()
    x[0, 5000:15_000] = math.nan
    rolling = pd.DataFrame(x.T).rolling(window, min_periods=3)
    got = trollfn.rolling_quantile(fast_backend.put(x), window, 0.3, min_periods=3)
    assert_matches(got, torch.tensor(rolling.quantile(0.3).to_numpy().T), 1e-5)
    assert_matches(
        trollfn.rolling_rank(fast_backend.put(x), window, min_periods=3), torch.tensor(rolling.rank().to_numpy().T), 0
    )


def queries(shape, length, longest, has_least=False, **options):
    """In any order, and among them an empty one at each end and a longest one at the last."""
    low = torch.randint(length, shape, dtype=torch.int32)
    high = (low + torch.randint_like(low, longest + 1)).clamp(max=length)
    low[..., :3], high[..., :3] = torch.tensor([0, length, length - longest]), torch.tensor([0, length, length])
    least = torch.randint_like(low, 4) if has_least else None
    own = torch.randint_like(low, length)
    return Windows(2**40, 0, 2, fill_value=-7.0, low=low, high=high, own=own, least=least, **options)


def put(windows, backend):
    return Windows(*(backend.put(each) if isinstance(each, torch.Tensor) else each for each in windows))


def by_loop(formula, x, windows):
    """`formula(the values that count, the ranked value)` for each query of each row."""
    least = torch.tensor(windows.min_periods) if windows.least is None else windows.least
    limits = [
        each.expand(len(x), windows.own.shape[-1]).tolist() for each in (windows.low, windows.high, windows.own, least)
    ]

    def answer(row, low, high, own, least):
        values = row[low:high][row[low:high].isfinite()]
        if (high - low if windows.propagate else len(values)) < least:
            return row.new_tensor(windows.fill_value)
        if not len(values) or (windows.propagate and len(values) < high - low):
            return row.new_tensor(math.nan)
        return formula(values, row[min(own, high - 1)])

    rows = zip(x, *limits, strict=True)
    return torch.stack([torch.stack([answer(row, *each) for each in zip(*its, strict=True)]) for row, *its in rows])


def linear(q):
    def formula(values, ranked):
        ordered, place = values.sort(stable=True).values, q * (len(values) - 1)
        return ordered[math.floor(place)].lerp(ordered[math.ceil(place)], place % 1)

    return formula


def average_rank(values, ranked):
    return ((values < ranked).sum() + (values <= ranked).sum() + 1) / 2 + 0 * ranked


def check_queries(x, windows, backend, qs=(0.5, 0.9)):
    there = put(windows, backend)

    def got(x):
        return ops.quantiles(x, list(qs), there)

    def want(x):
        return torch.stack([by_loop(linear(q), x, windows) for q in qs], -1)

    expected = want(x)
    cotangent = torch.randn_like(expected)
    assert_matches(got(backend.put(x)), expected, 1e-5)
    assert_matches(*gradients(got, [backend.put(x)], cotangent), *gradients(want, [x], cotangent), 1e-5)
    assert_matches(ops.ranks(backend.put(x), there), by_loop(average_rank, x, windows), 0)


def tied(*shape, dtype=torch.float32):
    x = (torch.randn(shape, dtype=dtype) * 9).round() + 0.0  # No -0, which ranks below 0 in a kernel.
    return x.masked_fill(torch.rand(shape) < 0.04, math.nan)


@pytest.mark.parametrize(
    ("shape", "longest", "options", "dtype"),
    [
        pytest.param((1, 5), 20, {}, torch.float32, id="few"),
        pytest.param((2, 6), 20, {"has_least": True, "propagate": True}, torch.float64, id="few of their own"),
        pytest.param((2, 170), 20, {"has_least": True}, torch.float32, id="more than steps"),
        pytest.param((1, 40), 150, {}, torch.float64, id="as long as the series"),
    ],
)
def test_queries_against_a_loop(shape, longest, options, dtype, backend):
    check_queries(tied(150, 2, dtype=dtype).T, queries(shape, 150, longest, **options), backend)


@pytest.mark.parametrize(("count", "longest"), [(20, 700), (400, 700), (60, 5000)])
def test_queries_of_a_long_series(count, longest, fast_backend):
    check_queries(tied(2, 16_000), queries((2, count), 16_000, longest, has_least=True), fast_backend, [0.3])


@pytest.mark.parametrize("count", [4, 50])
def test_queries_under_transforms(count, fast_backend):
    x, tangent, windows = (
        tied(3, 60, dtype=torch.float64),
        torch.randn(3, 60).double(),
        queries((3, count), 60, 9, True),
    )
    there, (series, direction) = put(windows, fast_backend), fast_backend.put(x, tangent)

    def call(x, low=there.low, high=there.high, own=there.own, least=there.least):
        its = there._replace(low=low, high=high, own=own, least=least)
        return ops.quantiles(x, [0.4], its)[..., 0] + ops.ranks(x, its)

    def loop(x):
        return by_loop(linear(0.4), x, windows) + by_loop(average_rank, x.detach(), windows)

    want = torch.autograd.functional.jvp(loop, x, tangent)
    assert_matches(torch.vmap(call)(series, there.low, there.high, there.own, there.least), want[0])
    assert_matches(torch.compile(call, fullgraph=True, backend="aot_eager")(series), want[0])
    value, slope = torch.func.jvp(call, (series,), (direction,))
    assert_matches(value, want[0])
    is_finite = want[0].isfinite()
    assert_matches(slope.cpu()[is_finite], want[1][is_finite])
