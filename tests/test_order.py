"""What is particular to quantiles and ranks."""

import math

import pandas as pd
import pytest
import torch

import trollfn
from tests.cases import BY_ID, assert_matches, awkward, check_against_oracle, each_case, gappy, gradients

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
