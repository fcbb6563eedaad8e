"""Exported programs that run without trollfn, in torch and in ONNX Runtime."""

import math

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from bench.rows import RALLY
from tests.support.cases import EPOCH, arrivals, assert_matches, gappy, needs_torch, packed
from tests.support.processes import run_python
from tests.support.steps import damped
from trollfn._stats import arithmetic

STEPS = 12
SOME = {"min_periods": 2}
# Each takes two series, times and ids.
FAMILIES = {
    "moments": lambda x, y, times, ids: [trollfn.rolling_std(x, 4, **SOME), trollfn.expanding_mean(x)],
    "shape": lambda x, y, times, ids: [trollfn.rolling_skew(1e14 * x, 3)],
    "product": lambda x, y, times, ids: [trollfn.rolling_prod(x, 3, **SOME)],
    "pairs": lambda x, y, times, ids: [trollfn.rolling_cov(x, y, 4, **SOME)],
    "selections": lambda x, y, times, ids: [trollfn.rolling_argmax(x, 4, **SOME), trollfn.ffill(x)],
    "order": lambda x, y, times, ids: [trollfn.rolling_median(x, 3, **SOME), trollfn.rolling_rank(x.round(), 3)],
    "passes": lambda x, y, times, ids: [
        trollfn.rolling_mad(x, 4, **SOME),
        trollfn.rolling_nunique(x.round(), 4, **SOME),
        trollfn.rolling_weighted_mean(x, torch.arange(1.0, 4), **SOME),
    ],
    "robust": lambda x, y, times, ids: [trollfn.rolling_spearman(x, y, 5, min_periods=3)],
    "exponential": lambda x, y, times, ids: [trollfn.ewm_var(x, span=4, segments=ids)],
    "lags": lambda x, y, times, ids: [trollfn.pct_change(x, segments=ids), trollfn.diff(times)],
    "fit": lambda x, y, times, ids: [trollfn.rolling_ols(y, [x], 6, min_periods=4).coefficients],
    "matrix": lambda x, y, times, ids: [trollfn.rolling_cov_matrix(torch.stack([x, y], 1), 3, **SOME)],
    "own": lambda x, y, times, ids: [trollfn.rolling_statistic(RALLY, x, [2, 4], **SOME)],
    "primitives": lambda x, y, times, ids: [
        trollfn.affine_scan(0.5, x.nan_to_num()),
        *trollfn.block_prefix_suffix("min", x.nan_to_num(), 5),
        trollfn.rolling_apply(lambda windows: windows.sum(-1), x, 3),
    ],
    "scan": lambda x, y, times, ids: [damped(x, 0.2, segments=ids, nan_policy="omit")],
    "times": lambda x, y, times, ids: [
        trollfn.rolling_sum(x, 5, times=times, center=True),
        trollfn.ewm_mean(x, halflife=3, times=times[0]),
        trollfn.rolling_max(x, 5, times=times, at=times[:, ::3] + 1),
    ],
    "windows as data": lambda x, y, times, ids: [
        trollfn.rolling_sum(x, 3, groups=ids, **SOME),
        trollfn.rolling_sum(x, ids + 3, segments=ids, step=8, **SOME),
    ],
    "integers": lambda x, y, times, ids: [trollfn.rolling_max(times, 3, min_periods=1, dtype=torch.int64) - EPOCH],
}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def inputs_for(batch, steps=STEPS):
    series = [gappy(batch, steps, dtype=torch.float32) for _ in range(2)]
    return *series, arrivals(batch, steps), packed(batch, steps, mean=4)


def decomposed(function, inputs):
    batch, size = torch.export.Dim("batch"), inputs[0].shape[:1]
    shapes = pytree.tree_map(lambda each: {0: batch} if each.shape[:1] == size else None, tuple(inputs))
    program = torch.export.export(Model(function), tuple(inputs), dynamic_shapes=(shapes,))
    return program.run_decompositions(trollfn.decompositions())


def in_onnx_runtime(program):
    pytest.importorskip("onnxruntime")
    return torch.onnx.export(program, dynamo=True, verbose=False)


def marks_of(family):
    return [pytest.mark.slow] * (family != "lags")


@pytest.mark.parametrize("family", [pytest.param(name, marks=marks_of(name)) for name in FAMILIES])
def test_each_family_with_a_dynamic_batch(family):
    function = FAMILIES[family]
    program, inputs = decomposed(function, inputs_for(3)), inputs_for(7)
    assert not [node for node in program.graph.nodes if getattr(node.target, "namespace", None) == "trollfn"]
    for run in (program.module(), in_onnx_runtime(program)):
        for got, want in zip(run(*inputs), function(*inputs), strict=True):
            assert got.dtype == want.dtype
            assert_matches(got, want, 1e-4)


def with_dynamic_length(function, inputs):
    shapes = tuple({1: torch.export.Dim.AUTO} for _ in inputs)
    return torch.export.export(Model(function), tuple(inputs), dynamic_shapes=(shapes,))


OF_ANY_LENGTH = {
    "exponential": lambda x: trollfn.ewm_mean(x, 0.01),
    "expanding": trollfn.expanding_max,
    "rolling": lambda x: trollfn.rolling_std(x, 40, **SOME),
    "order": lambda x: trollfn.rolling_median(x, 40, **SOME),
    "own": lambda x: trollfn.expanding_statistic(RALLY, x),
    "affine_scan": lambda x: trollfn.affine_scan(0.9, x),
    "scan": lambda x: damped(x, 0.2),
    "stream": lambda x: trollfn.stream(trollfn.ewm_mean, x, alpha=0.01)[0],
}


@pytest.mark.parametrize("name", OF_ANY_LENGTH)
def test_a_dynamic_length_works_in_trollfns_ops_and_is_not_decomposed(name):
    function, x = OF_ANY_LENGTH[name], gappy(2, 70, missing=0)
    program = with_dynamic_length(function, [x[:, :STEPS].clone()])
    assert_matches(program.module()(x), function(x))
    with pytest.raises(ValueError, match=r"dynamic length.*a stream's step"):
        program.run_decompositions(trollfn.decompositions())


def test_a_dynamic_window_is_not_decomposed():
    def function(x, other):
        return trollfn.rolling_sum(x, other.shape[0])

    shapes = ((None, {0: torch.export.Dim.AUTO}),)
    program = torch.export.export(Model(function), (gappy(2, 50), gappy(6)), dynamic_shapes=shapes)
    with pytest.raises(ValueError, match="dynamic window"):
        program.run_decompositions(trollfn.decompositions())


def test_the_batch_may_be_dynamic_where_it_is_the_last_axis():
    def function(x):
        moments = trollfn.Moments.of(x[0]), trollfn.Moments.of(x[1])
        return trollfn.ewm_mean(x, 0.1, dim=0) + trollfn.chan_merge(*moments).m2

    program = with_dynamic_length(function, [gappy(STEPS, 3)]).run_decompositions(trollfn.decompositions())
    assert_matches(program.module()(x := gappy(STEPS, 40)), function(x))


def test_a_remainder_is_exact_in_onnx():
    statistic = trollfn.Statistic(lambda x: x % 0.7, torch.add, lambda total: total)
    x = torch.tensor([[1e9, -1e9, 2.1], [3e38, 0.3, -0.3]])
    (got,) = in_onnx_runtime(decomposed(lambda x: trollfn.rolling_statistic(statistic, x, 1), [x]))(x)
    assert_matches(got, x.double() % torch.tensor(0.7).double(), 1e-7)


@pytest.mark.slow
def test_a_stream_step_with_its_state_as_inputs_and_outputs():
    def features(x, times):
        returns = trollfn.diff(x)
        timed = trollfn.rolling_max(x, 3, times=times)
        return trollfn.rolling_mean(returns, 3, **SOME) + trollfn.ewm_std(x, 0.3) + trollfn.expanding_var(x) + timed

    def step(x, times, state):
        return trollfn.stream(features, x, times, state=state, capacity=8)

    def start(batch, steps):
        x, _, times, _ = inputs_for(batch, steps)
        return x, times, step(x[:, :0], times[:, :0], None)[1]

    run, (x, times, state) = in_onnx_runtime(decomposed(step, start(3, 1))), start(5, STEPS)
    state, ticks = pytree.tree_leaves(state), []
    for at in range(STEPS):
        tick, *state = run(x[:, at : at + 1], times[:, at : at + 1], *state)
        ticks.append(tick)
    assert_matches(torch.cat(ticks, -1), features(x, times), 1e-5)


@pytest.mark.slow
@needs_torch("2.11", "to save a NaN among an op's arguments")
def test_a_saved_program_runs_where_trollfn_is_not_installed(tmp_path):
    inputs = inputs_for(2)
    torch.export.save(decomposed(FAMILIES["moments"], inputs), tmp_path / "model.pt2")
    torch.save(inputs, tmp_path / "inputs.pt")
    run_python(
        "-c",
        f"import os, sys, torch; sys.modules['trollfn'] = None; os.chdir({str(tmp_path)!r});"
        "torch.save(torch.export.load('model.pt2').module()(*torch.load('inputs.pt')), 'results.pt')",
    )
    assert_matches(torch.stack(torch.load(tmp_path / "results.pt")), torch.stack(FAMILIES["moments"](*inputs)), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_export_finds_the_same_exponents(dtype, monkeypatch):
    limits = torch.finfo(dtype)
    powers = torch.tensor([0, limits.tiny / 4, limits.tiny, 0.5, 1, 2**40, limits.max / 2, limits.max], dtype=dtype)
    x = torch.cat([powers, -powers.nextafter(powers * 0), torch.tensor([math.inf, math.nan, 3.7])])

    def results():
        below = arithmetic.power_of_two_below(x)
        factor, exponent = arithmetic.split_exponent(x)
        return (
            below,
            arithmetic.invert_power_of_two(below),
            factor,
            exponent,
            arithmetic.with_exponent(factor, exponent),
        )

    wanted = results()
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    for got, want in zip(results(), wanted, strict=True):
        assert_matches(got, want, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_a_direct_onnx_export_names_the_way(dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    with pytest.raises(RuntimeError, match=r"run_decompositions\(trollfn.decompositions\(\)\)"):
        torch.onnx.export(Model(trollfn.diff), (torch.ones(2, 5),), tmp_path / "model.onnx", dynamo=dynamo)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch no longer has it")
@pytest.mark.filterwarnings("ignore")
def test_tracing_works_or_names_the_way():
    x, other = gappy(2, 9), gappy(3, 14)
    for function in (
        trollfn.expanding_std,
        lambda x: trollfn.ewm_var(x, 0.3),
        lambda x: trollfn.rolling_median(trollfn.diff(x), 3),
    ):
        assert_matches(
            torch.jit.trace(lambda x, function=function: function(x), x, check_trace=False)(other), function(other), 0
        )
    for function in (
        lambda x: trollfn.rolling_mean(x, 3, step=8),
        lambda x: trollfn.rolling_weighted_mean(x, x[0, :3]),
        lambda x: trollfn.stream(trollfn.rolling_sum, x, window=3)[0],
    ):
        with pytest.raises(
            RuntimeError, match=r"torch\.jit\.trace cannot record this call\. Use torch\.export\.export"
        ):
            torch.jit.trace(function, x)
