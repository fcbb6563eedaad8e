"""What users stored with the second release keeps working: its new ops, and stream states of format 2.

Running this module wrote the files, at that release with torch 2.13. They are never written again.
"""

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.released import DATA
from tests.released.test_first_release import X, Y, results_and_gradients, save, schemas, stored
from tests.support.cases import needs_torch

PROGRAM = DATA / "exported_2.pt2"
RECORD = DATA / "recorded_2.pt"
TIMES, IDS = torch.arange(14) * 3 // 2, (torch.arange(14) + 6) // 9
SPREAD = trollfn.Statistic(
    lambda x: (x, x),
    lambda old, new: (old[0].minimum(new[0]), old[1].maximum(new[1])),
    lambda state: state[1] - 0.5 * state[0],
)


def features(x, y, times, ids):
    """Each new kind of state."""
    wide = [(y * k).cos() for k in range(1, 7)]
    return pytree.tree_leaves(
        [
            trollfn.rolling_std(x, 5, times=times, segments=ids),
            trollfn.rolling_mean(x, ids + 3, min_periods=1),
            trollfn.rolling_mean(x, 3, sample_weights=y * y),
            trollfn.expanding_var(x, sample_weights=y * y),
            trollfn.expanding_max_drawdown(x),
            trollfn.expanding_statistic(SPREAD, x),
            tuple(trollfn.expanding_ols(x, [y], ridge=0.1)),
            trollfn.ewm_ols(x, wide, 0.2, ridge=0.1).r2,
            trollfn.ewm_mean(x, 0.3, adjust=False, initial=1.0),
            trollfn.ewm_mean(x, halflife=3, times=times),
            trollfn.ewm_cov_matrix(y, 0.3)[:, 0, 1],
            trollfn.diff(times),
        ]
    )


def step(x, y, steps, state):
    return trollfn.stream(features, x, y, TIMES[steps], IDS[steps], state=state, capacity=6)


def first_state():
    return step(X[:, :7], Y[:, :7], slice(7), None)[1]


class NewOps(torch.nn.Module):
    def forward(self, x, y, state):
        times, ids = TIMES[:7], torch.arange(7) % 2
        results = [step(x, y, slice(7, None), state)[0], trollfn.ewm_corr_matrix(y, 0.3)]
        for asked in ({}, {"times": times, "at": times[::2] + 1}):
            options = {"window": 4, "min_periods": 2, **asked}
            results += [
                trollfn.rolling_statistic(SPREAD, x, **options),
                tuple(trollfn.rolling_ols(x, [y], ridge=0.1, **options)),
                trollfn.rolling_cov_matrix(y, **options),
                trollfn.rolling_trimmed_mean(x, proportion=0.25, **options),
                trollfn.rolling_median(x, **options),
                trollfn.rolling_rank(x, **options),
            ]
        results += [
            tuple(trollfn.ewm_ols(x, [y], 0.3, ridge=0.1)),
            trollfn.ewm_mean(x, halflife=3.0, times=times),
            trollfn.rolling_mean(x, [2, 4], min_periods=1),
            trollfn.rolling_mean(x, ids + 3, times=times),
            trollfn.rolling_sum(x, 2, groups=ids),
            trollfn.rolling_weighted_mean(x, y[0, :3].exp(), segments=IDS[:7], step=8, min_periods=1),
        ]
        return pytree.tree_leaves(results)


@pytest.fixture(scope="module")
def record():
    return torch.load(RECORD, weights_only=True)


def test_every_op_keeps_its_schema(record):
    assert len(record["schemas"]) == 59
    assert stored(record["schemas"]).items() <= schemas().items()


@needs_torch("2.13", "to read this archive")
def test_an_exported_program_gives_what_it_gave(record):
    got = results_and_gradients(torch.export.load(PROGRAM).module(), record["first state"])
    torch.testing.assert_close(got, record["results and gradients"], rtol=1e-8, atol=1e-9, equal_nan=True)


def test_a_saved_state_carries_on(record):
    got = step(X[:, 7:], Y[:, 7:], slice(7, None), record["first state"])[0]
    torch.testing.assert_close(got, [each[..., 7:] for each in features(X, Y, TIMES, IDS)], equal_nan=True)


if __name__ == "__main__":
    program = save(NewOps(), first_state(), PROGRAM)
    contents = {
        "schemas": schemas(),
        "first state": first_state(),
        "results and gradients": results_and_gradients(program.module(), first_state()),
    }
    torch.save(contents, RECORD)
