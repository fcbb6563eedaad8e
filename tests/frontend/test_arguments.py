"""Bad input gets an error that names the function, the argument, the value given and what is allowed."""

import datetime
import inspect
import math

import numpy as np
import pytest
import torch

import trollfn
from tests.support.cases import CASES, assert_matches
from trollfn._frontend.call import FUNCTIONS

X = torch.randn(3, 8)
GOOD = {
    **{"x": X, "y": X, "a": X, "b": X, "elems": X, "window": 3, "size": 3, "block": 3, "q": 0.5, "alpha": 0.5},
    **{
        "weights": torch.ones(3),
        "proportion": 0.1,
        "stats": ("mean",),
        "combine": "sum",
        "fn": lambda windows: windows.sum(-1),
    },
    "statistic": trollfn.Statistic(lambda x: x, torch.add, lambda total: total),
    **{"step": lambda carry, x: (carry + x, carry), "init": 0.0, "xs": X},
}
NOT_TENSORS = [(TypeError, [1.0, 2.0]), (TypeError, np.ones(8)), (TypeError, X.to_sparse())]
NOT_REAL = [*NOT_TENSORS, (TypeError, X.to(torch.complex64))]
DURATIONS = [(TypeError, np.timedelta64(2, unit)) for unit in ("ns", "s")]
NOT_INTEGERS = [(TypeError, 2.0), (TypeError, True), (TypeError, "3"), (TypeError, torch.tensor(2)), *DURATIONS]
NOT_FLAGS = [(TypeError, 1), (TypeError, "yes"), (TypeError, None)]
NOT_CHOICES = [(ValueError, "other"), (TypeError, None)]
BAD = {
    **dict.fromkeys(["x", "y", "xs", "sample_weights"], NOT_REAL),
    "b": NOT_TENSORS,
    **{name: [*NOT_INTEGERS, (ValueError, 0), (ValueError, -2)] for name in ("size", "block", "step", "limit")},
    "window": [*NOT_INTEGERS[:3], *DURATIONS, (TypeError, torch.tensor(2.0)), (ValueError, 0), (ValueError, -2)],
    **{name: [*NOT_INTEGERS, (ValueError, -1)] for name in ("min_periods", "ddof")},
    **dict.fromkeys(["center", "adjust", "ignore_na", "bias", "ascending", "pct", "reverse", "relative"], NOT_FLAGS),
    **dict.fromkeys(["closed", "nan_policy", "interpolation", "method", "ties", "mode", "combine"], NOT_CHOICES),
    "times": [*NOT_REAL, (TypeError, X > 0), (ValueError, torch.arange(5))],
    **dict.fromkeys(["segments", "groups"], (*NOT_TENSORS, (TypeError, X), (ValueError, torch.arange(5)))),
    **dict.fromkeys(["at", "at_groups"], (*NOT_TENSORS, (TypeError, X[0]), (ValueError, torch.ones(2, 8).long()))),
    "statistic": [(TypeError, torch.add)],
    "dtype": [(TypeError, "float64"), (ValueError, torch.bool), (ValueError, torch.int64)],
    **dict.fromkeys(["intercept", "stderr"], NOT_FLAGS),
    "ridge": [(ValueError, -1.0), (ValueError, math.inf), (TypeError, None)],
    "proportion": [(ValueError, 0.6), (ValueError, -0.1), (ValueError, math.nan), (TypeError, "0.1")],
    "across": [*NOT_INTEGERS, (ValueError, 2)],
    "periods": NOT_INTEGERS,
    "dim": [*NOT_INTEGERS, (ValueError, 2), (ValueError, -3)],
    "fill_value": [(TypeError, None), (TypeError, "0"), (TypeError, True), (ValueError, 1e300), (ValueError, 10**400)],
    "acc_dtype": [(ValueError, torch.float16), (ValueError, torch.int64), (TypeError, "float64")],
    "eps": [(ValueError, -1.0), (ValueError, math.nan), (TypeError, None)],
    "q": [(ValueError, 1.5), (ValueError, [0.5, -0.1]), (ValueError, math.nan), (ValueError, []), (TypeError, "0.5")],
    "alpha": [
        (ValueError, 0),
        (ValueError, 1.5),
        (ValueError, math.nan),
        (TypeError, True),
        (ValueError, torch.ones(5)),
    ],
    "com": [(ValueError, -1), (ValueError, math.inf), (TypeError, "1")],
    "span": [(ValueError, 0.5)],
    "halflife": [(ValueError, 0), (ValueError, 10**400), *DURATIONS],
    "weights": [*NOT_REAL, (ValueError, torch.ones(0)), (ValueError, X), (ValueError, torch.ones(3, device="meta"))],
    "stats": [(TypeError, "mean"), (ValueError, ()), (ValueError, ("mean", "average"))],
    "fn": [(TypeError, None), (ValueError, lambda windows: windows)],
    "elems": [(TypeError, [X, 1.0]), (ValueError, []), (ValueError, (X, X[:, :4]))],
    "a": [(TypeError, "1"), (ValueError, torch.ones(5))],
    **{
        name: [(TypeError, "1"), (ValueError, torch.ones(5)), (ValueError, torch.ones(2, 3))]
        for name in ("initial", "init")
    },
}
# Here an argument's name means something else.
OTHERWISE = {("windows", "x"): NOT_TENSORS, ("scan", "step"): [(TypeError, 3), (TypeError, None)]}
STEPS = torch.arange(8)
BESIDE = {
    **{name: {"alpha": None} for name in ("com", "span", "halflife")},
    "at": {"times": STEPS},
    "at_groups": {"times": STEPS, "at": STEPS, "groups": STEPS},
}


def good_arguments(name):
    parameters = inspect.signature(getattr(trollfn, name)).parameters
    return {
        key: GOOD[key] for key, each in parameters.items() if each.default is each.empty or key == "alpha"
    }, parameters


@pytest.mark.parametrize("name", sorted(FUNCTIONS))
def test_every_argument_is_checked(name):
    good, parameters = good_arguments(name)
    good |= {"x": [X]} if name.endswith("_ols") else {"adjust": False} if name == "ewm_mean" else {}
    getattr(trollfn, name)(**good)
    for argument in parameters:
        for error, value in OTHERWISE.get((name, argument), BAD[argument]):
            value = [value] if argument == "x" and name.endswith("_ols") else value
            with pytest.raises(error, match=rf"^{name}: .*\b{argument}\b.* must be .*, got .+"):
                getattr(trollfn, name)(**{**good, **BESIDE.get(argument, {}), argument: value})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trollfn.rolling_mean(X, 3, min_periods=4), "min_periods must be at most the window, 3, got 4"),
        (lambda: trollfn.rolling_mean(torch.tensor(1.0), 3), "x must have at least one dimension"),
        (lambda: trollfn.rolling_cov(X, X[:, :5], 3), r"y must be broadcastable against x's shape \(3, 8\)"),
        (lambda: trollfn.rolling_cov(X, X.to("meta"), 3), "y must be on cpu"),
        (lambda: trollfn.rolling_quantile(X, 3, 0.5, interpolation="cubic"), "'linear', 'lower', 'higher', 'midpoint'"),
        (lambda: trollfn.rolling_rank(X, 3, method="dense"), "'average', 'min', 'max', got 'dense'"),
        (lambda: trollfn.rolling_weighted_sum(X, X[0], closed="both"), "'right', 'left', got 'both'"),
        (lambda: trollfn.ewm_mean(X), "exactly one of alpha, com, span and halflife must be given, got none"),
        (lambda: trollfn.ewm_mean(X, 0.5, span=3), "got alpha and span"),
        (lambda: trollfn.ewm_mean(X, span=3, times=torch.arange(8)), "with times, the decay must be a halflife"),
        (lambda: trollfn.rolling_mean(X, 0.0, times=torch.arange(8)), "window must be above 0, got 0.0"),
        (lambda: trollfn.rolling_ols(X, [X], 3, ridge=1.0, stderr=True), "ridge must be 0 with stderr=True"),
        (lambda: trollfn.expanding_ols(X, [X] * 129), "from 1 to 128, got 129"),
        (lambda: trollfn.rolling_mean(X, 3, sample_weights=X[:, :5]), "sample_weights must be broadcastable against x"),
        (lambda: trollfn.ewm_sum(X, 0.5, adjust=False), "adjust must be True"),
        (
            lambda: trollfn.associative_scan(lambda a, b: a.sum(), X),
            "combine's result must be shaped like its arguments",
        ),
        (lambda: trollfn.chan_merge(trollfn.Moments.of(X), trollfn.Moments.of(X, 4)), "same order, got 2 and 4"),
        (lambda: trollfn.Moments.of(X, 5), "order must be 2, 3 or 4"),
    ],
)
def test_arguments_that_do_not_fit_together(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bare_tensor_of_regressors_is_refused():
    with pytest.raises(TypeError, match=r"such as \[x\] or x.unbind\(\)"):
        trollfn.rolling_ols(X, X, 3)


def test_a_duration_with_a_unit_is_refused():
    for error, window in DURATIONS:
        with pytest.raises(error, match="window must be a number in the units of times"):
            trollfn.rolling_mean(X, window, times=torch.arange(8))


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: trollfn.rolling_mean(X.numpy(), 3), "torch.as_tensor, or use trollfn.numpy"),
        (lambda: trollfn.diff(torch.nested.nested_tensor([X[0], X[1, :3]], layout=torch.jagged)), "pass segments"),
        (lambda: trollfn.rolling_mean(X, "2h"), "A span of time needs times"),
        (lambda: trollfn.rolling_mean(X, "2h", times=STEPS), r"7200 \* 10\*\*9"),
        (lambda: trollfn.rolling_mean(X, datetime.timedelta(hours=2), times=STEPS), "In trollfn.numpy, pass them as"),
        (lambda: trollfn.ewm_mean(X, halflife=np.timedelta64(2, "h"), times=STEPS), "In trollfn.numpy, pass them as"),
        (lambda: trollfn.rolling_mean([1.0, 2.0], 2), "trollfn.numpy, which takes lists"),
        (lambda: trollfn.rolling_mean(X, []), r"window must be a number, or a list of at least one number, got \[\]$"),
        (lambda: trollfn.rolling_mean(X, list(torch.tensor([2, 3]))), r"pass its \.tolist\(\)"),
        (lambda: trollfn.rolling_max(STEPS, 3, dtype=torch.int64), "such as fill_value=0"),
        (lambda: trollfn.ewm_mean(X, 20), "got 20. For a span, .* pass span="),
        (lambda: trollfn.ewm_mean(X, torch.full((3,), 0.5)), r"pass alpha\[:, None\]"),
        (lambda: trollfn.ewm_var(X.expand(2, 3, 8), span=torch.ones(2)), r"pass span\[:, None, None\]"),
        (lambda: trollfn.rolling_max(X, torch.tensor([2, 3, 4])), r"pass window\[:, None\]"),
    ],
)
def test_an_error_names_the_remedy(call, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        call()


def test_several_statistics_take_the_eps_of_zscore():
    got = trollfn.rolling_stats(X, 3, ("zscore", "max"), eps=0.5)
    assert_matches(got["zscore"], trollfn.rolling_zscore(X, 3, eps=0.5), 0)
    assert_matches(got["max"], trollfn.rolling_max(X, 3), 0)


def test_numpy_scalars_are_numbers():
    got = trollfn.rolling_quantile(
        X, np.int64(3), np.array([0.5]), min_periods=np.int8(2), center=np.True_, dim=np.int32(1)
    )
    assert_matches(got, trollfn.rolling_quantile(X, 3, [0.5], min_periods=2, center=True), 0)
    assert_matches(trollfn.ewm_mean(X, np.float32(0.5), fill_value=np.float64(0)), trollfn.ewm_mean(X, 0.5), 0)


def test_no_input_is_changed_or_returned():
    for case in CASES:
        x = X.double()
        result = case(x, x, **case.options(2))
        result += 1
        assert torch.equal(x, X.double()), case.id
