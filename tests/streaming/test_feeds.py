"""Feeds as they come: interleaved symbols, symbols that join and leave, and windows that outgrow their capacity."""

import copy
import io
import itertools
import math

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import trollfn
import trollfn.numpy as tn
from tests.api.test_custom import COMPOSED
from tests.streaming.test_stream import streams
from tests.support.cases import arrivals, each_case, gappy, gradients, packed

SIZES = (0, 1, 1, 13, 0, 1, 2, 22)
LENGTH = sum(SIZES)


def assert_same(got, want, tolerance=1e-9):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def in_pieces(fn, series, sizes=SIZES, dim=-1, out_dim=None, state=None, step=trollfn.stream, **options):
    results = []
    for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False):
        chunks = [each.narrow(dim if each.ndim > 1 else 0, start, size) for each in series]
        result, state = step(fn, *chunks, state=state, **options)
        results.append(result)
    return pytree.tree_map(lambda *parts: torch.cat(parts, dim if out_dim is None else out_dim), *results)


def symbols(length=LENGTH, count=4):
    """The first symbol trades most, and the last never does."""
    return (torch.rand(length) ** 2 * (count - 1)).long()


def on_a_feed(x, y, times, ids):
    """A call of each kind that the table of cases lacks."""
    by, rates = {"groups": ids}, torch.tensor([0.9, 0.5, 0.7, 0.1], dtype=x.dtype, device=x.device)
    rate, wide = rates[0 if ids is None else ids], [y, y**2, y**3, y.sin(), y.exp(), y.abs()]
    return {
        "time window": trollfn.rolling_std(x, 9, times=times, closed="both", **by),
        "half-life": trollfn.ewm_mean(x, halflife=3, times=times, adjust=False, **by),
        "window for each step": trollfn.rolling_max(x, 2 + times % 4, min_periods=1, **by),
        "decay for each step": trollfn.ewm_var(x, rate, **by),
        "initial": trollfn.ewm_mean(x, 0.3, adjust=False, initial=x.new_ones(x.shape[:-1]), **by),
        "windows": trollfn.rolling_quantile(x, [2, 5], [0.2, 0.7], min_periods=1, **by),
        "propagate": trollfn.rolling_sum(x, 3, nan_policy="propagate", min_periods=1, **by),
        "own": (trollfn.rolling_statistic(COMPOSED, x, 4, **by), trollfn.expanding_statistic(COMPOSED, x, **by)),
        "apply": trollfn.rolling_apply(lambda windows: windows.nansum(-1), x, 3, **by),
        "scan": trollfn.scan(lambda level, new: (rate * level + new, level), 2.0, x, nan_policy="omit", **by)[1],
        "integers": trollfn.diff(times, **by) + trollfn.expanding_argmax(times % 7, **by),
        "fit": trollfn.rolling_ols(x, [y], 6, min_periods=4, **by).residual,
        "wide fit": trollfn.ewm_ols(x, wide, 0.1, ridge=0.1, **by).residual,
        "wide running fit": trollfn.expanding_ols(x, wide, ridge=0.1, **by).residual,
        "market": trollfn.ewm_mean(x, 0.2),
    }


def feed(*batch):
    return gappy(*batch, LENGTH), gappy(*batch, LENGTH), arrivals(LENGTH), symbols()


@each_case(where=streams)
def test_every_function_streams_with_groups(case):
    def fn(x, y, ids):
        return case(x, y, **case.options(4), groups=ids)

    series = *gappy(2, 2, LENGTH), symbols()
    assert_same(in_pieces(fn, series, group_count=4), fn(*series), 1e-7)


@pytest.mark.parametrize(("batch", "inplace"), [((), True), ((2,), False)])
def test_a_long_tables_function_runs_on_a_feed(fast_backend, batch, inplace):
    series = fast_backend.put(*feed(*batch))
    assert_same(in_pieces(on_a_feed, series, group_count=4, capacity=12, inplace=inplace), on_a_feed(*series), 1e-7)


def test_groups_with_time_first_and_their_gradient():
    def fn(x, ids):
        return trollfn.ewm_std(trollfn.rolling_mean(x, 3, min_periods=1, dim=0, groups=ids), 0.3, dim=0, groups=ids)

    x, ids, cotangent = gappy(LENGTH, 3), symbols().to(torch.uint8), torch.randn(LENGTH, 3)
    assert_same(in_pieces(fn, [x, ids], dim=0, group_count=4), fn(x, ids))
    got = gradients(lambda x: in_pieces(fn, [x, ids], dim=0, group_count=4), [x], cotangent)
    assert_same(got, gradients(lambda x: fn(x, ids), [x], cotangent))


MATRICES = {
    "rolling": lambda x, **more: trollfn.rolling_cov_matrix(x, 4, min_periods=2, **more),
    "expanding": trollfn.expanding_cov_matrix,
    "ewm": lambda x, **more: trollfn.ewm_cov_matrix(x, 0.3, **more),
}


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_matrices_with_groups(matrix):
    x, ids = gappy(3, LENGTH), symbols()
    assert_same(
        in_pieces(lambda x, ids: matrix(x, groups=ids), [x, ids], out_dim=0, group_count=4), matrix(x, groups=ids)
    )


def test_the_carry_is_that_of_the_last_position():
    def fn(x, ids):
        return trollfn.scan(lambda total, new: (total + new, total), 1.0, x, groups=ids)[0]

    x, ids, state = torch.randn(2, 12), torch.tensor([0, 1, 1, 1, 2, 0, 1, 1, 1, 2, 2, 0]), None
    for start, stop in itertools.pairwise([0, 1, 6, 11, 12]):
        carry, state = trollfn.stream(fn, x[:, start:stop], ids[start:stop], state=state, group_count=3)
        assert_same(carry, fn(x[:, :stop], ids[:stop]), 1e-5)


def total(x, ids):
    return trollfn.expanding_sum(x, groups=ids) + trollfn.rolling_sum(x, 2, min_periods=1, groups=ids)


def test_a_series_of_integers_may_become_floats():
    def fn(x, ids):
        return trollfn.diff(x, groups=ids) + trollfn.expanding_argmin(x, groups=ids)

    x, ids = torch.randint(50, (LENGTH,)), symbols()
    first, state = trollfn.stream(lambda *each: fn(*each), x[:20], ids[:20], group_count=4)
    rest = in_pieces(fn, [x[20:].double(), ids[20:]], (1, 19), state=state, group_count=4)
    assert_same(torch.cat([first, rest]), fn(x, ids))


def test_group_count_may_grow_but_not_shrink():
    x, ids = torch.randn(8), torch.tensor([0, 1, 0, 1, 4, 0, 4, 1])
    first, state = trollfn.stream(total, x[:4], ids[:4], group_count=2)
    rest, state = trollfn.stream(total, x[4:], ids[4:], state=state, group_count=5)
    assert_same(torch.cat([first, rest]), total(x, ids), 1e-6)
    with pytest.raises(ValueError, match="group_count must be at least the state's, 5"):
        trollfn.stream(total, x[:1], ids[:1], state=state, group_count=4)


@pytest.mark.parametrize("ids", [[3], [-1], [0, 1, 3]])
def test_an_id_out_of_range_is_refused(ids):
    with pytest.raises(ValueError, match=f"each of groups must be from 0 to 2.* got {ids[-1]}"):
        trollfn.stream(total, torch.ones(len(ids)), torch.tensor(ids), group_count=3)


def test_bad_groups_are_named():
    x, ids = torch.ones(2, 3), torch.tensor([0, 1, 0])
    with pytest.raises(ValueError, match="group_count"):
        trollfn.stream(total, x, ids)
    with pytest.raises(ValueError, match="same for every series"):
        trollfn.stream(total, x, ids.repeat(2, 1), group_count=2)
    with pytest.raises(TypeError, match="groups must be a tensor of integer ids"):
        trollfn.stream(total, x, ids.float(), group_count=2)
    state = trollfn.stream(total, x, ids, group_count=3)[1]
    entry = next(iter(state.values()))
    entry["carried 1"] = entry["carried 1"][:, :1]
    with pytest.raises(ValueError, match="a row for each group"):
        trollfn.stream(total, x, ids, state=state, group_count=3)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_a_compiled_tick_with_groups(size):
    step = torch.compile(trollfn.stream, fullgraph=True, backend="aot_eager", dynamic=False)
    x, ids = torch.randn(9), symbols(9)
    state = trollfn.stream(total, x[:0], ids[:0], group_count=4)[1]
    got = in_pieces(total, [x, ids], [size] * (9 // size), state=state, step=step, group_count=4)
    assert_same(got, total(x, ids), 1e-6)
    before = copy.deepcopy(state)
    assert_same(
        in_pieces(total, [x, ids], [size] * (9 // size), state=before, step=step, group_count=4, inplace=True), got
    )
    result, following = step(total, x[:size], torch.full((size,), 4), state=state, group_count=4)
    assert result.isnan().all()
    assert_same(following, state)


def test_in_place_keeps_the_tensors_and_a_failed_tick_changes_nothing():
    series, options = feed(), {"group_count": 4, "capacity": 12, "inplace": True}
    state = trollfn.stream(on_a_feed, *[each[:20] for each in series], **options)[1]
    tensors, before, tick = pytree.tree_leaves(state), copy.deepcopy(state), [each[20:21] for each in series]

    def failing(*chunks):
        return on_a_feed(*chunks), 1 / 0

    with pytest.raises(ZeroDivisionError):
        trollfn.stream(failing, *tick, state=state, **options)
    with pytest.raises(ValueError, match="takes no gradient"):
        trollfn.stream(on_a_feed, tick[0], tick[1].clone().requires_grad_(), *tick[2:], state=state, **options)
    assert_same(state, before, 0)
    assert trollfn.stream(on_a_feed, *tick, state=state, **options)[1] is state
    assert all(new is old for new, old in zip(pytree.tree_leaves(state), tensors, strict=True))
    assert_same(state, trollfn.stream(on_a_feed, *tick, state=before, **options | {"inplace": False})[1], 0)


def after_a_change_of_universe(fn, series, index):
    """Returns what the stream gives from position 17 on, and what it should. A new series has the values of row 1."""
    state = trollfn.stream(fn, *[each[..., :17] for each in series], capacity=30)[1]
    file, before = io.BytesIO(), copy.deepcopy(state)
    torch.save(trollfn.reindex_state(state, index), file)
    assert_same(state, before, 0)
    series = [each[[abs(at) for at in index]] if each.ndim > 1 else each for each in series]
    state, later = torch.load(io.BytesIO(file.getvalue()), weights_only=True), [each[..., 17:] for each in series]
    got = in_pieces(fn, later, (1, 1, LENGTH - 19), state=state, capacity=30)
    is_new = torch.tensor(index)[:, None] < 0
    return got, pytree.tree_map(lambda new, kept: new.where(is_new, kept[..., 17:]), fn(*later), fn(*series))


@each_case(where=streams)
@pytest.mark.parametrize("along", ["", "times", "segments"])
def test_series_leave_and_join(case, along):
    def fn(x, y, times, ids):
        options = case.timed(times, 5) if along == "times" and case.takes_times else case.options(5)
        return case(x, y, **options | ({"segments": ids} if along == "segments" else {}))

    series = *gappy(2, 3, LENGTH), arrivals(LENGTH), packed(LENGTH, mean=15)
    assert_same(*after_a_change_of_universe(fn, series, [2, -1, 0, 0]), 1e-7)


def test_series_join_every_kind_of_call():
    def fn(x, y, times):
        results = on_a_feed(x, y, times.expand(x.shape), None)
        return results | {"shared": trollfn.rolling_count(x, 5, min_periods=3)}

    x, y, times, _ = feed(3)
    assert_same(*after_a_change_of_universe(fn, [x, y, times], [-1, 2, 1, -1]), 1e-7)


def test_what_all_series_share_keeps_its_state():
    def fn(x, market):
        return trollfn.expanding_sum(x) + trollfn.expanding_sum(market) + trollfn.expanding_sum(market[None])

    state = trollfn.stream(fn, torch.tensor([[1.0], [2.0]]), torch.tensor([100.0]))[1]
    state = trollfn.reindex_state(trollfn.reindex_state(state, [-1, 1]), torch.tensor([1, 0, -1]))
    assert trollfn.stream(fn, torch.ones(3, 1), torch.zeros(1), state=state)[0].tolist() == [[203], [201], [201]]


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_series_join_a_matrix(matrix):
    x = gappy(4, 30)
    x[3, :17] = math.nan
    state = trollfn.reindex_state(trollfn.stream(lambda x: matrix(x), x[:3, :17])[1], [2, -1, 0])
    assert_same(trollfn.stream(lambda x: matrix(x), x[[2, 3, 0], 17:], state=state)[0], matrix(x[[2, 3, 0]])[17:])


def test_groups_leave_and_join():
    x, y, times, ids = feed(2)
    state = trollfn.stream(on_a_feed, x[:, :20], y[:, :20], times[:20], ids[:20], group_count=4, capacity=12)[1]
    state, later = trollfn.reindex_state(state, [0, -1, 2]), [x[:, 20:], y[:, 20:], times[20:], ids[20:]]
    got = in_pieces(on_a_feed, later, (1, 19), state=state, group_count=3, capacity=12)
    restarted, kept = on_a_feed(*later), pytree.tree_map(lambda each: each[..., 20:], on_a_feed(x, y, times, ids))
    want = pytree.tree_map(lambda new, old: new.where(ids[20:] == 1, old), restarted, kept)
    assert_same(got, want | {"market": kept["market"]}, 1e-7)


@pytest.mark.parametrize(
    ("index", "message"),
    [([0, 2], "from 0 to 1.* got 2"), ([-2], "got -2"), ([0.5], "integers"), ([[0]], "one-dim"), ([True], "integers")],
)
def test_a_bad_index_is_named(index, message):
    with pytest.raises(ValueError, match=message):
        trollfn.reindex_state(trollfn.stream(trollfn.diff, torch.ones(2, 3))[1], index)


def test_a_state_without_series_is_not_reindexed():
    with pytest.raises(ValueError, match="dimension of series"):
        trollfn.reindex_state(trollfn.stream(trollfn.diff, torch.ones(3))[1], [0])


@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
@pytest.mark.parametrize("grouped", [False, True])
def test_capacity_grows_whenever_a_window_needs_it(closed, grouped):
    def fn(x, times, ids):
        by = {"groups": ids} if grouped else {}
        mean = trollfn.rolling_mean(x, 30, times=times, closed=closed, **by)
        return mean + trollfn.rolling_count(mean, 12, times=times, closed=closed, **by)

    series, state, capacity, results = (gappy(2, 60), arrivals(60), symbols(60)), None, 1, []
    while len(results) < 60:
        tick = [each[..., len(results), None] for each in series]
        try:
            result, state = trollfn.stream(fn, *tick, state=state, capacity=capacity, group_count=4)
            results.append(result)
        except ValueError as error:
            capacity = int(str(error).partition("capacity must be at least ")[2].split()[0])
    assert capacity > 8
    assert_same(torch.cat(results, -1), fn(*series))
    with pytest.raises(ValueError, match="same call"):
        trollfn.stream(fn, *tick, state=state, capacity=capacity - 1, group_count=4)


@pytest.mark.parametrize("times", [None, torch.arange(20)])
def test_a_window_never_reaches_what_a_smaller_capacity_dropped(times):
    def step(start, stop, window, state, capacity):
        labels = {"window": torch.full((stop - start,), window), "times": times if times is None else times[start:stop]}
        return trollfn.stream(trollfn.rolling_sum, torch.ones(stop - start), state=state, capacity=capacity, **labels)

    state = step(0, 10, 3, None, 3)[1]
    with pytest.raises(ValueError, match="dropped before its capacity grew"):
        step(10, 11, 8, state, 8)
    assert step(14, 15, 8, step(10, 14, 4, state, 8)[1], 8)[0].item() == 8
    assert step(2, 12, 8, step(0, 2, 3, None, 3)[1], 8)[0][-1].item() == 8  # This stream had dropped nothing.


def test_arrays_take_the_same_options():
    x, ids = np.arange(6.0), np.array([0, 1, 0, 2, 1, 0])
    for fn in (tn.expanding_sum, lambda x, groups: tn.expanding_sum(x, groups=groups)):
        state = tn.stream(fn, x[:3], groups=ids[:3], group_count=2)[1]
        state = tn.reindex_state(state, [0, 1, -1])
        result, following = tn.stream(fn, x[3:], groups=ids[3:], state=state, group_count=3, inplace=True)
        assert following is state
        assert result.tolist() == [3, 5, 7]
        assert tn.stream(fn, x[:1], groups=ids[:1], state=state, group_count=3)[0].tolist() == [7]
    with pytest.raises(ValueError, match="each of groups must be from 0 to 2"):
        tn.stream(tn.expanding_sum, x[:2], groups=np.array(["a", "b"]), group_count=3)
