"""Results that earlier releases pickled still load, and so does a pickled `Statistic`.

Running this file at a release, with the release's number as its argument, wrote that release's data.
"""

import pickle
import sys
from pathlib import Path

import pytest
import torch

import trollfn
from tests.support.cases import needs_torch

X = torch.arange(12.0, dtype=torch.float64).sin()


def results(release):
    found = {"Regression": trollfn.rolling_linregress(X, 4), "Moments": trollfn.Moments.of(X, 3)}
    if release > 1:
        found["Fit"] = trollfn.rolling_ols(X, [X.exp()], 5)
        found["FitWithStderr"] = trollfn.rolling_ols(X, [X.exp()], 5, stderr=True)
    return found


def data(name):
    return Path(__file__).with_name("data") / name


@pytest.mark.parametrize("release", [1, 2, 3])
@pytest.mark.parametrize("weights_only", [False, True])
def test_results_load(release, weights_only):
    loaded = torch.load(data(f"results_{release}.pt"), weights_only=weights_only)
    assert all(type(each) is getattr(trollfn, name) for name, each in loaded.items())
    torch.testing.assert_close(loaded, results(release), equal_nan=True)


def test_results_load_before_trollfn_is_imported():
    from tests.support.processes import run_python

    code = "import sys, torch; print(*torch.load(sys.argv[1], weights_only=False))"
    assert run_python("-c", code, data("results_2.pt")).split() == list(results(2))


@needs_torch("2.13", "to read its own part of these pickles")
@pytest.mark.parametrize("release", [2, 3])
def test_a_statistic_loads(release):
    statistic = pickle.loads(data(f"statistic_{release}.pickle").read_bytes())
    for each in (statistic, pickle.loads(pickle.dumps(statistic))):
        torch.testing.assert_close(trollfn.expanding_statistic(each, X), -X.abs().cumsum(0))


def test_new_pickles_name_no_private_module():
    assert b"trollfn._" not in pickle.dumps(results(2))


if __name__ == "__main__":
    number = int(sys.argv[1])
    torch.save(results(number), data(f"results_{number}.pt"))
    if number > 1:
        statistic = trollfn.Statistic(torch.abs, torch.add, torch.neg)
        data(f"statistic_{number}.pickle").write_bytes(pickle.dumps(statistic))
