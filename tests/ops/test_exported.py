"""Exported programs that keep trollfn's ops: saving them, packaging them, and giving them the wrong tensors."""

import math
import re
from pathlib import Path

import pytest
import torch

import trollfn
from tests.support.cases import needs_torch
from tests.support.steps import damped


def exported(function, *inputs):
    module = type("Model", (torch.nn.Module,), {"forward": lambda self, *inputs: function(*inputs)})()
    return torch.export.export(module, inputs)


RESULTS = {
    "Regression": lambda x: trollfn.rolling_linregress(x, 9),
    "Fit": lambda x: trollfn.rolling_ols(x, [x.square()], 9),
    "FitWithStderr": lambda x: trollfn.expanding_ols(x, [x.square()], stderr=True),
    "Moments": lambda x: trollfn.chan_merge(trollfn.Moments.of(x), trollfn.Moments.of(x * 2)),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_program_that_returns_a_named_tuple_can_be_saved(name, tmp_path):
    x = torch.randn(2, 30)
    torch.export.save(exported(RESULTS[name], x), tmp_path / "program.pt2")
    got = torch.export.load(tmp_path / "program.pt2").module()(x)
    assert type(got) is getattr(trollfn, name)
    torch.testing.assert_close(got, RESULTS[name](x), equal_nan=True)


@pytest.mark.slow
@needs_torch("2.11", "to package custom ops")
def test_an_aot_inductor_package_takes_nan_and_infinity(tmp_path, monkeypatch):
    """This runs the manual's recipe, on a harder model than the manual's, so that one slow compile checks both."""
    capped = trollfn.Statistic(lambda x: x.clamp(max=math.inf), torch.add, lambda total: total)

    def features(x, times):
        return [
            trollfn.rolling_mean(x, 5),
            trollfn.rolling_median(x, 9, times=times, min_periods=2, fill_value=-math.inf),
            trollfn.ewm_std(x, 0.3),
            trollfn.diff(times),
            trollfn.rolling_statistic(capped, x, 3),
            damped(x, 0.2, nan_policy="omit"),
        ]

    inputs = torch.randn(2, 96), torch.arange(96) * 2
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    (recipe,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(recipe, names := {"torch": torch, "model": features, "inputs": inputs, "program": exported(features, *inputs)})
    torch.testing.assert_close(names["packaged"](*inputs), features(*inputs), equal_nan=True)


TWO_TENSORS = {
    "a second series": lambda x, y: trollfn.rolling_corr(x, y, 3),
    "weights": lambda x, y: trollfn.rolling_weighted_sum(x, y),
    "decays": lambda x, y: trollfn.ewm_mean(x, y),
    "segments": lambda x, y: trollfn.rolling_median(x, 3, segments=y.long()),
    "affine_scan": lambda x, y: trollfn.affine_scan(x, y),
    "scan": damped,
}


@pytest.mark.parametrize("function", TWO_TENSORS.values(), ids=TWO_TENSORS.keys())
def test_tensors_on_two_devices_are_refused(function, native):
    x, y = torch.rand(2, 9)
    module, other = exported(function, x, y).module(), "cuda" if native.device == "cuda" else "meta"
    for inputs in ((x, y.to(other)), (x.to(other), y)):
        with pytest.raises((ValueError, RuntimeError), match=r"one device|[Dd]evice mismatch"):
            module(*inputs)
    for inputs in ([x, y.to(other)], [x.to(other), y]):
        with pytest.raises(ValueError, match="one device"):
            torch.ops.trollfn.affine_scan(*inputs, None, False)
