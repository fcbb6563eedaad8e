"""What users stored with the first release keeps working.

Running this module wrote the files, at that release with torch 2.11. They are never written again.
"""

import math

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from tests.released import DATA
from tests.support.cases import needs_torch

PROGRAM = DATA / "exported_1.pt2"
RECORD = DATA / "recorded_1.pt"

X = (torch.arange(3 * 14, dtype=torch.float64).reshape(3, 14) ** 2).sin() + 100
X[0, 2], X[1, 1], X[1, 4], X[2, :8] = math.nan, 0, math.inf, math.nan
Y = (torch.arange(3 * 14, dtype=torch.float64).reshape(3, 14) ** 3).cos()
STREAMED = [
    *(f"expanding_{name}" for name in ("count", "mean", "prod", "std", "skew", "kurt", "corr", "linregress")),
    *(f"expanding_{name}" for name in ("min", "max", "argmin", "argmax", "first", "last")),
    *("ffill", "ewm_sum", "ewm_mean", "ewm_zscore", "ewm_corr", "rolling_var"),
]


def step(name, x, y, state, **options):
    options |= {"ewm": {"span": 4}, "rolling": {"window": 4}}.get(name.split("_")[0], {})
    return trollfn.stream(getattr(trollfn, name), *[x, y][: 1 + name.endswith("corr")], state=state, **options)


class EveryOp(torch.nn.Module):
    def forward(self, x, y, states):
        times, ids = torch.arange(7) ** 2, torch.arange(7) // 4
        results = [
            trollfn.rolling_stats(x, 3, ("count", "mean", "prod", "zscore", "kurt", "max", "argmin"), min_periods=1),
            tuple(trollfn.rolling_linregress(x, 9, x=y, times=times)),
            trollfn.rolling_decay_linear(x, 4, center=True, min_periods=2, segments=ids),
            trollfn.rolling_mad(x, 3, nan_policy="propagate", fill_value=-1.0),
            trollfn.bfill(x),
            trollfn.rolling_quantile(x, 3, [0.2, 0.7], min_periods=1),
            trollfn.expanding_rank(x),
            trollfn.rolling_weighted_mean(x, y[0, :3].exp()),
            trollfn.ewm_cov(x, y, span=y * y + 2, adjust=False),
            trollfn.ewm_std(x, halflife=3.0, times=times, segments=ids),
            trollfn.pct_change(x),
            trollfn.affine_scan(0.5, y, initial=1.0),
            trollfn.chan_merge(trollfn.Moments.of(x, 4), trollfn.Moments.of(y, 4))[3:],
        ]
        for name, state in states.items():
            result, state = step(name, x[:, :3], y[:, :3], state)
            results += [tuple(pytree.tree_leaves(each)) for each in (result, step(name, x[:, 3:], y[:, 3:], state)[0])]
        return pytree.tree_leaves(results)


def first_states():
    return {name: step(name, X[:, :7], Y[:, :7], None)[1] for name in STREAMED}


def results_and_gradients(module, states):
    inputs = [each[:, 7:].clone().requires_grad_() for each in (X, Y)]
    results = module(*inputs, states)
    return results, torch.autograd.grad(sum(each.nan_to_num(0, 0, 0).atan().sum() for each in results), inputs)


def other_streams():
    """Beside those of `test_stream`: in float32, propagating NaN, and before any value."""
    for name in STREAMED:
        yield f"{name} in float32", name, X.float(), 7, {}
        yield f"{name} before any value", name, X, 0, {}
        if name.startswith("expanding"):
            yield f"{name} propagating", name, X, 7, {"nan_policy": "propagate"}


def stored(schemas):
    """An exported program holds no op of a derivative."""
    return {name: schema for name, schema in schemas.items() if "_backward" not in name and "_jvp" not in name}


def schemas():
    return {name: str(getattr(torch.ops.trollfn, name).default._schema) for name in torch.ops.trollfn}


@pytest.fixture(scope="module")
def record():
    return torch.load(RECORD, weights_only=True)


def test_every_op_keeps_its_schema(record):
    assert len(record["schemas"]) == 18
    assert stored(record["schemas"]).items() <= schemas().items()


@needs_torch("2.11", "to read this archive")
@pytest.mark.parametrize("states", ["saved", "new"])
def test_an_exported_program_gives_what_it_gave(states, record):
    states = record["first states"] if states == "saved" else first_states()
    got = results_and_gradients(torch.export.load(PROGRAM).module(), states)
    torch.testing.assert_close(got, record["results and gradients"], rtol=1e-8, atol=1e-9, equal_nan=True)


def test_a_saved_state_carries_on(record):
    for label, name, x, cut, options in other_streams():
        y = Y.to(x.dtype)
        got = step(name, x[:, cut:], y[:, cut:], record["states"][label], **options)[0]
        want = pytree.tree_map(lambda each, cut=cut: each[:, cut:], step(name, x, y, None, **options)[0])
        torch.testing.assert_close(got, want, equal_nan=True, msg=label)


def save(module, states, path):
    program = torch.export.export(module, (X[:, 7:].clone(), Y[:, 7:].clone(), states))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)
    return program


if __name__ == "__main__":
    program = save(EveryOp(), first_states(), PROGRAM)
    contents = {
        "schemas": schemas(),
        "first states": first_states(),
        "results and gradients": results_and_gradients(program.module(), first_states()),
        "states": {
            label: step(name, x[:, :cut], Y[:, :cut].to(x.dtype), None, **options)[1]
            for label, name, x, cut, options in other_streams()
        },
    }
    torch.save(contents, RECORD)
