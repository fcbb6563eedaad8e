"""The ticks of a fused function give what one call gives, on states that are interchangeable with the plain ones."""

import copy
import gc
import io
import logging
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
from bench import market
from bench.fusion import ten_features
from docs.examples.alpha158 import alpha158
from tests.api.test_custom import COMPOSED
from tests.streaming.test_feeds import assert_same, feed, in_pieces, on_a_feed
from tests.streaming.test_stream import streams
from tests.support.cases import CASES, awkward, gappy
from trollfn._streaming import stream as stream_module


def plain_ticks():
    """Counts the pieces that do not take the fused way."""
    return mock.patch.object(stream_module, "_of_plain", wraps=stream_module._of_plain)


@pytest.fixture(autouse=True)
def stages(caplog):
    """Returns the stages of the last tick that was recorded, from the log."""
    caplog.set_level(logging.INFO, "trollfn")
    return lambda: [each for each in caplog.messages if "stages: " in each][-1].partition(": ")[2].split(", ")


def check_ticks(fn, series, history=1, tolerance=1e-8, **options):
    fused, length = trollfn.fuse(fn), series[0].shape[options.get("dim", -1)]
    with plain_ticks() as plain:
        got = in_pieces(fused, series, [history, *[1] * (length - history)], **options)
    assert plain.call_count <= 2
    assert_same(got, fn(*series), tolerance)


def chunks_at(series, position):
    return [each[..., position, None] for each in series]


NO_KERNEL = ("nunique", "mad", "weighted_sum", "weighted_mean", "spearman", "median_abs_deviation", "trimmed_mean")
VARIANTS = {
    "rolling": [
        {},
        {"window": 7, "min_periods": 0, "closed": "left", "fill_value": -3.0},
        {"window": 3, "closed": "both", "nan_policy": "propagate"},
    ],
    "expanding": [{}, {"min_periods": 3, "nan_policy": "propagate", "fill_value": 2.0}],
    "ewm": [{}, {"ignore_na": True, "min_periods": 3}],
    "lag": [{}, {"periods": 0}, {"periods": 5, "fill_value": 1.0}],
    "fill": [{}, {"limit": None}],
}


def every_variant(family, count):
    cases = [case for case in CASES if streams(case) and case.family == family and case.name not in NO_KERNEL]

    def fn(x, y):
        return {
            f"{case.id} {options}": case(x, y, **case.options(4) | options)
            for case in cases
            for at, more in enumerate(VARIANTS[family][:count])
            if "mode" not in (options := case.statistic.variants[at % len(case.statistic.variants)] | more)
            if "drawdown" not in case.name or (family == "rolling" and not options.get("relative"))
        }

    return fn


@pytest.mark.slow
@pytest.mark.parametrize("family", VARIANTS)
def test_every_statistic_ticks_in_a_kernel(native, family, stages):
    series = native.put(awkward(40).repeat(7, 1), gappy(21, 40))
    check_ticks(every_variant(family, 3 if native.device == "cpu" else 1), series, 0)
    assert {*stages()} == {"kernel"}


def mixed(x, y):
    """Most kinds of call, and the torch operations that a kernel takes in."""
    both, days = torch.stack([trollfn.diff(x), y.abs()]), trollfn.expanding_sum(x.new_ones(x.shape[-1]))
    ups, downs = trollfn.rolling_sum(both.clamp(min=0), 3, min_periods=1)
    low, high = trollfn.rolling_quantile(x, 5, [0.2, 0.8], min_periods=2)
    return {
        "moments": trollfn.rolling_std(x, 4, min_periods=2) / trollfn.rolling_mean(x.abs(), 6, min_periods=1),
        "planes": (ups - downs + both[1], torch.cat([both, both[:1]]), (high - low).where(x > 0, 1.0)),
        "flags": (trollfn.rolling_rank(y, 5, min_periods=1) > 2, trollfn.shift(x, 2).isnan().long()),
        "running": (trollfn.ewm_corr(x, y, 0.3) * days, trollfn.expanding_argmax(x), days),
        "own": (trollfn.rolling_statistic(COMPOSED, x, 4), trollfn.expanding_statistic(COMPOSED, y)),
        "weighted": trollfn.rolling_mean(x, 5, min_periods=1, sample_weights=y.abs()),
        "scan": trollfn.scan(lambda level, new: (0.5 * level + new, level), 2.0, x, nan_policy="omit")[1],
        "unchanged": x,
    }


@pytest.mark.parametrize(("shape", "dtype"), [((35,), torch.float32), ((), torch.float64), ((2, 3), torch.float64)])
@pytest.mark.parametrize("backend", ["llvm", "triton"], indirect=True)
def test_a_whole_function_is_one_kernel(backend, shape, dtype, stages):
    if backend.interpreted and shape != (35,):
        pytest.skip("The interpreter is slow, and has the same kernel for every shape.")
    series = backend.put(*gappy(2, *shape, 10, dtype=dtype))
    check_ticks(mixed, series, 2, 1e-4 if dtype == torch.float32 else 1e-9, inplace=len(shape) < 2)
    assert stages() == ["kernel"]


def test_alpha158_is_one_kernel_with_one_history_for_each_input(compiled_cpu, stages):
    series, fused = [each.double() for each in market.prices(3, 70, "cpu").values()], trollfn.fuse(alpha158)
    state = trollfn.stream(alpha158, *[each[:, :64] for each in series])[1]
    for day in range(64, 70):
        got, state = trollfn.stream(fused, *chunks_at(series, day), state=state)
    assert_same(got, {name: each[:, -1:] for name, each in alpha158(*series).items()}, 1e-7)
    assert stages() == ["kernel"]
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in pytree.tree_leaves(state)}
    assert sum(each.nbytes() for each in storages.values()) < 15 * 60 * 3 * 8  # It has 14 inputs of windows.


def test_other_operations_run_between_kernels(native, stages):
    weights = native.put(torch.randn(9, 9, dtype=torch.float64))

    def fn(x, y):
        ranks = trollfn.cross_rank(trollfn.rolling_mean(x, 3, min_periods=1))
        ranks += y.nan_to_num().sin()
        spread = trollfn.rolling_mad(weights @ ranks.nan_to_num(), 3)
        return trollfn.ewm_mean(spread - spread.nanmean(0), 0.5), trollfn.expanding_max(x[0] + x[1]), ranks.flip(0)

    check_ticks(fn, native.put(*gappy(2, 9, 12)), inplace=True)
    assert {*stages()} == {"kernel", "torch", "rolling_mad"}


def test_a_long_function_takes_several_kernels(compiled_cpu, monkeypatch, stages):
    monkeypatch.setattr("trollfn._fusion.ticks.stages.MOST_NODES", 7)
    check_ticks(mixed, gappy(2, 3, 10), inplace=True)
    assert stages()[:3] == ["kernel"] * 3


def test_time_first_and_captured_tensors(compiled_cpu, stages):
    class Smooth(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rates = torch.nn.Parameter(torch.rand(20, dtype=torch.float64))
            self.scales = torch.randn(2, 1, 40, dtype=torch.float64)[..., ::2]

        def forward(self, x):
            return trollfn.rolling_max(trollfn.ewm_mean(x, self.rates, dim=0), 3, dim=0) * self.scales

    module, x = Smooth(), gappy(9, 20)
    with torch.no_grad():
        check_ticks(module, [x], dim=0, out_dim=1)
        assert stages()[-1] == "kernel"
        fused, state = trollfn.fuse(module), None
        for row in x.split(1):
            module.rates.mul_(0.9)
            want = trollfn.stream(module, row, state=state)
            got, state = trollfn.stream(fused, row, state=state)
            assert_same((got, state), want)
    assert trollfn.stream(fused, row, state=state)[0].requires_grad


@pytest.mark.parametrize(("batch", "inplace"), [((), True), ((2,), False)])
def test_a_feed_of_trades(native, batch, inplace, stages):
    options = {"group_count": 4, "capacity": 12, "inplace": inplace}
    check_ticks(on_a_feed, native.put(*feed(*batch)), 5, 1e-7, **options)
    assert {"kernel", "rolling_apply"} <= {*stages()}
    assert "scan" not in stages()


def test_one_trade_changes_one_row_in_place(native, stages):
    series = native.put(*(1 + torch.rand(2, 90, dtype=torch.float64)), torch.randint(3, (90,)))
    fused, options = trollfn.fuse(ten_features), {"group_count": 4, "inplace": True}
    state = trollfn.stream(fused, *chunks_at(series, 0), **options)[1]
    tensors, before = pytree.tree_leaves(state), copy.deepcopy(state)
    with pytest.raises(ValueError, match="each of groups must be from 0 to 3"):
        trollfn.stream(fused, *chunks_at(series, 1)[:2], native.put(torch.tensor([4])), state=state, **options)
    assert_same(state, before, 0)
    with plain_ticks() as plain:
        got = in_pieces(fused, [each[1:] for each in series], [*[1] * 40, 9, *[1] * 40], state=state, **options)
    assert (plain.call_count, stages()) == (1, ["kernel"])
    assert all(new is old for new, old in zip(pytree.tree_leaves(state), tensors, strict=True))
    assert_same(got, {name: each[1:] for name, each in ten_features(*series).items()})


def windows(x):
    return [trollfn.rolling_sum(x, size, min_periods=1) for size in (6, 3, 3)] + [trollfn.diff(x)]


def saved_and_loaded(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("inplace", [False, True])
def test_states_are_interchangeable(compiled_cpu, inplace):
    x, fused, state, results = gappy(20, 16), trollfn.fuse(windows), None, []
    for position, way in enumerate("fffppffsffsppfff"):
        want = trollfn.stream(windows, x[:, position, None], state=state)[1]
        state = saved_and_loaded(state) if way == "s" else state
        result, state = trollfn.stream(
            windows if way == "p" else fused, x[:, position, None], state=state, inplace=inplace
        )
        assert_same(state, want, 0)
        assert list(state) == list(want)
        results.append(result)
    assert_same(pytree.tree_map(lambda *each: torch.cat(each, -1), *results), windows(x))


def test_windows_that_shared_memory_part_when_a_number_changes(compiled_cpu):
    def scaled(x, a, b):
        return trollfn.rolling_sum(x * a, 3, min_periods=1), trollfn.rolling_max(x * b, 3, min_periods=1)

    x, fused, state = torch.ones(1, 1), trollfn.fuse(scaled), None
    for a, b in [(1.0, 1.0)] * 3 + [(1.0, 5.0)] * 2:
        got, state = trollfn.stream(fused, x, state=state, inplace=True, a=a, b=b)
    assert [each.item() for each in got] == [3, 5]


def test_an_added_feature_starts_empty_beside_a_full_window(compiled_cpu):
    def more(x):
        return *windows(x), trollfn.rolling_count(x, 5, min_periods=0)

    x, fused = torch.ones(2, 1), trollfn.fuse(more)
    state = trollfn.stream(fused, x, state=trollfn.stream(windows, x.repeat(1, 9))[1], strict=False)[1]
    for count in (2, 3, 4, 5, 5):
        got, state = trollfn.stream(fused, x, state=state)
        assert (got[0][0].item(), got[-1][0].item()) == (6, count)


def test_a_tick_changes_no_earlier_state_or_result(compiled_cpu):
    x, fused = gappy(20, 8), trollfn.fuse(windows)
    first, state = trollfn.stream(fused, x[:, 1:2], state=trollfn.stream(fused, x[:, :1])[1])
    before = copy.deepcopy((first, state))
    with ThreadPoolExecutor(3) as pool:
        got = list(pool.map(lambda each: trollfn.stream(fused, each, state=state)[0], x.split(1, -1)))
    assert_same((first, state), before, 0)
    assert_same(got, [trollfn.stream(windows, each, state=state)[0] for each in x.split(1, -1)])
    assert len({each.untyped_storage().data_ptr() for each in first}) == len(first)


def test_a_tensor_that_the_user_replaces_is_read_and_checked(compiled_cpu):
    x, fused = torch.ones(2, 1), trollfn.fuse(windows)
    state = trollfn.stream(fused, x, state=trollfn.stream(fused, x)[1])[1]
    entry = list(state.values())[1]
    entry["x"] = torch.full((2, 3), 10.0)
    assert [each[0].item() for each in trollfn.stream(fused, x, state=state)[0]] == [3, 21, 3, 0]
    entry["x"] = torch.full((1, 3), math.nan)
    with pytest.raises(ValueError, match="state's 'x'"):
        trollfn.stream(fused, x, state=state)


def test_a_dropped_state_is_freed(compiled_cpu):
    x, fused = torch.ones(2, 1), trollfn.fuse(windows)
    state = trollfn.stream(fused, x, state=trollfn.stream(fused, x)[1])[1]
    storage = weakref.ref(pytree.tree_leaves(state)[0].untyped_storage())
    gc.collect()
    state = trollfn.stream(fused, x, state=state)[1]
    assert storage() is None


def test_a_tick_that_fails_in_place_changes_nothing(compiled_cpu):
    def fn(x, times):
        return trollfn.rolling_sum(trollfn.ewm_mean(x, 0.5), 10, times=times)

    fused, state, options = trollfn.fuse(fn), {}, {"capacity": 5, "inplace": True}
    state = trollfn.stream(fused, torch.ones(1), torch.tensor([5]), **options)[1]
    before = copy.deepcopy(state)
    with pytest.raises(ValueError, match="times"), plain_ticks() as plain:
        trollfn.stream(fused, torch.zeros(1), torch.tensor([4]), state=state, **options)
    assert not plain.called
    assert_same(state, before, 0)


@pytest.mark.parametrize("fuse", [trollfn.fuse, lambda fn: fn])
def test_a_tick_in_place_in_a_cuda_graph(gpu, fuse):
    x, fn = gpu.put(gappy(40, 12)), fuse(windows)
    chunk, state = x[:, :1].clone(), trollfn.stream(fn, x[:, :0])[1]
    for position in range(3):
        trollfn.stream(fn, chunk.copy_(x[:, position, None]), state=state, inplace=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = trollfn.stream(fn, chunk, state=state, inplace=True)[0]
    for position in range(3, 12):
        chunk.copy_(x[:, position, None])
        graph.replay()
    assert_same(got, [each[:, -1:] for each in windows(x)])


def test_groups_in_a_cuda_graph(gpu):
    def fn(x, ids):
        return trollfn.expanding_sum(x, groups=ids)

    x, ids, options = *gpu.put(torch.ones(1), torch.tensor([0])), {"group_count": 3, "inplace": True}
    state = trollfn.stream(fn, x, ids, **options)[1]
    trollfn.stream(fn, x, ids, state=state, **options)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = trollfn.stream(fn, x, ids, state=state, **options)[0]
    totals = []
    for symbol in (0, 2, 3, 2):
        ids.fill_(symbol)
        graph.replay()
        totals.append(got.item())
    assert_same(totals, [3.0, 1.0, math.nan, 2.0])


@pytest.mark.parametrize("fuse", [trollfn.fuse, lambda fn: fn])
def test_a_state_from_inference_mode_is_updated_in_place_outside_it(native, fuse):
    x, fn, state = native.put(gappy(40, 6)), fuse(windows), None
    for position in range(6):
        with torch.inference_mode() if position < 3 else torch.no_grad():
            got, state = trollfn.stream(fn, x[:, position, None], state=state, inplace=True)
    assert_same(got, [each[:, -1:] for each in windows(x)])
