"""A whole feature function streams."""

import io
import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

import trollfn
from docs.examples.alpha158 import alpha158, daily_prices
from tests.api.test_custom import COMPOSED
from tests.streaming.test_stream import streams
from tests.support.cases import CASES, arrivals, assert_matches, each_case, gappy, gradients, packed
from trollfn.testing import assert_streams

SIZES = (0, 1, 1, 9, 0, 3, 1, 15)


def in_pieces(fn, series, sizes, step=trollfn.stream, **keywords):
    results, state, forms = [], None, set()
    for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        result, state = step(fn, *[each[..., slice(*ends)] for each in series], state=state, **keywords)
        results.append(result)
        forms.add(str(pytree.tree_map(lambda each: (each.shape, each.dtype), state)))
    assert len(forms) == 1
    return pytree.tree_map(lambda *parts: torch.cat(parts, -1), *results)


def features(price, volume, times, span=5):
    returns = trollfn.pct_change(trollfn.ffill(price))
    calm = trollfn.ewm_mean(trollfn.rolling_std(returns, 4, min_periods=2), span=span)
    return {
        "calm": calm - calm.nanmean(0),
        "flow": trollfn.rolling_sum(returns.sign() * volume, 6, times=times),
        "others": (trollfn.expanding_corr(price, volume), trollfn.expanding_statistic(COMPOSED, price)),
    }


def market(length=30):
    return gappy(3, length), gappy(3, length), arrivals(length)


def assert_same(got, want, tolerance=1e-9):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


# Ties and degenerate windows turn a difference in rounding into a jump, so these take only the raw series.
JUMPY = (
    "argmin",
    "argmax",
    "rank",
    "nunique",
    "zscore",
    "skew",
    "kurt",
    "corr",
    "slope",
    "intercept",
    "r2",
    "residual",
)
CALLS = st.tuples(
    st.sampled_from([case for case in CASES if streams(case)]),
    st.integers(2, 9),
    st.sampled_from(["", "", "times", "segments", "both"]),
    st.tuples(st.integers(0, 99), st.integers(0, 99)),
)


DRAWN = {
    "calls": st.lists(CALLS, min_size=1, max_size=5),
    "sizes": st.lists(st.sampled_from([0, 1, 1, 1, 2, 5, 13]), min_size=1, max_size=7),
    "seed": st.integers(0, 99),
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensor", "llvm"], indirect=True)
@settings(max_examples=60)
@given(**DRAWN)
def test_drawn_compositions_cut_at_random(backend, calls, sizes, seed):
    check_composition(backend, calls, sizes, seed)


@settings(max_examples=3)  # Each compiles dozens of kernels.
@given(**DRAWN)
def test_drawn_compositions_on_a_card(gpu, calls, sizes, seed):
    check_composition(gpu, calls, sizes, seed)


def check_composition(backend, calls, sizes, seed):
    def composed(x, y, times, ids):
        values = [x, y]
        for case, size, along, picks in calls:
            options = case.timed(times, size) if along in ("times", "both") and case.takes_times else case.options(size)
            options |= {"segments": ids} if along in ("segments", "both") else {}
            inputs = [x, y] if case.name in JUMPY else [values[each % len(values)] for each in picks]
            values.append(case(*inputs, **options).tanh() + x / 4 + 1)
        return torch.stack(values[2:])

    torch.manual_seed(seed)
    length = sum(sizes)
    *series, times, ids = backend.put(*gappy(2, 2, length), arrivals(length), packed(2, length, mean=12))
    got = in_pieces(composed, [*series, times, ids], sizes, capacity=40)
    assert_matches(got, composed(*series, times, ids), 1e-8)
    cotangent = torch.randn_like(got)
    by_pieces = gradients(lambda *each: in_pieces(composed, [*each, times, ids], sizes, capacity=40), series, cotangent)
    for pair in zip(by_pieces, gradients(lambda *each: composed(*each, times, ids), series, cotangent), strict=True):
        assert_matches(*pair, 1e-6)


def test_any_structure_and_keywords(backend):
    series = backend.put(*market())
    assert_same(in_pieces(features, series, SIZES, capacity=20, span=3), features(*series, span=3))


def test_a_module_and_its_parameters():
    class Trend(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.span, self.mix = torch.nn.Parameter(torch.tensor(4.0)), torch.nn.Linear(3, 2)

        def forward(self, x):
            return trollfn.rolling_max(self.mix(trollfn.ewm_mean(x, span=self.span).T).T, 3, min_periods=1)

    module, x = Trend().double(), gappy(3, 30, missing=0)
    got, want = in_pieces(module, [x], SIZES), module(x)
    assert_same(got, want)
    assert_same(*(torch.autograd.grad(each.sum(), list(module.parameters())) for each in (got, want)))


def test_calls_on_windows_and_inner_streams_keep_to_themselves():
    def nested(x):
        inner = trollfn.stream(trollfn.expanding_sum, x[None], dim=0)[0][0]
        return trollfn.rolling_apply(lambda w: trollfn.ewm_mean(w, 0.5)[..., -1], inner, 4) + trollfn.diff(x)

    x = gappy(3, 30)
    assert_same(in_pieces(nested, [x], SIZES), nested(x))
    assert len(trollfn.stream(nested, x)[1]) == 2


@pytest.mark.parametrize("compiled", ["step", "function"])
def test_one_compiled_graph_serves_every_tick(compiled, native):
    torch._dynamo.reset()
    series, results = native.put(*market(8)), []
    options = {"fullgraph": True, "backend": "aot_eager"}
    fn = torch.compile(features, **options) if compiled == "function" else features

    def step(chunks, state):
        return trollfn.stream(fn, *chunks, state=state, capacity=20)

    state = trollfn.stream(features, *[each[..., :0] for each in series], capacity=20)[1]
    step = torch.compile(step, **options) if compiled == "step" else step
    for tick in range(8):
        with torch._dynamo.config.patch(error_on_recompile=True):
            result, state = step([each[..., [tick]] for each in series], state)
        results.append(result)
    assert_same(pytree.tree_map(lambda *parts: torch.cat(parts, -1), *results), features(*series))


@pytest.mark.slow
def test_a_compiled_tick_still_refuses_an_overfull_window():
    torch._dynamo.reset()
    step = torch.compile(lambda *each: trollfn.stream(features, *each, capacity=2), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="capacity must be at least 5"):
        step(*gappy(2, 3, 5), torch.arange(5))


def test_export_and_vmap():
    class Step(torch.nn.Module):
        def forward(self, chunks, state):
            return trollfn.stream(features, *chunks, state=state, capacity=20)

    series = market()
    history, tick = ([each[..., part].clone() for each in series] for part in (slice(29), slice(29, 30)))
    state = Step()(history, None)[1]
    assert_same(torch.export.export(Step(), (tick, state)).module()(tick, state), Step()(tick, state))
    batch = [torch.stack(each) for each in zip(series, market(), strict=True)]
    got = torch.vmap(lambda *each: in_pieces(features, each, SIZES, capacity=20))(*batch)
    assert_same(got, torch.vmap(features)(*batch))


@pytest.mark.slow
def test_alpha158_ticks_in_one_graph():
    torch._dynamo.reset()
    prices = [each[:, :70] for each in daily_prices()]
    state = trollfn.stream(alpha158, *[each[:, :-1] for each in prices])[1]
    step = torch.compile(lambda *each: trollfn.stream(alpha158, *each, state=state), fullgraph=True, backend="eager")
    got = step(*[each[:, -1:] for each in prices])[0]
    assert_same(got, {name: each[:, -1:] for name, each in alpha158(*prices).items()}, 1e-7)


def test_a_cuda_graph(gpu):
    price, volume, times = gpu.put(*market())
    times[20:] = times[20]  # These soon overfill a window.
    want, chunks = features(price, volume, times), [each[..., :1].clone() for each in (price, volume, times)]
    state = trollfn.stream(features, *[each[..., :0] for each in chunks], capacity=12)[1]
    trollfn.stream(features, *chunks, state=state, capacity=12)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result, following = trollfn.stream(features, *chunks, state=state, capacity=12)
        pytree.tree_map(torch.Tensor.copy_, state, following)
    counts = trollfn.rolling_count(torch.ones_like(price[0]), 6, times=times)
    want["flow"][:, counts > 12] = math.nan
    for tick in range(30):
        for chunk, each in zip(chunks, (price, volume, times), strict=True):
            chunk.copy_(each[..., tick, None])
        graph.replay()
        assert_same(result, pytree.tree_map(lambda each, tick=tick: each[..., tick, None], want))


def test_threads_have_their_own_streams():
    markets = [market() for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        streamed = [pool.submit(in_pieces, features, each, [1] * 30, capacity=20) for each in markets]
        wholes = [pool.submit(lambda each=each: [features(*each) for _ in range(30)][-1]) for each in markets]
    assert_same([each.result() for each in streamed], [each.result() for each in wholes])


def test_a_failed_tick_leaves_the_old_state_usable():
    def failing(*series):
        features(*series)
        raise KeyError

    series = market()
    first, rest = [each[..., :20] for each in series], [each[..., 20:] for each in series]
    state = trollfn.stream(features, *first, capacity=20)[1]
    with pytest.raises(KeyError):
        trollfn.stream(failing, *rest, state=state, capacity=20)
    want = pytree.tree_map(lambda each: each[..., 20:], features(*series))
    assert_same(trollfn.stream(features, *rest, state=state, capacity=20)[0], want)


def test_a_saved_state_carries_on():
    def through_a_file(*arguments, **keywords):
        result, state = trollfn.stream(*arguments, **keywords)
        torch.save(state, file := io.BytesIO())
        return result, torch.load(io.BytesIO(file.getvalue()), weights_only=True)

    series = market()
    assert_same(in_pieces(features, series, SIZES, through_a_file, capacity=20), features(*series))


def two_calls(x):
    return trollfn.ewm_mean(trollfn.rolling_mean(x, 3), 0.5)


@pytest.mark.parametrize(
    ("error", "fn", "message"),
    [
        (ValueError, lambda x: trollfn.rolling_mean(x, 3), r"one more, 'format 3: ewm_mean"),
        (ValueError, lambda x: trollfn.diff(two_calls(x)), r"same call, 'format 3: diff"),
        (ValueError, lambda x: trollfn.rolling_mean(x, 4), r"window=4.*got one from .*window=3"),
        (ValueError, trollfn.diff, r"'format 1: diff.*got one from 'format 3"),
        (ValueError, lambda x: trollfn.bfill(x), "bfill cannot stream, because it looks ahead"),
        (ValueError, lambda x: trollfn.expanding_median(x), "expanding_median cannot stream"),
        (ValueError, lambda x: trollfn.associative_scan("sum", x), "use expanding_statistic"),
        (TypeError, lambda x: trollfn.rolling_mean(x, 3, 2), "takes 2 positional"),
        (TypeError, lambda x: trollfn.rolling_mean(x, 3, window=3), "multiple values for argument 'window'"),
    ],
)
def test_other_calls_are_named(error, fn, message):
    x = gappy(9)
    with pytest.raises(error, match=message):
        trollfn.stream(fn, x, state=trollfn.stream(two_calls, x)[1])


@each_case(family="rolling", where=lambda case: case.takes_times)
@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
def test_time_windows(case, closed):
    def call(x, y, times, ids=None):
        return case(x, y, **case.timed(times, 5, closed=closed), **({} if ids is None else {"segments": ids}))

    x, y, ids = *gappy(2, 3, 30), packed(3, 30)
    restarting = arrivals(3, 30) - 50 * torch.nn.functional.pad(ids.diff() != 0, (1, 0)).cumsum(-1)
    for series in ([x, y, arrivals(30)], [x, y, restarting, ids]):
        assert_matches(in_pieces(call, series, SIZES, capacity=20), call(*series), 1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.uint64, torch.int32], ids=str)
def test_time_windows_of_integers_with_time_first(dtype):
    def call(x, times):
        return trollfn.rolling_max(x.T, 4, times=times[:, None], dim=0, dtype=torch.int64).T

    series = torch.randint(2**62, (3, 30)), torch.randint(3, (30,)).cumsum(0).to(dtype)
    assert torch.equal(in_pieces(call, series, SIZES, capacity=20), call(*series))


@pytest.mark.parametrize("sizes", [[7], [1] * 7, [4, 3]], ids=str)
@pytest.mark.parametrize(("closed", "needed"), [("right", 4), ("both", 5), ("left", 4), ("neither", 3)])
def test_a_capacity_is_exact_however_the_series_is_cut(closed, needed, sizes):
    def count(times):
        return trollfn.rolling_count(times.double(), 4, times=times, closed=closed, min_periods=0)

    times = torch.tensor([0, 9, 10, 11, 12, 13, 30])
    assert_same(in_pieces(count, [times], sizes, capacity=needed), count(times))
    with pytest.raises(ValueError, match=f"capacity must be at least {needed} for rolling_count .* got {needed - 1}"):
        in_pieces(count, [times], sizes, capacity=needed - 1)


def test_an_overfull_window_is_nan_where_nothing_can_raise(monkeypatch):
    def total(times):
        return trollfn.rolling_sum(torch.ones_like(times), 3, times=times)

    for module in ("_ops.indexing.times", "_frontend.bad_times"):
        monkeypatch.setattr(f"trollfn.{module}.is_capturing", lambda tensor: True)
    times = torch.tensor([0.0, 1, 1, 1, 1, 1, 1, 2, 4, 4])
    assert in_pieces(total, [times], [1] * 10, capacity=3).nan_to_num(-1).tolist() == [1, 2, 3, *[-1] * 5, 2, 3]


def test_times_may_not_decrease_between_pieces():
    options = {"window": 2, "capacity": 5, "times": torch.arange(8)}
    state = trollfn.stream(trollfn.rolling_mean, gappy(8), **options)[1]
    with pytest.raises(ValueError, match="got 7 and then 0 at position 0"):
        trollfn.stream(trollfn.rolling_mean, gappy(8), state=state, **options)


def test_sound_features_pass():
    assert_streams(features, *market(300), capacity=30, span=9)
    assert_streams(trollfn.rolling_std, gappy(40, 3, dtype=torch.float32), in_dims=0, out_dims=0, window=5, dim=0)
    assert_streams(
        lambda x, y: {"a": trollfn.diff(x).T, "b": (y.T > 0, None)},
        *(gappy(3, 40), gappy(40, 2)),
        in_dims=(-1, 0),
        out_dims={"a": 0, "b": 1},
    )


def in_numpy(function):
    """`stream` cannot see what happens there."""
    return lambda x: torch.from_numpy(function(x.numpy()))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x.cumsum(-1), "cumsum cannot stream"),
        (
            in_numpy(lambda x: x.cumsum(-1)),
            r"the result\['bad'\] differs at position 1 of series \(0,\): 3.0 whole, but 2.0",
        ),
        (in_numpy(lambda x: x - x.mean(-1, keepdims=True)), r"\['bad'\] differs at position 0"),
        (lambda x: x.where(x < 30, in_numpy(lambda x: np.roll(x, -1, -1))(x)), r"position 0 of series \(1,\)"),
        (lambda x: x.sum(-1, keepdim=True), r"\['bad'\] has 1 steps along dimension 1, and the series 50"),
        (
            lambda x: x.double() if x.shape[-1] == 2 else x,
            r"at position 3: the result\['bad'\] must be a torch.float32",
        ),
        (lambda x: trollfn.rolling_mean(x, 3, center=True), "with center=True it looks ahead"),
    ],
)
def test_faulty_features_are_named(fault, message):
    x = torch.arange(100.0).view(2, 50) + 1
    with pytest.raises(AssertionError, match=message):
        assert_streams(lambda x: {"good": trollfn.diff(x), "bad": fault(x)}, x)


@pytest.mark.parametrize(
    ("error", "series", "options", "message"),
    [
        (ValueError, (), {}, "series must be one or more tensors"),
        (ValueError, (torch.ones(4), torch.ones(5)), {}, r"of one length, at least 2, got \[4, 5\]"),
        (TypeError, ([1.0, 2.0],), {}, "each of series must be a torch.Tensor"),
        (ValueError, (torch.ones(4),), {"in_dims": 1}, r"in_dims must be a dimension of shape \(4,\)"),
        (ValueError, (torch.ones(4),), {"out_dims": (0, 0)}, "out_dims must be an integer, or one for each tensor"),
    ],
)
def test_assert_streams_checks_its_arguments(error, series, options, message):
    with pytest.raises(error, match=message):
        assert_streams(lambda *each: each[0], *series, **options)
