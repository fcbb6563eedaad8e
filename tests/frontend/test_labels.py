"""Labels with one dimension lie along `dim`, and no label enlarges a dimension of the series."""

import numpy as np
import pytest
import torch

import trollfn
import trollfn.numpy as tn

TIMES, IDS = torch.tensor([0, 10, 20, 50]), torch.tensor([3, 3, 8, 8])
GROUPS = torch.tensor([3, 8, 3, 8])
AT = {"times": TIMES, "at": torch.tensor([55, 12, 20, 0])}
TOTAL = trollfn.Statistic(lambda x: x, torch.add, lambda total: total)
CALLS = {
    "times": lambda x, **dim: trollfn.rolling_sum(x, 15, times=TIMES, **dim),
    "segments": lambda x, **dim: trollfn.expanding_sum(x, segments=IDS, **dim),
    "groups": lambda x, **dim: trollfn.expanding_median(x, groups=GROUPS, **dim),
    "at": lambda x, **dim: trollfn.rolling_sum(x, 15, **AT, **dim),
    "at_groups": lambda x, **dim: trollfn.rolling_sum(x, 45, **AT, groups=GROUPS, at_groups=IDS, **dim),
    "lag": lambda x, **dim: trollfn.diff(x, groups=GROUPS, **dim),
    "ewm": lambda x, **dim: trollfn.ewm_mean(x, halflife=9, times=TIMES, segments=IDS, **dim),
    "fit": lambda x, **dim: trollfn.rolling_ols(x, [x.cos()], 45, times=TIMES, **dim).intercept,
    "apply": lambda x, **dim: trollfn.rolling_apply(lambda each: each.nansum(-1), x, 15, times=TIMES, **dim),
    "own": lambda x, **dim: trollfn.rolling_statistic(TOTAL, x, 15, times=TIMES, **dim),
}


@pytest.mark.parametrize("shape", [(4, 1), (4, 4), (4, 3), (4, 4, 4)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_they_lie_along_dim(name, shape):
    x = torch.randn(shape, dtype=torch.float64)
    want = torch.stack([CALLS[name](each) for each in x.flatten(1).T], 1).reshape(shape)
    torch.testing.assert_close(CALLS[name](x, dim=0), want, equal_nan=True)
    torch.testing.assert_close(CALLS[name](x.movedim(0, -2), dim=-2), want.movedim(0, -2), equal_nan=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **axes: trollfn.rolling_cov_matrix(x, 45, **AT, **axes),
        lambda x, **axes: trollfn.expanding_cov_matrix(x, groups=GROUPS, **axes),
        lambda x, **axes: trollfn.ewm_cov_matrix(x, halflife=9, times=TIMES, **axes),
        lambda x, **axes: trollfn.stream(trollfn.ewm_cov_matrix, x, halflife=9, times=TIMES, **axes)[0],
    ],
)
def test_matrices(call):
    x = torch.randn(4, 4)
    torch.testing.assert_close(call(x.T, dim=0, across=1), call(x), equal_nan=True)


def test_streams_transforms_and_arrays():
    def features(x, times, ids):
        options = {"times": times, "segments": ids, "dim": 0}
        return trollfn.rolling_sum(x, 15, **options) + trollfn.ewm_mean(x, halflife=9, **options)

    x = torch.randn(4, 4)
    want = features(x, TIMES[:, None], IDS[:, None])
    trollfn.testing.assert_streams(features, x, TIMES, IDS, in_dims=0, out_dims=0, capacity=3)
    torch.testing.assert_close(torch.compile(features, fullgraph=True, backend="eager")(x, TIMES, IDS), want)
    torch.testing.assert_close(torch.vmap(features)(x[None], TIMES[None], IDS[None])[0], want)
    assert tn.rolling_sum(np.array([[1], [2], [4], [8]]), 15, times=TIMES, axis=0).tolist() == [[1], [3], [6], [8]]


def test_labels_may_add_dimensions_in_front():
    x, times = torch.randn(3, 4), torch.stack([TIMES, 2 * TIMES])[:, None]
    for function in (trollfn.rolling_sum, trollfn.rolling_cov_matrix):
        want = torch.stack([function(x, 15, times=each[0]) for each in times])
        torch.testing.assert_close(function(x, 15, times=times), want, equal_nan=True)


@pytest.mark.parametrize("label", ["times", "segments", "groups"])
@pytest.mark.parametrize(
    ("of_x", "of_label", "dim", "message"),
    [
        ((5, 4), (4,), 0, "as long as the series along dim, which has 5 steps"),
        ((3, 4), (1,), -1, "as long as the series along dim, which has 4 steps"),
        ((3, 1), (4,), -1, "as long as the series"),
        ((4,), (4, 1), 0, "as long as the series"),
        ((4, 1), (4, 3), 0, "no larger in any dimension than the series"),
    ],
)
def test_other_shapes_are_refused(label, of_x, of_label, dim, message):
    with pytest.raises(ValueError, match=f"{label} must be {message}"):
        trollfn.rolling_sum(torch.ones(of_x), 2, dim=dim, **{label: torch.zeros(of_label, dtype=torch.int64)})


def test_queries_do_not_enlarge_the_series():
    with pytest.raises(ValueError, match="at must be no larger"):
        trollfn.rolling_sum(torch.ones(4, 1), 15, times=TIMES, at=TIMES[None], dim=0)


@pytest.mark.parametrize("function", [trollfn.rolling_mean, trollfn.rolling_cov_matrix])
@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"at": (4, 1, 5)}, r"at must be .* x's shape \(10, 3, 2\) apart from dim, got shape \(4, 1, 5\)"),
        ({"at": (4,), "window": (4, 1, 5)}, r"window must be .* x's shape \(10, 3, 2\) .* got shape \(4, 1, 5\)"),
        ({"at": (4,), "window": (6, 1, 1)}, r"window must be .* at's shape \(4,\), got shape \(6, 1, 1\)"),
        ({"at": (4,), "groups": (10,), "at_groups": (5,)}, r"at_groups must be .* at's shape \(4,\), got shape \(5,\)"),
        ({"at": (7, 4, 1, 1), "times": (6, 10, 1, 1)}, r"times's shape \(6, 10, 1, 1\) .* got shape \(7, 4, 1, 1\)"),
    ],
)
def test_misshapen_queries_are_reported_in_the_shapes_that_were_passed(function, shapes, message):
    options = {name: torch.ones(shape, dtype=torch.int64) for name, shape in {"times": (10,), **shapes}.items()}
    with pytest.raises(ValueError, match=message):
        function(torch.ones(10, 3, 2), dim=-3, **{"window": 3, **options})
