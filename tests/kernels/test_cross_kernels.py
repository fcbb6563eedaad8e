"""The kernels that work across series, at the sizes where they take another way, against tensor operations."""

import math

import pytest
import torch

import trollfn
from tests.support.cases import assert_matches, gappy, gradients


@pytest.fixture(params=["llvm", "triton"])
def compiled(request):
    return request.getfixturevalue("compiled_cpu" if request.param == "llvm" else "kernels")


def by_tensor_operations(work, monkeypatch):
    with monkeypatch.context() as reference:
        reference.setenv("TROLLFN_BACKEND", "tensor")
        return work()


# As int16, the first ids are the least, the greatest and the one that pads a GPU's rows. The others must be renumbered.
IDS = {"close": [2**15, 2**15 - 1, 2**16 - 1, 0], "far apart": [0, 2**16, -(2**63), 2**63 - 1]}


@pytest.mark.parametrize(
    ("series", "steps", "ids"),
    [(5, 19, "close"), (75, 3, None), (210, 2, "far apart"), (700, 1, "close"), (5000, 1, None), (8192, 1, "close")],
)
def test_ranks(series, steps, ids, compiled, monkeypatch):
    x = gappy(series, steps, dtype=torch.float32).round(decimals=2)
    x[:5, 0] = torch.tensor([0.0, -0.0, math.inf, -math.inf, 1e-45])
    groups = ids and torch.tensor(IDS[ids])[torch.randint(4, x.shape)]
    rules = [{"pct": True, "min_periods": int(0.9 * series) // (4 if ids else 1), "fill_value": 0.0}]
    rules += [{"nan_policy": "propagate", "method": "max", "min_periods": series // 4, "fill_value": 0.0}] * (steps > 1)
    for options in rules:
        x[:, 0] = x[:, 0].nan_to_num(1, math.inf, -math.inf) if "nan_policy" in options else x[:, 0]
        want = by_tensor_operations(lambda o=options: trollfn.cross_rank(x, groups=groups, **o), monkeypatch)
        assert_matches(trollfn.cross_rank(compiled.put(x), groups=ids and compiled.put(groups), **options), want, 1e-7)


@pytest.mark.parametrize(("steps", "count"), [(3, 0), (1, 9), (70, 2)])
def test_moments_through_several_levels_and_the_float64_fallback(steps, count, compiled, monkeypatch):
    monkeypatch.setattr("trollfn._backends.cross._FOLD", 3)
    if compiled.name == "triton":
        monkeypatch.setattr("trollfn_kernels.triton.kernels.groups.BLOCK", 8)
    x, cotangent, groups = gappy(23, steps, dtype=torch.float32), torch.randn(23, steps), torch.arange(23) ** 2 % 11
    scale = torch.ones(steps).index_fill(0, torch.tensor(0), 1e25)

    def results(x):
        def zscore(x):
            return trollfn.cross_zscore(x, groups=groups.to(x.device) % count if count else None)

        return torch.stack([zscore(x).cpu(), scale * gradients(zscore, [x], cotangent)[0].cpu()])

    want = by_tensor_operations(lambda: results((x * scale).double()), monkeypatch)
    assert_matches(results(compiled.put(x * scale)), want, 1e-4)


def test_changing_groups_that_are_sorted_by_counting(compiled, monkeypatch):
    monkeypatch.setattr("trollfn._ops.indexing.grouping._LEAST_COUNTED", 0)
    x, groups = gappy(260, 17, dtype=torch.float32), torch.tensor([-2, -1, 1, 2])[torch.randint(4, (260, 17))]
    groups[:, :2] = groups[:, :2].clamp(min=1)  # No step has the id 0, and these also lack the least ones.
    want = by_tensor_operations(lambda: trollfn.cross_zscore(x.double(), groups=groups), monkeypatch)
    for _ in range(1 if compiled.interpreted else 3):
        assert_matches(trollfn.cross_zscore(compiled.put(x), groups=compiled.put(groups)), want, 1e-5)


def test_a_cuda_graph_replays_with_other_groups(gpu):
    x, groups = gpu.put(gappy(300, 40, dtype=torch.float32), torch.arange(300) % 3)

    def results():
        return torch.stack([each(x, groups=groups) for each in (trollfn.cross_rank, trollfn.cross_zscore)])

    results()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = results()
    groups.copy_(torch.arange(300) % 7 * 2**20)
    graph.replay()
    assert_matches(replayed, results(), 1e-5)
