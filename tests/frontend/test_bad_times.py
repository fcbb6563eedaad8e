"""Times that are too coarse or out of order are an error. Where nothing can raise, their series is NaN."""

import math

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
import trollfn.numpy as tn

X = torch.tensor([[1.0, 2, 4, 8, 16, 32], [3.0, 1, 4, 1, 5, 9]])
SECONDS = 1.79e9 + 100 * torch.arange(6, dtype=torch.float64)  # As float32 they lie on a grid of 128.
TOTAL = trollfn.Statistic(lambda x: x, torch.add, lambda total: total)
STREAMED = {
    "sum": lambda x, times, span: trollfn.rolling_sum(x, span, times=times, min_periods=2, fill_value=0.0),
    "median": lambda x, times, span: trollfn.rolling_quantile(x, span, [0.5], times=times)[0],
    "list": lambda x, times, span: trollfn.rolling_sum(x, [span + 2, span], times=times)[1],
    "tensor": lambda x, times, span: trollfn.rolling_sum(x, torch.full_like(x, span), times=times),
    "integers": lambda x, times, span: trollfn.rolling_max(x.int(), span, times=times, dtype=torch.int32),
    "fit": lambda x, times, span: trollfn.rolling_ols(x, [x * x], span, times=times, ridge=1.0).intercept,
    "apply": lambda x, times, span: trollfn.rolling_apply(lambda each: each.nansum(-1), x, span, times=times),
    "own": lambda x, times, span: trollfn.rolling_statistic(TOTAL, x, span, times=times),
    "matrix": lambda x, times, span: trollfn.rolling_cov_matrix(x[:, None], span, times=times[:, None], ddof=0)[
        ..., 0, 0
    ],
    "ewm": lambda x, times, span: trollfn.ewm_mean(x, halflife=span, times=times, min_periods=2, fill_value=0.0),
    "half-lives": lambda x, times, span: trollfn.ewm_mean(
        x, halflife=torch.full_like(x, span), times=times, adjust=False
    ),
    "ewm matrix": lambda x, times, span: trollfn.ewm_cov_matrix(
        x[:, None], halflife=span, times=times[:, None], bias=True
    )[..., 0, 0],
}
CALLS = {
    **STREAMED,
    "at": lambda x, times, span: trollfn.rolling_sum(x, span, times=times, at=torch.arange(3, device=x.device) * 20),
    "groups": lambda x, times, span: trollfn.rolling_sum(x, span, times=times, groups=torch.zeros_like(x).long()),
}
IN_ORDER = [0, 10, 20, 30, 40, 50]
FAULTS = {
    "falling": torch.tensor([IN_ORDER, [0, 10, 20, 15, 40, 50]]),
    "nan": torch.tensor([IN_ORDER, [0, 10, 20, math.nan, 40, 50]]),
    "coarse": torch.tensor([IN_ORDER, [0, 10, 20, 1e9, 1e9, 1e9]]),
}


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.fixture
def as_in_a_cuda_graph(monkeypatch):
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    for module in ("_frontend.bad_times", "_ops.indexing.times", "_ops.indexing.resolution", "_eager.times"):
        monkeypatch.setattr(f"trollfn.{module}.is_capturing", lambda tensor: True)


def decomposed(function, *inputs):
    return torch.export.export(Model(function), inputs).run_decompositions(trollfn.decompositions()).module()


def assert_second_series_unanswered(got, want):
    torch.testing.assert_close(got[0], want[0], equal_nan=True)
    assert (got[1].isnan() if got.is_floating_point() else got[1] == torch.iinfo(got.dtype).min).all()


@pytest.mark.parametrize("name", CALLS)
def test_coarse_times_are_refused(name):
    call, times = CALLS[name], SECONDS.expand(2, -1)
    call(X, times, 60)
    call(X, times.float(), 128)
    message = r"times is too coarse for a (window|halflife) of 127: .*float32 values lie 128 apart.*int64 or float64"
    with pytest.raises(ValueError, match=message):
        call(X, times.float(), 127)
    if name in STREAMED:
        with pytest.raises(ValueError, match=message):
            trollfn.stream(call, X, times.float(), 127, capacity=6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("size", [1.0, 1000.0, 1024.0, -1500.0])
def test_the_limit_is_the_spacing_of_the_dtype(dtype, size):
    times = torch.tensor([size], dtype=dtype)
    spacing = (times.abs().nextafter(times.abs() * 2) - times.abs()).item()
    assert trollfn.rolling_sum(torch.ones(1), spacing, times=times) == 1
    with pytest.raises(ValueError, match=r"too coarse.*int64.*float64"):
        trollfn.rolling_sum(torch.ones(1), math.nextafter(spacing, 0), times=times)


def test_queries_are_judged_by_their_own_dtype_and_window():
    at = torch.tensor([5.0, math.nan, 1.79e9 + 256])
    for window in (60, torch.tensor([200, 200, 60])):
        with pytest.raises(ValueError, match="at is too coarse for a window of 60"):
            trollfn.rolling_last(X, window, times=SECONDS, at=at)
    assert trollfn.rolling_last(X, torch.tensor([1, 1, 200]), times=SECONDS, at=at)[0, 2] == 4
    with pytest.raises(ValueError, match="times is too coarse for a window of 60"):
        trollfn.rolling_last(X, torch.tensor([0, 60, 200]), times=SECONDS.float(), at=at.double())


def test_transforms_and_arrays_refuse_too():
    def mean(times, window):
        return trollfn.rolling_mean(X, window, times=times)

    torch._dynamo.reset()
    compiled = torch.compile(mean, fullgraph=True, backend="aot_eager")
    for window in (200.0, 300.0):
        torch.testing.assert_close(compiled(SECONDS.float(), window), mean(SECONDS.float(), window))
    for call in (
        lambda: compiled(SECONDS.float(), 60.0),
        lambda: torch.vmap(mean, (0, None))(SECONDS.float()[None], 60),
        lambda: tn.ewm_mean(X.numpy(), halflife=60, times=SECONDS.numpy().astype(np.float32)),
    ):
        with pytest.raises(ValueError, match="too coarse"):
            call()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "sum" else pytest.mark.slow) for name in CALLS]
)
def test_a_decomposed_program_gives_nan(name):
    """Float times can have every fault, so one program serves. A window and a decay are tried on integers too."""
    for dtype in [torch.float32, torch.int64] if name in ("sum", "ewm") else [torch.float32]:
        sound = torch.tensor([IN_ORDER] * 2, dtype=dtype)
        program, want = decomposed(lambda x, times: CALLS[name](x, times, 25), X, sound), CALLS[name](X, sound, 25)
        torch.testing.assert_close(program(X, sound), want, equal_nan=True)
        for times in FAULTS.values() if dtype.is_floating_point else [FAULTS["falling"]]:
            assert_second_series_unanswered(program(X, times.to(dtype)), want)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", STREAMED)
def test_a_stream_stays_nan_where_nothing_can_raise(name, fault, as_in_a_cuda_graph):
    """The fourth tick is bad, and there are more good ones after it than the state remembers."""
    x, times = X.repeat(1, 2), torch.cat([FAULTS[fault], FAULTS[fault][[0, 0]] + 60], -1)
    want, state = STREAMED[name](x, times[[0, 0]], 25), None
    for tick in range(12):
        got, state = trollfn.stream(STREAMED[name], x[:, [tick]], times[:, [tick]], 25, state=state, capacity=3)
        if tick < 3:
            torch.testing.assert_close(got, want[:, [tick]], equal_nan=True)
        else:
            assert_second_series_unanswered(got, want[:, [tick]])


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (trollfn.rolling_mean, {"window": 5, "capacity": 1}),
        (trollfn.ewm_mean, {"halflife": 5}),
        (trollfn.ewm_mean, {"halflife": 5, "adjust": False}),
    ],
)
def test_a_stream_recovers_with_its_next_segment(function, options, dtype, as_in_a_cuda_graph):
    """The value at the time that is out of order is missing, which must not hide the fault."""
    x, state, results = torch.tensor([1, math.nan, 4, 4, 4, 8, 8]), None, []
    times, ids = torch.tensor([10, 5, 20, 30, 40, 0, 10], dtype=dtype), torch.tensor([0, 0, 0, 0, 0, 1, 1])
    for piece, their_times, their_ids in zip(x.split(1), times.split(1), ids.split(1), strict=True):
        result, state = trollfn.stream(function, piece, state=state, times=their_times, segments=their_ids, **options)
        results.append(result)
    torch.testing.assert_close(torch.cat(results), torch.tensor([1, *[math.nan] * 4, 8, 8]), equal_nan=True)


def both_families(x, times):
    return torch.stack([STREAMED[name](x, times, 25) for name in ("sum", "ewm")], 1)


def test_a_decomposed_tick():
    def step(x, times, state):
        return trollfn.stream(both_families, x, times, state=state, capacity=3)

    times = FAULTS["falling"]
    state, want = step(X[:, :3], times[:, :3], None)[1], both_families(X, times[[0, 0]])
    program = decomposed(step, X[:, [3]], times[:, [3]], state)
    for tick in range(3, 6):
        got, state = program(X[:, [tick]], times[:, [tick]], state)
        assert_second_series_unanswered(got, want[..., [tick]])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_cuda_graph_gives_nan(fault, gpu):
    def everything():
        streamed = trollfn.stream(both_families, x, times, capacity=4)[0]
        return [streamed, *[call(x, times, 25) for call in CALLS.values()]]

    x, times = gpu.put(X, FAULTS[fault][[0, 0]])
    want = everything()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = everything()
    graph.replay()
    torch.testing.assert_close(got, want, equal_nan=True)
    times.copy_(FAULTS[fault])
    graph.replay()
    pytree.tree_map(assert_second_series_unanswered, got, want)
