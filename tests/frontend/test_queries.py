"""Outputs that are asked for: at query times, with a window of their own, or at every so many steps."""

import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import jvp, vmap

import trollfn
from bench.measure import peak_bytes
from tests.api.test_custom import COMPOSED
from tests.support import oracle
from tests.support.cases import (
    BY_ID,
    EPOCH,
    arrivals,
    assert_matches,
    awkward,
    check_against_oracle,
    each_case,
    gappy,
    gradients,
    packed,
)
from tests.support.cases_joint import JOINT
from trollfn._frontend import steps, window_arguments

pytestmark = pytest.mark.usefixtures("poisoned")
CLOSED = ["right", "left", "both", "neither"]
# One for each engine, and for each way that a finish or a gradient can go.
FEW = ("rolling_mean", "rolling_zscore", "rolling_max", "rolling_median", "rolling_rank", "rolling_mad")
FEW += ("rolling_argmin", "rolling_intercept", "rolling_max_drawdown", "rolling_trimmed_mean")


def queries(times, *shape):
    """In no order, and some outside the series."""
    return torch.randint(int(times.min()) - 3, int(times.max()) + 9, shape)


def skip_if_slow(case, backend):
    if backend.name == "triton" and case.id not in (*FEW, "rolling_corr", "rolling_nunique"):
        pytest.skip("the engine knows no statistic, and the other backends try every formula")


@each_case(family="rolling", where=lambda case: case.takes_times)
def test_at_on_awkward_series(case, backend):
    skip_if_slow(case, backend)
    x, y, times = awkward(30), awkward(30).flip(-1), arrivals(30)
    options = case.timed(times, 12, at=queries(times, 3, 11), **case.statistic.variants[-1])
    check_against_oracle(case, backend, x, y, **options)


@pytest.mark.slow
@each_case(family="rolling", where=lambda case: case.takes_times)
def test_a_window_for_each_step(case, backend):
    skip_if_slow(case, backend)
    x, y = awkward(30), awkward(30).flip(-1)
    check_against_oracle(case, backend, x, y, window=torch.randint(-1, 14, (3, 30)), **case.statistic.variants[0])


@pytest.mark.slow
@each_case(family="rolling")
def test_a_step(case, fast_backend):
    skip_if_slow(case, fast_backend)
    for more in ({}, {"center": True, "segments": packed(3, 40, mean=15)}):
        check_against_oracle(case, fast_backend, awkward(40), gappy(3, 40), **case.options(11, step=9, **more))


@each_case("rolling_mean", "rolling_zscore", "rolling_argmax")
@pytest.mark.parametrize(("window", "step"), [(70, 70), (9, 65), (150, 64), (3, 10**30)])
def test_long_steps(case, window, step, backend):
    x, options = backend.put(gappy(3, 300)), case.options(window)
    assert_matches(case(x, **options, step=step), case.expected(x, **options)[:, :: min(step, 300)])


@st.composite
def calls(draw):
    length = draw(st.integers(1, 70))
    torch.manual_seed(draw(st.integers(0, 1000)))
    options = {"center": draw(st.booleans()), "closed": draw(st.sampled_from(CLOSED))}
    options |= {
        "min_periods": draw(st.sampled_from([None, 0, 1, 3])),
        "fill_value": draw(st.sampled_from([math.nan, -7.0])),
    }
    options |= {"nan_policy": draw(st.sampled_from(["omit", "propagate"]))}
    kind, rows, count = draw(st.sampled_from(["positions", "times", "at"])), draw(st.sampled_from([1, 2])), length
    if kind != "positions":
        options["times"] = arrivals(rows, length) - EPOCH
    if kind == "at":
        count = draw(st.integers(1, 90))
        options["at"] = queries(options["times"], count)
    else:
        options["step"] = draw(st.sampled_from([1, 1, 3, 8]))
    if draw(st.booleans()):
        options["groups"] = torch.randint(3, (rows, length))
        options |= {"at_groups": torch.randint(4, (count,))} if kind == "at" else {}
    elif kind != "at" and draw(st.booleans()):
        options["segments"] = packed(rows, length, mean=20)
    window = torch.randint(-1, draw(st.sampled_from([6, 90])), draw(st.sampled_from([(count,), (2, count), (2, 1)])))
    window = window.expand(2, count) if window.shape[-1] == 1 else window
    if kind != "positions":
        window = draw(st.sampled_from([window, window / 2, 7, 4.5]))
        if draw(st.booleans()):
            options |= {name: options[name].double() for name in ("times", "at") if name in options}
    return gappy(2, length, missing=0.05), options | {"window": window}


@each_case(*FEW, "rolling_count", "rolling_sum", "rolling_nunique")
@given(call=calls())
def test_drawn_calls(case, call, fast_backend):
    skip_if_slow(case, fast_backend)
    x, options = call
    if fast_backend.name == "triton":  # Each layout and policy is another kernel.
        options = options | {"nan_policy": "omit"}
    check_against_oracle(case, fast_backend, x, None, **options, **case.statistic.variants[0])


@each_case("rolling_std", "rolling_min", "rolling_mean")
def test_ranges_over_a_high_tree(case, backend):
    length = 3000 if backend.device == "cuda" else 700
    times = arrivals(length)
    at = queries(times, 25)
    check_against_oracle(
        case, backend, gappy(length), None, times=times, at=at, window=torch.randint(2 * length, (25,))
    )


@each_case("rolling_std", "rolling_argmin", "rolling_max_drawdown")
@pytest.mark.parametrize("rows", [1, 3])
def test_queries_far_apart(case, rows, compiled_cpu):
    """The lanes of a vector then share neither positions nor nodes."""
    times, at, window = torch.arange(5003), torch.arange(0, 5100, 170), torch.randint(-20, 300, (30,))
    check_against_oracle(case, compiled_cpu, gappy(rows, 5003), None, times=times, at=at, window=window)


def test_bars_are_those_of_pandas(fast_backend):
    seconds = (torch.rand(500) * 3).cumsum(0).long()
    x, ends = gappy(500), torch.arange(0, int(seconds[-1]) + 60, 60)
    bars = pd.Series(x.numpy(), pd.to_datetime(seconds.numpy(), unit="s")).resample(
        "60s", closed="right", label="right"
    )
    x, seconds, ends = fast_backend.put(x, seconds, ends)
    for name, got in trollfn.rolling_stats(
        x, 60, ("first", "max", "min", "last", "std"), times=seconds, at=ends
    ).items():
        want = torch.tensor(getattr(bars, name)().to_numpy())
        assert_matches(got[-len(want) :], want)


def _own(x, window, **options):
    return trollfn.rolling_statistic(COMPOSED, x[0], window, **options)


def _applied(x, window, **options):
    return trollfn.rolling_apply(lambda each: each.nansum(-1), x[0], window, **options)


def _matrix(x, window, **options):
    return trollfn.rolling_cov_matrix(x[:3, 0], window, **options).movedim(-3, -1)


def _joint(name):
    return lambda x, window, **options: JOINT[name](
        x[: JOINT[name].series + JOINT[name].weighted], window=window, **options
    )


OTHERS = {
    "own": _own,
    "apply": _applied,
    "matrix": _matrix,
    "weighted": _joint("rolling_zscore weighted ddof eps"),
    "fit": _joint("rolling_ols 2 weighted stderr"),
    "wide fit": _joint("rolling_ols 6 weighted stderr"),
}


def many_series(backend, length=60):
    x = torch.randn(8, 1, length, dtype=torch.float64)
    x[[1, 3, 7]] = x[[1, 3, 7]].exp()  # weights
    x[0, :, 7] = math.nan
    return backend.put(x)


def assert_same_with_gradients(got, want, x):
    assert want(x).isfinite().any()
    assert_matches(got(x), want(x), 1e-8)
    cotangent = torch.randn_like(want(x))
    assert_matches(*gradients(got, [x], cotangent), *gradients(want, [x], cotangent), 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_the_other_functions_agree_with_their_plain_calls(name, fast_backend, monkeypatch):
    if fast_backend.name == "triton" and name not in ("own", "matrix", "weighted"):
        pytest.skip("slow to compile, on engines that the others try")
    monkeypatch.setattr("trollfn._ops.wide_fits._PAIR_STEPS", 2**9)
    function, x = OTHERS[name], many_series(fast_backend)
    times, picks, is_long = fast_backend.put(
        arrivals(60, duplicates=False), torch.randperm(60)[:9], torch.rand(60) < 0.5
    )
    timed = {"times": times, "min_periods": 12}
    pairs = [
        (lambda x: function(x, 40, at=times[picks], **timed), lambda x: function(x, 40, **timed)[..., picks]),
        (lambda x: function(x, 40, step=9, **timed), lambda x: function(x, 40, **timed)[..., ::9]),
        (lambda x: function(x, 20, step=8), lambda x: function(x, 20)[..., ::8]),
        (lambda x: function(x, 15 + 10 * is_long), lambda x: function(x, 25).where(is_long, function(x, 15))),
    ]
    for got, want in pairs:
        assert_same_with_gradients(got, want, x)


def test_a_statistic_that_cannot_be_fused():
    odd = trollfn.Statistic(lambda x: x.erf(), torch.add, lambda total: total)
    x, windows = gappy(2, 20), torch.randint(1, 9, (20,))
    with pytest.warns(RuntimeWarning, match="erf"):
        assert_matches(trollfn.rolling_statistic(odd, x, windows), trollfn.rolling_sum(x.erf(), windows))


@pytest.mark.parametrize("name", ["rolling_std", "rolling_max", "rolling_median", "rolling_mad"])
def test_transforms(name, fast_backend):
    case, (x, tangent, times) = BY_ID[name], fast_backend.put(gappy(2, 20), gappy(2, 20, missing=0), arrivals(20))
    windows, ats = fast_backend.put(torch.tensor([3, 9, 5]), queries(times, 3, 6))
    assert_matches(vmap(lambda each: case(x, window=each))(windows), case(x, window=windows.tolist()))
    got = vmap(lambda each: case(x, window=6, times=times, at=each))(ats)
    assert_matches(got, case(x, window=6, times=times, at=ats[:, None]))
    for options in ({"window": windows[:2, None]}, {"window": 6, "times": times, "at": ats[0]}):
        result, slope = jvp(lambda x, options=options: case(x, **options), (x,), (tangent,))
        cotangent = torch.randn_like(result).masked_fill(result.isnan(), 0)
        (gradient,) = gradients(lambda x, options=options: case(x, **options), [x], cotangent)
        assert_matches((slope * cotangent).nansum(), (gradient * tangent).sum())


def test_time_first_and_narrow_dtypes(backend):
    x, times, windows = gappy(40, 3, dtype=torch.float32), arrivals(40), torch.randint(1, 20, (40, 3), dtype=torch.int8)
    for options in ({"window": windows}, {"window": 9, "times": times[:, None], "at": queries(times, 5, 1)}):
        want = BY_ID["rolling_std"].expected(x.T, **{name: getattr(each, "T", each) for name, each in options.items()})
        assert_matches(BY_ID["rolling_std"](backend.put(x), dim=0, **options), want.T, 1e-5)


def test_float32_at_a_high_level(backend):
    x = (1e6 + torch.randn(200, dtype=torch.float64)).float()
    for name in ("rolling_std", "rolling_kurt")[: 1 if backend.name == "triton" else 2]:
        check_against_oracle(BY_ID[name], backend, x, None, 1e-4, 1e-3, window=torch.randint(8, 90, (200,)))


def test_exact_integers(fast_backend):
    x, times = fast_backend.put(EPOCH + torch.tensor([5, 1, 9]), torch.tensor([10, 20, 30]))
    options = {"times": times, "at": times.flip(0) - 1, "dtype": torch.int64}
    assert trollfn.rolling_last(x, 100, fill_value=-1, **options).tolist() == [EPOCH + 1, EPOCH + 5, -1]
    with pytest.raises(ValueError, match="can be absent"):
        trollfn.rolling_last(x, 100, **options)


@pytest.mark.parametrize("closed", CLOSED)
@pytest.mark.parametrize("center", [False, True])
def test_no_value_reads_out_of_bounds_or_wraps(center, closed, backend):
    ends, x = (
        [-(2**63), 1 - 2**63, -(2**31), 0, 2**31, 2**32 + 1, 2**63 - 2, 2**63 - 1],
        2.0 ** torch.arange(8).double(),
    )
    extremes, floats = (
        torch.tensor(ends),
        torch.tensor([-math.inf, math.nan, 0.5, 2.0**63, 2.0**64, 2.0**65, 1e300, math.inf], dtype=torch.float64),
    )
    for options in (
        {"window": extremes, "min_periods": 1},
        {"window": extremes.flip(0), "times": extremes},
        {"window": floats, "times": extremes, "at": extremes.flip(0)},
        # torch 2.8 passes an op no integer beyond int64.
        {"window": 2**63 + (5 if torch.__version__ >= "2.11" else -1), "times": extremes, "at": extremes},
        {"window": 3, "times": torch.arange(8.0), "at": floats[[0, 1, 2, 7]]},
        {"window": 1e290, "times": torch.arange(8.0), "at": floats},
    ):
        options |= {"center": center, "closed": closed}
        assert_matches(BY_ID["rolling_sum"](backend.put(x), **options), oracle.windowed("sum", x, **options), 0)


@each_case("rolling_sum", "rolling_median", "rolling_mad")
def test_nothing_to_ask_or_nothing_to_answer_from(case, fast_backend):
    x, times = fast_backend.put(gappy(2, 5), torch.arange(5))
    assert case(x, window=3, times=times, at=times[:0]).shape == (2, 0)
    assert case(x[:0], window=3, times=times, at=times[:2]).shape == (0, 2)
    assert case(x[:, :0], window=3, times=times[:0], at=times[:2], fill_value=7.0).tolist() == [[7, 7]] * 2
    assert case(x[:, :0], window=times[:0]).shape == case(x[:, :0], window=3, step=9).shape == (2, 0)


@pytest.mark.parametrize("name", ["rolling_mean", "rolling_std"])
def test_few_outputs_take_little_memory(name, compiled_cpu):
    x, times = gappy(20, 50_000), torch.arange(50_000)
    for options in ({"step": 500}, {"times": times, "at": times[::500]}):
        assert peak_bytes(lambda options=options: BY_ID[name](x, window=200, **options)) < x.nbytes / 2


@pytest.mark.parametrize("timed", [False, True])
def test_a_tensor_of_windows_streams(timed, fast_backend):
    x, windows, times = fast_backend.put(gappy(2, 30), torch.randint(-1, 7, (2, 30)), arrivals(30, duplicates=False))

    def feature(x, windows, times):
        return trollfn.rolling_std(x, windows, times=times if timed else None, fill_value=2.0)

    state, pieces = None, []
    for piece in zip(*[each.split([1, 9, 0, 1, 19], -1) for each in (x, windows, times)], strict=True):
        result, state = trollfn.stream(feature, *piece, state=state, capacity=6)
        pieces.append(result)
    assert_matches(torch.cat(pieces, -1), feature(x, windows, times))
    with pytest.raises(ValueError, match="capacity must be at least 30"):
        trollfn.stream(feature, x, windows * 0 + (1000 if timed else 30), times, capacity=29)
    with pytest.raises(ValueError, match="as capacity"):
        trollfn.stream(feature, x, windows, times)


STEPS = torch.arange(6)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"at": STEPS}, ValueError, "at needs times"),
        ({"at": STEPS, "times": STEPS, "step": 2}, ValueError, r"at\[::2\]"),
        ({"at": STEPS, "times": STEPS, "segments": STEPS}, ValueError, "Pass them as groups"),
        ({"at": STEPS, "times": STEPS, "groups": STEPS}, ValueError, "needs at_groups"),
        ({"at_groups": STEPS, "groups": STEPS}, ValueError, "Pass at and groups"),
        ({"at": STEPS / 2, "times": STEPS}, TypeError, "Convert it to int64"),
        ({"at": [1, 2], "times": STEPS}, TypeError, "at must be a torch.Tensor"),
        ({"at": STEPS[None], "times": STEPS[:1, None, None], "dim": 0}, ValueError, "its queries along dim"),
        ({"at": STEPS.view(3, 2), "times": STEPS}, ValueError, "at must be broadcastable"),
        ({"at": STEPS[:2], "times": STEPS, "window": STEPS}, ValueError, "window must be broadcastable against at"),
        ({"at": STEPS[:2], "times": STEPS, "groups": STEPS, "at_groups": STEPS / 2}, TypeError, "at_groups must be"),
        ({"at": STEPS, "times": -STEPS}, ValueError, "never decrease"),
        ({"window": STEPS / 2}, TypeError, "Round it, and convert it to int64"),
        ({"window": STEPS > 2}, TypeError, "window must be integers"),
        ({"window": STEPS[:4]}, ValueError, "window must be broadcastable"),
        ({"window": STEPS, "min_periods": [1]}, TypeError, "min_periods must be an integer"),
    ],
)
def test_errors_name_the_remedy(options, error, words):
    with pytest.raises(error, match=f"rolling_mean: .*{words}"):
        trollfn.rolling_mean(torch.ones(4, 6), **{"window": 3, **options})


def test_what_takes_no_tensor_of_windows_and_what_cannot_stream():
    with pytest.raises(TypeError, match="a number or a list"):
        trollfn.rolling_decay_linear(torch.ones(6), STEPS)
    with pytest.raises(ValueError, match="cannot stream, because with at"):
        trollfn.stream(trollfn.rolling_mean, torch.ones(6), window=3, times=STEPS, at=STEPS, capacity=4)


@each_case("rolling_median", "rolling_nunique", "rolling_mad", "rolling_trimmed_mean", "rolling_mean")
@pytest.mark.parametrize("step", [8, 31, 128])
def test_a_step_either_way(case, step, native, monkeypatch):
    """Other tests never work out every output for a step of 8 or more."""
    monkeypatch.setattr(window_arguments, "least_stride", steps.least_stride)
    x = native.put(gappy(2, 300))
    for options in (case.options(40), case.timed(arrivals(300), 40)):
        assert_matches(case(x, step=step, **options), case(x, **options)[:, ::step])


def test_a_short_step_of_a_long_series_keeps_only_its_own_outputs(compiled_cpu):
    x = gappy(300_000, 2, dtype=torch.float32)
    got = trollfn.rolling_max(x, 5, dim=0, step=3)
    assert got.untyped_storage().nbytes() == got.nbytes
    assert_matches(got, trollfn.rolling_max(x, 5, dim=0)[::3], 0)
