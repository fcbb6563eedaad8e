"""What users stored with the third release, version 0.2.0, keeps working: its ops, and stream states of format 3.

Running this module wrote the files, at that release with torch 2.13. They are never written again.
"""

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.released import DATA
from tests.released import test_second_release as second
from tests.released.test_first_release import X, Y, results_and_gradients, save, schemas, stored
from tests.released.test_second_release import IDS, SPREAD, TIMES
from tests.support.cases import needs_torch

PROGRAM = DATA / "exported_3.pt2"
RECORD = DATA / "recorded_3.pt"
SYMBOLS = torch.arange(14) ** 2 % 5
LARGE = 2**60 + torch.arange(14) ** 3 % 11


def damped(carry, x):
    level, rises = carry
    return (0.7 * level + x.sin(), rises + (x > level)), level * rises


def recurrences(x, y):
    """The two means differ only in their inputs."""
    return [
        trollfn.rolling_mean(x / trollfn.shift(x) - 1, 3),
        trollfn.rolling_mean(y.abs().log1p(), 3),
        trollfn.ewm_std(trollfn.cross_zscore(y), 0.3),
        trollfn.scan(damped, (0.0, 0), y)[1],
        trollfn.affine_scan(0.5j, y).real,
    ]


def of_trades(x, symbols):
    calls = [(trollfn.rolling_std, 2), (trollfn.ewm_mean, 0.3), (trollfn.diff, 1)]
    return [trollfn.expanding_max(x, groups=symbols), *[call(x, size, groups=symbols) for call, size in calls]]


def of_integers(x):
    return [trollfn.expanding_argmax(x), trollfn.ewm_var(x, 0.3), trollfn.rolling_nunique(x, 4)]


def timed(x, times):
    return trollfn.rolling_mean(x, 5, times=times)


STREAMS = {
    "earlier calls": (second.features, (X, Y, TIMES, IDS), {"capacity": 6}),
    "recurrences": (recurrences, (X, Y), {}),
    "fused": (trollfn.fuse(recurrences), (X, Y), {}),
    "groups": (of_trades, (X, SYMBOLS), {"group_count": 5}),
    "large integers": (of_integers, (LARGE,), {}),
    "a grown capacity": (timed, (X, TIMES), {"capacity": 9}),
}


def piece(name, steps, state, **changes):
    function, series, options = STREAMS[name]
    return trollfn.stream(function, *[each[..., steps] for each in series], state=state, **options | changes)


def first_state(name):
    """The last piece is one tick, which is what a fused function compiles."""
    smaller = {"capacity": 4} if name == "a grown capacity" else {}
    return piece(name, slice(6, 7), piece(name, slice(6), None, **smaller)[1])[1]


class EveryOp(torch.nn.Module):
    def forward(self, x, y, states):
        times, groups = TIMES[:7], torch.tensor([7, 2, 7])
        results = [
            second.NewOps()(x, y, states["earlier calls"]),
            trollfn.stream(recurrences, x, y, state=states["recurrences"])[0],
            trollfn.rolling_stats(x, 3, ("count", "mean", "kurt", "argmin"), min_periods=1),
            trollfn.rolling_mad(x, 3, center=True),
            trollfn.rolling_trimmed_mean(x, 5, (0.0, 0.4), min_periods=2),
            trollfn.rolling_sum(x, 2.5, times=times.double()),
            trollfn.rolling_rank(LARGE[:7], 3),
            trollfn.affine_scan(0.5, y, initial=1.0),
            trollfn.chan_merge(trollfn.Moments.of(x, 4), trollfn.Moments.of(y, 4))[3:],
            [each(x, groups=groups) for each in (trollfn.cross_rank, trollfn.cross_median, trollfn.cross_std)],
            trollfn.cross_corr(x, y),
            trollfn.cross_statistic(SPREAD, x),
            tuple(trollfn.cross_ols(x, [y], ridge=0.1)),
        ]
        return pytree.tree_leaves(results)


def for_the_program(states):
    return {name: states[name] for name in list(STREAMS)[:2]}


@pytest.fixture(scope="module")
def record():
    return torch.load(RECORD, weights_only=True)


def test_every_op_keeps_its_schema(record):
    assert len(record["schemas"]) == 70
    assert stored(record["schemas"]).items() <= schemas().items()


@needs_torch("2.13", "to read this archive")
def test_an_exported_program_gives_what_it_gave(record):
    got = results_and_gradients(torch.export.load(PROGRAM).module(), for_the_program(record["states"]))
    torch.testing.assert_close(got, record["results and gradients"], rtol=1e-8, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("name", STREAMS)
def test_a_saved_state_carries_on(name, record):
    function, series, _ = STREAMS[name]
    assert all(key.startswith("format 3") for key in record["states"][name])
    want = pytree.tree_map(lambda each: each[..., 7:], function(*series))
    torch.testing.assert_close(piece(name, slice(7, None), record["states"][name])[0], want, equal_nan=True)


def test_a_series_that_was_to_join_starts_empty(record):
    got = trollfn.stream(trollfn.expanding_std, Y[:2, 7:], state=record["reindexed"])[0]
    want = torch.stack([trollfn.expanding_std(Y[0])[7:], trollfn.expanding_std(Y[1, 7:])])
    torch.testing.assert_close(got, want, equal_nan=True)


if __name__ == "__main__":
    states = {name: first_state(name) for name in STREAMS}
    program = save(EveryOp(), for_the_program(states), PROGRAM)
    contents = {
        "schemas": schemas(),
        "states": states,
        "reindexed": trollfn.reindex_state(trollfn.stream(trollfn.expanding_std, Y[:, :7])[1], [0, -1]),
        "results and gradients": results_and_gradients(program.module(), for_the_program(states)),
    }
    torch.save(contents, RECORD)
