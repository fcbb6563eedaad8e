"""A list of windows."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import jvp, vmap

import trollfn
from tests.frontend.test_queries import CLOSED, OTHERS, assert_same_with_gradients, many_series
from tests.support.cases import BY_ID, arrivals, assert_matches, each_case, gappy, gradients, packed

pytestmark = pytest.mark.usefixtures("poisoned")


def one_by_one(case, x, y, windows, leasts, **options):
    pairs = zip(windows, leasts, strict=True)
    return torch.stack([case.expected(x, y, window=window, min_periods=least, **options) for window, least in pairs])


@each_case(family="rolling", where=lambda case: not case.name.startswith("weighted"))
def test_every_function(case, compiled_cpu):
    x, y, own = gappy(2, 20), gappy(2, 20), case.statistic.variants[0]
    assert_matches(case(x, y, window=[7, 4], min_periods=[5, 2], **own), one_by_one(case, x, y, [7, 4], [5, 2], **own))


@given(
    windows=st.lists(st.integers(1, 45), min_size=1, max_size=4),
    options=st.fixed_dictionaries(
        {"center": st.booleans(), "closed": st.sampled_from(CLOSED), "step": st.sampled_from([1, 2, 9])}
    ),
    labels=st.sets(st.sampled_from(["times", "segments"])) | st.just({"groups"}),
)
def test_drawn_calls(windows, options, labels, compiled_cpu):
    case, x = BY_ID["rolling_zscore"], gappy(2, 40)
    options |= {name: arrivals(40) if name == "times" else packed(40, mean=9) for name in labels}
    assert_same_with_gradients(
        lambda x: case(x, window=[*windows, 4], min_periods=1, **options).nan_to_num(0),
        lambda x: one_by_one(case, x, None, [*windows, 4], [1] * (len(windows) + 1), **options).nan_to_num(0),
        x,
    )


@pytest.mark.parametrize(
    ("name", "windows", "options"),
    [
        ("rolling_mean", [5, 300, 1], {}),
        ("rolling_max", [3, 70], {"center": True}),
        ("rolling_sum", [40, 2], {"closed": "left", "dim": 0}),
    ],
)
def test_a_list_equals_one_call_for_each(name, windows, options, kernels):
    x, case = kernels.put(gappy(2, 330, dtype=torch.float32, missing=0.01)), BY_ID[name]
    x = x.T.contiguous() if "dim" in options else x
    want = torch.stack([case(x, window=each, **options) for each in windows])
    assert_matches(case(x, window=windows, **options), want, 1e-6)


@pytest.mark.parametrize("name", ["own", "apply", "matrix", "weighted"])
def test_the_other_functions(name, compiled_cpu):
    function, x = OTHERS[name], many_series(compiled_cpu)
    assert_matches(function(x, [20, 14]).flatten(), torch.stack([function(x, 20), function(x, 14)]).flatten())


def test_fits(compiled_cpu):
    y, *x = many_series(compiled_cpu)[:3]
    for both, *each in zip(*[trollfn.rolling_ols(y, x, window) for window in ([20, 14], 20, 14)], strict=True):
        assert_matches(both, torch.stack(each))


def test_the_windows_lead_any_other_dimension():
    x = gappy(3, 20)
    assert trollfn.rolling_quantile(x, range(2, 6), [0.1, 0.9]).shape == (4, 2, 3, 20)
    assert trollfn.rolling_stats(x, np.array([2, 3]), ("mean", "max"), dim=0)["max"].shape == (2, 3, 20)
    assert trollfn.rolling_mean(x, (2,)).is_contiguous()
    got = trollfn.rolling_max(torch.tensor([2**60 + 1, 2**60]), [1, 2], dtype=torch.int64, fill_value=-1)
    assert got.tolist() == [[2**60 + 1, 2**60], [-1, 2**60 + 1]]


def test_transforms_and_streams(fast_backend):
    x, tangent, cotangent = fast_backend.put(gappy(3, 20), torch.randn(3, 20).double(), torch.randn(2, 3, 20).double())

    def swept(x):
        return trollfn.rolling_std(x, [3, 6], min_periods=2)

    def stacked(x):
        return torch.stack([trollfn.rolling_std(x, each, min_periods=2) for each in (3, 6)])

    for transform in (
        vmap,
        lambda f: lambda x: jvp(f, (x,), (tangent,))[1],
        lambda f: lambda x: gradients(f, [x], cotangent)[0],
    ):
        assert_matches(transform(swept)(x), transform(stacked)(x))
    state, pieces = None, []
    for piece in x.split([4, 1, 1, 1, 13], -1):
        result, state = trollfn.stream(trollfn.rolling_std, piece, window=[3, 6], min_periods=2, state=state)
        pieces.append(result)
    assert_matches(torch.cat(pieces, -1), stacked(x))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"window": []}, "a list of at least one number"),
        ({"window": [torch.tensor(3)]}, r"\.tolist\(\)"),
        ({"window": [3, 0]}, "window must be at least 1"),
        ({"window": [3, 5], "min_periods": [1]}, "one number, or 2"),
        ({"window": [3, 5], "min_periods": 4}, "at most the window, 3"),
    ],
)
def test_errors_name_the_remedy(options, words):
    with pytest.raises(ValueError, match=f"rolling_mean: .*{words}"):
        trollfn.rolling_mean(torch.ones(6), **options)
