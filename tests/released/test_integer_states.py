"""Stream states of integer series, which both releases saved under keys that end in "of torch.float32", carry on.

Running this file as a script, with a release on the path, wrote that release's states. They are never written again.
"""

import sys

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.released import DATA

X = torch.tensor([[5, 9, 2, 14, 7, 7, 30, 11, 3, 8, 21, 4], [1, 6, 4, 3, 18, 2, 9, 9, 25, 12, 5, 16]])
CUT = 7
CALLS = {
    "rolling_sum": {"window": 3},
    "rolling_std": {"window": 4},
    "rolling_count": {"window": 9},
    "rolling_rank": {"window": 9, "min_periods": 2},
    "rolling_nunique": {"window": 4},
    "rolling_argmax": {"window": 4},
    "rolling_max": {"window": 4},
    "expanding_sum": {},
    "expanding_var": {},
    "expanding_max": {},
    "expanding_argmax": {},
    "expanding_argmin": {"ties": "newest"},
    "ewm_std": {"alpha": 0.3},
    "shift": {"periods": 2},
    "diff": {},
    "pct_change": {},
    "ffill": {},
}
DTYPES = (torch.int32, torch.int64)


def features(x):
    """Most of these calls take an earlier call's result, which used to be float32."""
    spread = trollfn.Statistic(
        lambda x: (x, x), lambda a, b: (a[0].minimum(b[0]), a[1].maximum(b[1])), lambda ends: ends[1] - ends[0]
    )
    change = trollfn.diff(x)
    return pytree.tree_leaves(
        [
            trollfn.rolling_mean(change, 3),
            trollfn.rolling_mean(x.float(), 3),
            trollfn.rolling_mean(x, 3, sample_weights=x.float()),
            trollfn.rolling_max(x, 3, fill_value=0, dtype=torch.int64),
            trollfn.rolling_spearman(x, change, 4),
            trollfn.expanding_var(change),
            trollfn.expanding_statistic(spread, change),
            tuple(trollfn.expanding_ols(change, [x])),
            trollfn.ewm_mean(change, 0.3),
        ]
    )


def saved(release):
    return torch.load(DATA / f"integer_states_{release}.pt", weights_only=True)


def carried_on(function, x, state, **options):
    results = []
    for piece in x[:, CUT:].split([1, 1, 3], -1):
        result, state = trollfn.stream(function, piece, state=state, **options)
        results.append(result)
    return pytree.tree_map(lambda *parts: torch.cat(parts, -1), *results)


@pytest.mark.parametrize("release", [1, 2])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_one_call_carries_on(name, dtype, release):
    function, x, state = getattr(trollfn, name), X.to(dtype), saved(release)[f"{name} {dtype}"]
    (key,) = state
    assert key.endswith("of torch.float32")
    want = function(X.double(), **CALLS[name])[:, CUT:]
    torch.testing.assert_close(carried_on(function, x, state, **CALLS[name]), want, equal_nan=True)
    assert list(state) == [key]


def test_calls_that_take_the_results_of_integers_carry_on():
    got = carried_on(features, X, saved(2)["features"])
    torch.testing.assert_close(got, [each[..., CUT:] for each in features(X)], equal_nan=True)


def test_a_compiled_tick_takes_an_old_state():
    def step(x, state):
        return trollfn.stream(trollfn.rolling_sum, x, window=3, state=state)[0]

    got = torch.compile(step, fullgraph=True, backend="eager")(X[:, CUT:], saved(1)["rolling_sum torch.int64"])
    assert got.tolist() == X.unfold(-1, 3, 1).sum(-1)[:, CUT - 2 :].tolist()


def test_floats_still_may_not_change_their_dtype():
    state = trollfn.stream(trollfn.expanding_sum, X.float())[1]
    with pytest.raises(ValueError, match="state must be from the same call"):
        trollfn.stream(trollfn.expanding_sum, X.double(), state=state)


if __name__ == "__main__":
    states = {
        f"{name} {dtype}": trollfn.stream(getattr(trollfn, name), X[:, :CUT].to(dtype), **options)[1]
        for name, options in CALLS.items()
        for dtype in DTYPES
    }
    if sys.argv[1] == "2":
        states["features"] = trollfn.stream(features, X[:, :CUT])[1]
    torch.save(states, DATA / f"integer_states_{sys.argv[1]}.pt")
