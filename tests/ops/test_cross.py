"""The op `cross` under torch's transforms, in exports and in streams."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev, vmap

import trollfn
from bench.rows import RALLY
from tests.ops.test_deployment import decomposed
from tests.support.cases import assert_matches, gappy, gradients

# Each takes a [series, time] tensor, and its groups or None.
FUNCTIONS = {
    "zscore": lambda x, ids: trollfn.cross_zscore(x, groups=ids),
    "mean": lambda x, ids: trollfn.cross_mean(x, groups=ids),
    "max": lambda x, ids: trollfn.cross_max(x, groups=ids),
    "quantile": lambda x, ids: trollfn.cross_quantile(x, [0.3, 0.8], groups=ids).sum(0),
    "rank": lambda x, ids: x * trollfn.cross_rank(x, groups=ids),
    "spearman": lambda x, ids: x * trollfn.cross_spearman(x, x.sin(), groups=ids),
    "ols": lambda x, ids: trollfn.cross_ols(x, [x.sin()], groups=ids).residual,
    "wide ols": lambda x, ids: trollfn.cross_ols(x, [(k * x).cos() for k in range(6)], ridge=0.1, groups=ids).residual,
    "statistic": lambda x, ids: trollfn.cross_statistic(RALLY, x, groups=ids),
}
IDS = torch.tensor([5, 2, 5, 5, 2, 2, 5])
every_function = pytest.mark.parametrize("name", FUNCTIONS)
with_and_without_groups = pytest.mark.parametrize("ids", [None, IDS], ids=["all", "groups"])


@every_function
@with_and_without_groups
def test_vmap_and_both_modes_of_derivative(name, ids, native):
    batch, ids = native.put(gappy(3, 7, 2, missing=0)), ids if ids is None else native.put(ids)

    def function(x):
        return FUNCTIONS[name](x, ids)

    assert_matches(vmap(function, in_dims=2)(batch.permute(1, 2, 0)), function(batch))
    slopes = gradients(lambda x: function(x).sin(), [batch], torch.ones_like(batch))[0]
    assert_matches(vmap(grad(lambda x: function(x).sin().sum()))(batch), slopes, 1e-9)
    assert_matches(jacfwd(function)(batch[0]), jacrev(function)(batch[0]), 1e-9)


def test_vmap_over_the_groups_alone(native):
    x, ids = native.put(gappy(7, 2), torch.stack([IDS, torch.arange(7) // 2]))
    for function in (FUNCTIONS["rank"], FUNCTIONS["mean"]):
        assert_matches(vmap(function, (None, 0))(x, ids), torch.stack([function(x, each) for each in ids]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zscore", "quantile", "wide ols"])
def test_gradcheck(name):
    x = gappy(7, 1, missing=0).requires_grad_()
    assert gradcheck(FUNCTIONS[name], (x, IDS), check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(FUNCTIONS[name], (x, IDS), fast_mode=True)


def every_result(x, ids):
    calls = {"zscore": ids, "mean": None, "quantile": None, "spearman": ids, "ols": None, "statistic": ids}
    return torch.stack([FUNCTIONS[name](x, each) for name, each in calls.items()])


@pytest.mark.slow
def test_compiles_to_one_graph_for_any_shape():
    compiled = torch.compile(every_result, fullgraph=True, dynamic=True, backend="aot_eager")
    for series, stance in ((9, "default"), (14, "fail_on_recompile")):
        x, ids, cotangent = gappy(series, series - 5, missing=0), torch.arange(series) % 2, torch.randn(6, series, 1)
        with torch.compiler.set_stance(stance):
            got, want = (
                gradients(lambda x, f=each, ids=ids: f(x, ids), [x], cotangent.expand(-1, -1, series - 5))[0]
                for each in (compiled, every_result)
            )
        assert_matches(got, want)


@pytest.mark.slow
def test_inductor_takes_an_expanded_result():
    def function(x):
        return (x - trollfn.cross_mean(x)).clamp(*trollfn.cross_quantile(x, [0.2, 0.9]))

    x = gappy(9, 4)
    assert_matches(torch.compile(function, fullgraph=True)(x), function(x))


@pytest.mark.slow
def test_an_export_runs_without_trollfn():
    def function(x, ids):
        options = {"across": -1, "groups": ids}
        return trollfn.cross_zscore(x, **options), trollfn.cross_max(x, **options), trollfn.cross_rank(x, across=-1)

    small, large = ((gappy(steps, 6).float(), torch.randint(2, (steps, 6))) for steps in (3, 7))
    program = decomposed(function, small)
    assert not [node for node in program.graph.nodes if getattr(node.target, "namespace", None) == "trollfn"]
    assert_matches(torch.stack(program.module()(*large)), torch.stack(function(*large)), 1e-4)


def test_a_stream_keeps_no_state_for_them():
    def factor(x):
        return trollfn.rolling_mean(trollfn.cross_rank(trollfn.diff(x), groups=IDS), 3)

    x = gappy(7, 30)
    trollfn.testing.assert_streams(factor, x)
    assert len(trollfn.stream(factor, x)[1]) == 2
    result, state = trollfn.stream(trollfn.cross_corr, x, x.exp(), min_periods=2)
    assert_matches(result, trollfn.cross_corr(x, x.exp(), min_periods=2))
    assert state == {}


@every_function
def test_a_replayed_call_follows_its_groups(name, native):
    x = native.put(gappy(12, 3, missing=0))
    for count in (2, 2, 2, 3, 1):
        ids = native.put(torch.arange(12) % count)
        want = torch.empty_like(x)
        for each in range(count):
            want[ids == each] = FUNCTIONS[name](x[ids == each], None)
        assert_matches(FUNCTIONS[name](x, ids), want, 1e-9)
