"""A list that could never be worked through is refused before any of it is read."""

import numpy as np
import pytest
import torch

import trollfn
import trollfn.numpy as tn

X, TIMES = torch.ones(5), torch.arange(5)
CALLS = [
    ("window", lambda many: trollfn.rolling_mean(X, many)),
    ("window", lambda many: trollfn.rolling_cov_matrix(X[None], many, times=TIMES)),
    ("min_periods", lambda many: trollfn.rolling_mean(X, [2, 3], min_periods=many)),
    ("q", lambda many: trollfn.expanding_quantile(X, many)),
    ("window", lambda many: trollfn.stream(trollfn.rolling_mean, X, window=many)),
    ("window", lambda many: trollfn.stream(trollfn.rolling_mean, X, window=many, times=TIMES, capacity=3)),
    ("q", lambda many: trollfn.stream(lambda x: trollfn.rolling_quantile(x, 2, many), X)),
    ("q", lambda many: tn.rolling_quantile(X.numpy(), 2, many)),
]


@pytest.mark.parametrize(
    "many", [range(1, 10**12), range(1, 10**30), np.broadcast_to(1, 10**12)], ids=["range", "beyond len", "array"]
)
@pytest.mark.parametrize(("argument", "call"), CALLS)
def test_endless_lists(argument, call, many):
    with pytest.raises(ValueError, match=f"{argument} must list at most 100,000 values"):
        call(many)


def test_endless_windows_of_datetimes():
    with pytest.raises(ValueError, match="window must list at most 100,000 values"):
        tn.rolling_mean(X.numpy(), range(1, 10**12), times=TIMES.numpy().astype("datetime64[s]"))


def test_the_limit_is_the_stated_one():
    assert trollfn.rolling_stats(X, 2, ["sum"] * 100_000)["sum"][-1] == 2
    with pytest.raises(ValueError, match="stats must list at most 100,000 values"):
        trollfn.rolling_stats(X, 2, ["sum"] * 100_001)
