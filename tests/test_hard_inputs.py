"""Inputs on which other libraries have gone wrong. The expected values come from exact arithmetic."""

import json
from pathlib import Path

import pytest
import torch

import trollfn

HARD = json.loads(Path(__file__).with_name("hard_inputs.json").read_text())


def tensor(values, dtype):
    return torch.tensor([float(each) if isinstance(each, str) else each for each in values], dtype=dtype)


@pytest.mark.parametrize("hard", HARD, ids=lambda hard: hard["id"])
def test_hard_input(hard, backend):
    inputs = [tensor(values, getattr(torch, hard["dtype"])).to(backend.device) for values in hard["inputs"]]
    options = {key: getattr(torch, value) if key == "acc_dtype" else value for key, value in hard["kwargs"].items()}
    if "times" in hard:
        options["times"] = torch.tensor(hard["times"], device=backend.device)
    got = getattr(trollfn, hard["fn"])(*inputs, **options).double().cpu()
    want = tensor(hard["expected"], torch.float64)
    torch.testing.assert_close(got, want, rtol=hard["rtol"], atol=hard["atol"], equal_nan=True, msg=hard["why"])
