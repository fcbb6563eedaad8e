"""Inputs on which other libraries have gone wrong. The expected values come from exact arithmetic."""

import json
import math
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import trollfn
from tests.support.cases import BY_ID, each_case

HARD = json.loads(Path(__file__).with_name("hard_inputs.json").read_text())
OF_SQUARES = ("std", "zscore", "skew", "kurt", "cov", "corr", *trollfn.Regression._fields)


def dtype_of(hard):
    return getattr(torch, hard["dtype"])


def tensor(values, dtype):
    return torch.tensor([float(each) if isinstance(each, str) else each for each in values], dtype=dtype)


@pytest.mark.parametrize("hard", HARD, ids=lambda hard: hard["id"])
def test_hard_input(hard, backend):
    inputs = [tensor(values, dtype_of(hard)).to(backend.device) for values in hard["inputs"]]
    options = {key: getattr(torch, value) if key.endswith("dtype") else value for key, value in hard["kwargs"].items()}
    options |= {
        key: torch.tensor(hard[key], device=backend.device) for key in ("times", "segments", "weights") if key in hard
    }
    got = getattr(trollfn, hard["fn"])(*inputs, **options).double().cpu()
    want = tensor(hard["expected"], torch.float64)
    torch.testing.assert_close(got, want, rtol=hard["rtol"], atol=hard["atol"], equal_nan=True, msg=hard["why"])


def panel(dtype):
    """Every hard series of `dtype`, a row each, and a partner for each row."""
    rows = [tensor(values, dtype) for hard in HARD if dtype_of(hard) == dtype for values in hard["inputs"]]
    series = pad_sequence(rows, batch_first=True, padding_value=math.nan)
    return series, pad_sequence([row.roll(1) for row in rows], batch_first=True, padding_value=math.nan)


def size_of_terms(case, x, y, options):
    """What an error is measured against, beside the answer: where terms cancel, their size."""
    shared = {name: value for name, value in options.items() if name not in case.statistic.variants[0]}

    def of(name, *series):
        return BY_ID[f"{case.family}_{name}"].expected(*series, **shared).nan_to_num(0)

    if case.name in ("skew", "kurt", "corr", "zscore", "r2"):
        return 1
    if case.name in ("sum", "mean", "decay_linear", "weighted_sum", "weighted_mean"):
        return case.expected(x.abs(), **options).nan_to_num(0)
    if case.name in ("median", "quantile", "intercept"):
        return of("max", x.abs())
    if case.name == "cov":
        return of("std", x + 0 * y) * of("std", y + 0 * x)
    if case.name in ("slope", "residual"):
        return of("std", x) / (of("std", y) if case.id.endswith("slope_on_series") else 1)
    return 0


def is_right(case, got, x, y, options):
    want, tolerance = case.expected(x, y, **options), 1e-11 if x.dtype == torch.float64 else 1e-5
    close = (got.cpu() - want).abs() <= tolerance * (want.abs() + size_of_terms(case, x, y, options))
    return close | (got.cpu() == want.to(got.dtype)) | (got.cpu().isnan() & want.isnan())


@each_case(family="rolling expanding ewm")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_what_is_hard_for_one_statistic_suits_all(case, dtype, backend):
    if backend.interpreted and case.family == "expanding":
        pytest.skip("it shares its states with the rolling statistic")
    x, y = panel(dtype)
    by_family = {"rolling": {"min_periods": 0}, "ewm": {"alpha": 0.5, "adjust": case.name == "sum"}}
    options = case.options(5, **by_family.get(case.family, {}))
    assert is_right(case, case(*backend.put(x, y), **options), x, y, options).all()


@each_case(where=lambda case: case.name in OF_SQUARES)
def test_squares_that_overflow_in_float32(case, backend):
    scales = torch.tensor([[1e19, 1e19], [1e24, 1e24], [1, 2e19], [2e19, 1], [1, 1e24], [1e24, 1]])
    x, y = scales.T[..., None] * torch.randn(2, 6, 16)
    options = case.options(5)
    assert is_right(case, case(*backend.put(x, y), **options), x, y, options).all()


@each_case(where=lambda case: case.name in ("sum", "mean", "std", "median", "decay_linear", "max", "cov"))
def test_large_integers_do_not_wrap_round(case, backend):
    x, y = torch.randint(2**62, 2**63 - 1, (2, 16)) * torch.tensor([[1], [-1]])
    options = case.options(5, **({"acc_dtype": torch.float64} if case.name in ("std", "cov") else {}))
    assert is_right(case, case(*backend.put(x, y), **options), x, y, case.options(5)).all()
