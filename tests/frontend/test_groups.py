"""Ids that interleave."""

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import vmap

import trollfn
from tests.frontend.test_queries import OTHERS, assert_same_with_gradients, many_series
from tests.support.cases import BY_ID, arrivals, assert_matches, awkward, check_against_oracle, each_case, gappy, packed
from trollfn._ops.indexing.groups import group_places_op
from trollfn._runtime import launch_cache

pytestmark = pytest.mark.usefixtures("poisoned")
FAR_APART = torch.tensor([2**63 - 1, -5, -(2**63)])


@pytest.mark.slow
@each_case()
def test_every_function(case, compiled_cpu):
    groups = FAR_APART[torch.randint(3, (3, 30))]
    check_against_oracle(case, compiled_cpu, awkward(30), gappy(3, 30), **case.options(), groups=groups)


@each_case("rolling_mean", "rolling_median", "ewm_mean")
def test_times_need_order_only_inside_a_group(case, backend):
    groups = torch.randint(3, (30,))
    times = arrivals(30, duplicates=False) - 50 * groups
    check_against_oracle(case, backend, gappy(2, 30), None, **case.timed(times, 9), groups=groups)
    groups, times = torch.tensor([7, 3, 7, 3, 7]), torch.tensor([1, 9, 4, 9, 2])
    with pytest.raises(ValueError, match=r"got 4 and then 2 .*step 2 of id 7"):
        case(backend.put(gappy(5)), **case.timed(times), groups=groups)


@given(ids=st.lists(st.integers(-3, 3), max_size=60), window=st.integers(1, 9))
def test_it_is_pandas_transform(ids, window):
    x, groups = gappy(len(ids)), torch.tensor(ids, dtype=torch.int8)
    grouped = pd.Series(x.numpy()).groupby(groups.numpy())
    for got, function in (
        (trollfn.rolling_std(x, window, groups=groups), lambda each: each.rolling(window).std()),
        (trollfn.expanding_max(x, groups=groups), lambda each: each.expanding().max()),
        (trollfn.ewm_mean(x, span=window, groups=groups), lambda each: each.ewm(span=window).mean()),
        (trollfn.diff(x, window, groups=groups), lambda each: each.diff(window)),
    ):
        assert_matches(got, torch.tensor(grouped.transform(function).to_numpy()))


@pytest.mark.parametrize("shape", [(5000,), (2, 4200)], ids=str)
@pytest.mark.parametrize("kinds", [1, 5, 1100])
def test_counting_is_a_stable_sort(shape, kinds, backend):
    if backend.interpreted and (len(shape), kinds) != (1, 5):
        pytest.skip("slow in the interpreter")
    ids = torch.randint(kinds, shape) + (2**63 - kinds)
    places, ordered = group_places_op(backend.put(ids), "test")
    want = ids.sort(stable=True)
    assert torch.equal(ordered.cpu(), want.values)
    assert torch.equal(places.cpu(), want.indices.argsort())


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_many_ids_are_numbered_by_a_scan(dtype, backend, monkeypatch):
    monkeypatch.setattr("trollfn._backends.specs._LEAST_SCANNED", 1)
    x, segments = gappy(2, 2 * backend.span + 9), packed(2, 2 * backend.span + 9, mean=40).to(dtype)
    for more in ({}, {"times": arrivals(x.shape[-1])}, {"step": 9}):
        options = {"window": 9, "min_periods": 2, "segments": segments, **more}
        check_against_oracle(
            BY_ID["rolling_mean"], backend, x, None, gradient_tolerance=None if more else 1e-9, **options
        )


ALSO = {
    "expanding matrix": lambda x, window, **more: trollfn.expanding_corr_matrix(x[:3, 0], **more).movedim(-3, -1),
    "ewm matrix": lambda x, window, **more: trollfn.ewm_cov_matrix(x[:3, 0], span=1 + x[3], **more).movedim(-3, -1),
    "decay for each step": lambda x, window, **more: trollfn.ewm_var(x[0], span=1 + x[3], **more),
    "ewm fit": lambda x, window, **more: trollfn.ewm_ols(x[0], [x[1]], 0.1, min_periods=4, **more).coefficients,
    "starting value": lambda x, window, **more: trollfn.ewm_mean(x[0], 0.1, adjust=False, initial=2.0, **more),
    "captured series": lambda x, window, **more: trollfn.rolling_statistic(
        trollfn.Statistic(lambda each: each * x[1], torch.add, lambda total: total), x[0], window, **more
    ),
}


@pytest.mark.parametrize("name", [*OTHERS, *ALSO])
def test_the_other_functions_agree_with_segments(name, compiled_cpu):
    function, x, groups = (OTHERS | ALSO)[name], many_series(compiled_cpu), torch.randint(2, (60,))
    ordered, order = groups.sort(stable=True)
    for more in ({}, {"step": 9})[: 1 + (name in OTHERS or "matrix" in name)]:
        assert_same_with_gradients(
            lambda x, more=more: function(x, 14, groups=groups, **more),
            lambda x, more=more: function(x[..., order], 14, segments=ordered)[
                ..., order.argsort()[:: more.get("step")]
            ],
            x,
        )


@pytest.fixture
def sorts(monkeypatch):
    """A list of the sorts that ran, with small inputs treated as large ones are."""
    calls = []
    monkeypatch.setattr("trollfn._backends.specs._LEAST_FOR_RUNS", 1)
    for name in ("counting_sort", "group_places_op"):
        sort = getattr(trollfn._frontend.groups, name)
        monkeypatch.setattr(f"trollfn._frontend.groups.{name}", lambda *given, f=sort: calls.append(f) or f(*given))
    return calls


@pytest.mark.parametrize("name", [*OTHERS, *ALSO])
def test_ids_in_runs_are_not_sorted(name, compiled_cpu, sorts):
    function, x = (OTHERS | ALSO)[name], many_series(compiled_cpu)
    groups = torch.tensor([5, -1, 9]).repeat_interleave(20)
    for more in ({}, {"step": 9})[: 1 + (name in OTHERS or "matrix" in name)]:
        torch.testing.assert_close(
            function(x, 14, groups=groups, **more), function(x, 14, segments=groups, **more), equal_nan=True
        )
    assert not sorts


@pytest.mark.parametrize("name", [*OTHERS, *ALSO])
def test_a_long_row_of_ids_gives_what_the_op_does(name, compiled_cpu, request):
    function, x = (OTHERS | ALSO)[name], many_series(compiled_cpu)
    groups = 7 * torch.randint(3, (60,))
    want = function(x, 14, groups=groups)
    sorts = request.getfixturevalue("sorts")
    launch_cache.clear()
    torch.testing.assert_close(function(x, 14, groups=groups), want, equal_nan=True)
    assert {each.__name__ for each in sorts} == {"counting_sort"}


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [
        (torch.int8, [-128, 127, 0]),
        (torch.uint8, [255, 1, 0]),
        (torch.int16, [3, 2**15 - 1, 9]),
        (torch.int32, [2**15, 1, -1]),
        (torch.int64, [2**63 - 1, 2**63 - 9, 2**63 - 2]),
        (torch.int64, FAR_APART.tolist()),
    ],
    ids=str,
)
@pytest.mark.parametrize("are_in_runs", [False, True])
def test_long_rows_of_ids_of_any_dtype(dtype, ids, are_in_runs, compiled_cpu):
    x, picks = torch.rand(40_001, dtype=torch.float64, requires_grad=True), torch.randint(3, (40_001,))
    picks = picks.sort().values if are_in_runs else picks
    groups, grouped = torch.tensor(ids, dtype=dtype)[picks], pd.Series(x.detach().numpy()).groupby(picks.numpy())
    for got, function in (
        (trollfn.rolling_max(x, 3, groups=groups), lambda each: each.rolling(3).max()),
        (trollfn.ewm_mean(x, 0.1, groups=groups), lambda each: each.ewm(alpha=0.1).mean()),
        (trollfn.diff(x, groups=groups), lambda each: each.diff()),
    ):
        assert_matches(got.detach(), torch.tensor(grouped.transform(function).to_numpy()))
    (gradient,) = torch.autograd.grad(trollfn.expanding_sum(x, groups=groups).sum(), x)
    assert gradient.tolist() == (1 + grouped.cumcount(ascending=False)).tolist()


def test_a_replay_notices_an_id_that_comes_back(compiled_cpu):
    x, runs = torch.ones(36_000), torch.tensor([5, -1, 9]).repeat_interleave(12_000)
    for groups, last in [(runs, 12_000)] * 3 + [(runs.where(runs != 9, 5), 24_000)] * 3 + [(runs, 12_000)]:
        assert trollfn.expanding_sum(x, groups=groups)[-1] == last


@pytest.mark.parametrize(("ids", "is_sorted"), [([1, 2, 3], False), ([3, 1, 2], True)])
def test_queries_find_ids_in_runs(ids, is_sorted, compiled_cpu, sorts):
    groups, asked = torch.tensor(ids).repeat_interleave(20), torch.tensor([2, 3, 0, 1])
    got = trollfn.rolling_sum(groups, 99, times=torch.arange(60), groups=groups, at=asked + 60, at_groups=asked)
    assert got.nan_to_num().tolist() == [40, 60, 0, 20]
    assert bool(sorts) == is_sorted


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
@pytest.mark.parametrize("shape", [(70_000, 1), (70_000, 2)], ids=["shared ids", "own ids"])
def test_long_series_are_moved_by_a_kernel(shape, dtype, compiled_cpu):
    x, groups = torch.randint(2**20, (70_000, 2)).to(dtype), torch.randint(50, shape)
    got = trollfn.shift(x, dim=0, groups=groups, dtype=dtype, fill_value=-1)
    for column, ids in enumerate(groups.expand(x.shape).T):
        want = pd.Series(x[:, column].numpy()).groupby(ids.numpy()).shift(fill_value=-1)
        assert got[:, column].tolist() == want.tolist()


def test_time_first_integers_and_vmap(fast_backend):
    x, groups = fast_backend.put(
        2**60 + torch.tensor([[1], [2], [4], [8]]), torch.tensor([[0, 1], [1, 1], [0, 0], [1, 1]])
    )
    want = [[0, 0], [0, 1], [3, 0], [6, 6]]
    assert (
        trollfn.diff(x.expand(4, 2), dim=0, groups=groups.to(torch.uint64), dtype=torch.int64, fill_value=0).tolist()
        == want
    )
    got = vmap(lambda ids: trollfn.diff(x[:, 0], groups=ids, fill_value=0.0), 1, 1)(groups)
    assert got.tolist() == want


@each_case("rolling_mean", "expanding_mean", "ewm_mean", "shift", "ffill")
def test_errors_name_the_remedy(case):
    x, ids = torch.ones(2, 6), torch.arange(6)
    with pytest.raises(ValueError, match=f"{case.function_name}: groups take the place of segments"):
        case(x, **case.options(), groups=ids, segments=ids)
    with pytest.raises(TypeError, match="groups must be a tensor of integer ids"):
        case(x, **case.options(), groups=ids / 2)
    with pytest.raises(ValueError, match="groups must be as long as the series"):
        case(x, **case.options(), groups=ids[:2])
    with pytest.raises(ValueError, match=r"cannot stream, because .* a row for each group"):
        trollfn.stream(lambda x: case(x, **case.options(), groups=ids), x)
