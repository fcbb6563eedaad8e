"""A series in pieces gives what one call gives."""

import io
import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import vmap
from torch.utils import _pytree as pytree

import trollfn
from tests.released import DATA
from tests.support.cases import (
    CASES,
    arrivals,
    assert_matches,
    awkward,
    each_case,
    gappy,
    gradients,
    packed,
    weights_for,
)

UNSTREAMABLE = {"bfill", *(f"expanding_{name}" for name in ("median", "quantile", "rank", "nunique"))}
LENGTH = 30
SIZES = (0, 1, 1, 9, 0, 3, 16)


def streams(case):
    return case.id not in UNSTREAMABLE


def step(case, both, state, options):
    if case.name.startswith("weighted"):
        options = {**options, "weights": weights_for(options["window"]).to(both.device)}
        del options["window"]
    chunks = [both[index] for index in range(case.statistic.series)]
    result, state = trollfn.stream(getattr(trollfn, case.function_name), *chunks, state=state, **options)
    return getattr(result, case.name) if isinstance(result, trollfn.Regression) else result, state


def streamed(case, both, sizes, **options):
    results, state, forms = [], None, set()
    for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        part = (..., slice(*ends))
        cut = {name: each[part] if isinstance(each, torch.Tensor) else each for name, each in options.items()}
        result, state = step(case, both[part], state, cut)
        results.append(result)
        forms.add(str(pytree.tree_map(lambda each: (each.shape, each.dtype), state)))
    assert len(forms) == 1
    return torch.cat(results, -1)


def check(case, both, sizes, **options):
    want = case(*both, **options)
    got = streamed(case, both, sizes, **options)
    assert got.dtype == want.dtype
    assert_matches(got, want, 0 if case.statistic.exact else 1e-9)


@each_case(where=streams)
def test_pieces_of_any_length_and_their_gradients(case, fast_backend):
    both = fast_backend.put(torch.stack([awkward(LENGTH), awkward(LENGTH).flip(-1)]))
    options = case.options(5, **case.statistic.variants[-1])
    check(case, both, SIZES, **options)
    check(case, both, SIZES, **options, segments=fast_backend.put(packed(3, LENGTH)))
    cotangent = torch.randn(3, LENGTH)
    got = gradients(lambda both: streamed(case, both, SIZES, **options), [both], cotangent)
    assert_matches(*got, *gradients(lambda both: case(*both, **options), [both], cotangent), 1e-8)


@each_case(family="rolling expanding", where=streams)
def test_the_other_options(case):
    both = torch.stack([awkward(LENGTH), gappy(3, LENGTH, missing=0.02)])
    both[0, 0] = gappy(LENGTH, missing=0)
    closed = {"closed": "left"} if case.family == "rolling" else {}
    for nan_policy, min_periods in (("propagate", 3), ("omit", 0)):
        options = case.options(5, nan_policy=nan_policy, min_periods=min_periods, fill_value=-7.0, **closed)
        check(case, both, SIZES, **options)


@each_case(family="ewm")
@pytest.mark.parametrize(("adjust", "ignore_na"), list(itertools.product((True, False), repeat=2)))
def test_every_kind_of_decay(case, adjust, ignore_na):
    both, options = gappy(2, 3, LENGTH, missing=0.2), {"adjust": adjust or case.name == "sum", "ignore_na": ignore_na}
    alpha = torch.rand(3, LENGTH, dtype=torch.float64) * 0.8 + 0.1
    alpha[1, 1] = 2.0
    check(case, both, SIZES, alpha=alpha, min_periods=3, **options)
    times = arrivals(LENGTH, duplicates=False)
    check(case, both, SIZES, times=times, halflife=4.0, **options)
    check(case, both, SIZES, times=-times.flip(0), halflife=8 * alpha, segments=packed(3, LENGTH), **options)


@each_case("rolling_std", "rolling_median", "expanding_var", "expanding_argmax", "ewm_var", "diff", "ffill")
@settings(max_examples=6)
@given(sizes=st.lists(st.integers(0, 7), min_size=1, max_size=4), seed=st.integers(0, 99), cut=st.booleans())
def test_drawn_pieces(case, backend, sizes, seed, cut):
    torch.manual_seed(seed)
    options = {} if case.name == "ffill" else case.options(5)
    options |= {"segments": backend.put(packed(sum(sizes)))} if cut else {}
    check(case, backend.put(gappy(2, sum(sizes), missing=0.3)), sizes, **options)


@each_case("expanding_std", "ewm_std")
def test_float32_keeps_its_digits_one_value_at_a_time(case):
    x = torch.randn(2, 300) + 1e6
    got = streamed(case, x, [1] * 300, **case.options(50))
    assert got.dtype == torch.float32
    torch.testing.assert_close(got.double(), case.expected(x[0], **case.options(50)), rtol=1e-5, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (trollfn.rolling_stats, {"window": 4, "stats": ("count", "max")}),
        (trollfn.rolling_quantile, {"window": 4, "q": [0.2, 0.7]}),
        (trollfn.rolling_apply, {"window": 4, "fn": lambda each: each.nansum(-1)}),
        (trollfn.expanding_count, {}),
        (trollfn.expanding_linregress, {}),
        (trollfn.ewm_mean, {"span": torch.tensor([2.0, 3.0, 4.0])}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16])
def test_other_results_dtypes_and_axes(fn, options, dtype):
    x, state, results = torch.randint(0, 50, (12, 3)).to(dtype), None, []
    for piece in x.split(5):
        result, state = trollfn.stream(fn, piece, state=state, dim=0, **options)
        results.append(result)
    got = pytree.tree_map(lambda *parts: torch.cat(parts, -2), *results)
    torch.testing.assert_close(
        got, fn(x=x, dim=0, **options) if "fn" in options else fn(x, dim=0, **options), equal_nan=True
    )


@each_case("rolling_std", "expanding_std", "expanding_max", "ewm_var", "pct_change")
@pytest.mark.parametrize("labelled", [False, True])
def test_one_compiled_step_serves_the_whole_stream(case, labelled):
    torch._dynamo.reset()
    both = gappy(2, 3, 12)
    options = case.timed(arrivals(12)) if labelled and case.family == "ewm" else case.options(5)
    labels = (
        {"segments": packed(12), **({"times": options.pop("times")} if "times" in options else {})} if labelled else {}
    )

    def advance(both, state, labels):
        return step(case, both, state, {**options, **labels})

    def parts(part):
        return both[..., part].clone(), {name: each[part].clone() for name, each in labels.items()}

    compiled, results = torch.compile(advance, fullgraph=True, backend="aot_eager"), []
    state = advance(parts(slice(0))[0], None, parts(slice(0))[1])[1]
    for start in range(0, 12, 3):
        piece, its_labels = parts(slice(start, start + 3))
        with torch._dynamo.config.patch(error_on_recompile=True):
            result, state = compiled(piece, state, its_labels)
        results.append(result)
    assert_matches(torch.cat(results, -1), case(*both, **options, **labels))


@each_case("rolling_std", "expanding_max", "ewm_var")
def test_vmap(case):
    both = gappy(4, 2, LENGTH)
    got = vmap(lambda both: streamed(case, both, SIZES, **case.options(5)))(both)
    assert_matches(got, case(both[:, 0], **case.options(5)))


SAVED = DATA / "stream_states_1.pt"
FIXED = (
    (torch.arange(2 * 14, dtype=torch.float64).reshape(2, 14) ** 2).sin().index_fill(1, torch.tensor([2, 6]), math.nan)
)


def saved_calls():
    """Every family's state, plain and with labels. Saved ones must keep loading, so these calls never change."""
    for case in filter(streams, CASES):
        if case.family != "rolling" or case.name in ("mean", "count", "corr"):
            yield case.id, case, case.options(5)
            timed = case.timed(torch.arange(14) ** 2, 9, adjust=case.name == "sum") if case.family == "ewm" else None
            yield f"{case.id}, labelled", case, (timed or case.options(5)) | {"segments": (torch.arange(14) + 6) // 9}


def half(case, options, part, state):
    cut = {name: each[part] if isinstance(each, torch.Tensor) else each for name, each in options.items()}
    return step(case, FIXED[:, part], state, cut)


def save_states(file):
    torch.save({name: half(case, options, slice(7), None)[1] for name, case, options in saved_calls()}, file)


@pytest.mark.parametrize("saved", ["now", "in format 1"])
def test_a_saved_state_carries_on(saved):
    file = io.BytesIO()
    save_states(file)
    states = torch.load(io.BytesIO(file.getvalue()) if saved == "now" else SAVED, weights_only=True)
    calls = {name: call for name, *call in saved_calls()}
    assert len(states) >= 70
    for name, state in states.items():
        case, options = calls[name]
        assert_matches(half(case, options, slice(7, None), state)[0], case(*FIXED, **options)[7:], 1e-9)


X = torch.randn(3, 8)
STATE = trollfn.stream(trollfn.rolling_mean, X, window=3)[1]


@pytest.mark.parametrize(
    ("error", "fn", "options", "message"),
    [
        (ValueError, trollfn.rolling_mean, {"window": 3, "center": True}, "center=True it looks ahead"),
        (ValueError, trollfn.rolling_mean, {"window": 3, "step": 2}, "with a step"),
        (ValueError, trollfn.rolling_mean, {"window": 3, "times": torch.arange(8)}, "any number of values.*capacity"),
        (ValueError, trollfn.expanding_median, {}, "needs every earlier value"),
        (ValueError, trollfn.bfill, {}, "looks ahead"),
        (ValueError, trollfn.shift, {"periods": -1}, "looks ahead"),
        (ValueError, trollfn.rolling_mean, {"window": 4, "state": STATE}, r"window=4.*got one from .*window=3"),
        (ValueError, trollfn.rolling_sum, {"window": 3, "state": STATE}, "rolling_sum.*got one from .*rolling_mean"),
        (TypeError, trollfn.rolling_mean, {"window": 3, "state": [X]}, "state must be a state that stream returned"),
        (TypeError, trollfn.rolling_mean, {}, "needs the argument window"),
        (TypeError, trollfn.rolling_mean, {"x": X, "window": 3}, "takes x as chunks"),
        (ValueError, trollfn.rolling_mean, {"window": 3, "size": 2}, "each keyword for rolling_mean must be one of"),
        (ValueError, trollfn.rolling_mean, {"window": 0}, "rolling_mean: window must be at least 1"),
        (ValueError, trollfn.ewm_mean, {"alpha": 2}, r"ewm_mean: alpha must be in \(0, 1\]"),
        (ValueError, trollfn.rolling_reduce, {}, "rolling_reduce cannot stream, .* use rolling_statistic"),
        (TypeError, None, {}, "fn must be a function"),
        (ValueError, trollfn.rolling_mean, {"window": 3, "capacity": 0}, "stream: capacity must be at least 1"),
    ],
)
def test_what_cannot_stream_says_why(error, fn, options, message):
    with pytest.raises(error, match=message):
        trollfn.stream(fn, X, **options)


@each_case("rolling_mean", "expanding_mean", "ewm_mean")
def test_a_state_refuses_other_series_and_is_never_changed(case):
    state = step(case, X[None], None, case.options())[1]
    copy = pytree.tree_map(torch.clone, state)
    step(case, X[None], state, case.options())
    torch.testing.assert_close(state, copy, rtol=0, atol=0, equal_nan=True)
    with pytest.raises(ValueError, match=r"the state's .* must be .* of shape \(2, \d+\)"):
        step(case, X[None, :2], state, case.options())
    with pytest.raises(ValueError, match=r"float64.*got one from .*float32"):
        step(case, X[None].double(), state, case.options())


def test_times_may_not_decrease_between_pieces():
    state = trollfn.stream(trollfn.ewm_mean, X, halflife=2, times=torch.arange(8))[1]
    with pytest.raises(ValueError, match="got 7 and then 5 at position 0"):
        trollfn.stream(trollfn.ewm_mean, X, halflife=2, times=torch.arange(8) + 5, state=state)


@pytest.mark.parametrize(("fn", "argument"), [(trollfn.rolling_mean, "window"), (trollfn.diff, "periods")])
@pytest.mark.parametrize("steps", [10**13, 10**30])
def test_a_state_that_cannot_be_held_is_refused(fn, argument, steps, native):
    with pytest.raises(ValueError, match=rf"stream: {argument} must be small enough .* needs [\d,.]+ GiB"):
        trollfn.stream(fn, native.put(torch.ones(100, 3)), **{argument: steps})
