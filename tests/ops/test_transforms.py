"""Values under autograd, torch.func and their nestings, for every function."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vmap

import trollfn
from tests.api.test_custom import COMPOSED, by_loop
from tests.api.test_matrices import matrix, pair_by_pair
from tests.support import oracle, oracle_joint
from tests.support.cases import BY_ID, CASES, EPOCH, assert_matches, gappy
from tests.support.cases_joint import JOINT, Joint

LENGTH = 7


TIMES = EPOCH + torch.tensor([0, 1, 3, 4, 6, 13, 14, 15, 17, 18, 30]).repeat(3).add(torch.arange(33) // 11 * 40)
SEGMENTS = torch.arange(33) // 5 % 2


def of_case(case, along=None):
    """The function and its oracle, each of one [2, time] tensor, with absent and undefined results as 0."""

    def options(both):
        if along == "times":
            return case.timed(TIMES[: both.shape[-1]], 5)
        return case.options(5, **{"segments": SEGMENTS[: both.shape[-1]]} if along else {})

    return (
        lambda both: case(both[0], both[1], **options(both)).nan_to_num(0),
        lambda both: case.expected(both[0], both[1], **options(both)).nan_to_num(0) + 0 * both.nansum(),
    )


def loop(combine, x, reach):
    return torch.stack([combine(x[max(t - reach + 1, 0) : t + 1]) for t in range(len(x))])


def clean(both):
    return both.nan_to_num(0.5)


def variance_by_merging(both):
    return trollfn.rolling_reduce(trollfn.chan_merge, trollfn.Moments.of(clean(both)[0]), 3).m2


FUNCTIONS = {case.id: of_case(case) for case in CASES} | {
    "affine_scan": (
        lambda both: trollfn.affine_scan(*clean(both), initial=both[0, 0] ** 2, reverse=True),
        lambda both: oracle.affine(*clean(both), initial=both[0, 0] ** 2, reverse=True),
    ),
    "learned decay": (
        lambda both: trollfn.ewm_std(both[0], halflife=clean(both)[1].exp(), adjust=False).nan_to_num(0),
        lambda both: oracle.exponential(
            "std", both[0], alpha=1 - 0.5 ** (-clean(both)[1]).exp(), adjust=False
        ).nan_to_num(0),
    ),
    "learned weights": (
        lambda both: trollfn.rolling_weighted_mean(both[0], both[1, :3].exp(), min_periods=1),
        lambda both: oracle.windowed("weighted_mean", both[0], weights=both[1, :3].exp(), window=3, min_periods=1),
    ),
    "rolling_stats": (
        lambda both: sum(trollfn.rolling_stats(both[0], 3, ("var", "max", "count"), min_periods=0).values()).nan_to_num(
            0
        ),
        lambda both: sum(
            oracle.windowed(name, both[0], window=3, min_periods=0) for name in ("var", "max", "count")
        ).nan_to_num(0),
    ),
    "several quantiles": (
        lambda both: trollfn.expanding_quantile(both[0], [0.2, 0.7]).prod(0),
        lambda both: oracle.windowed("quantile", both[0], q=0.2) * oracle.windowed("quantile", both[0], q=0.7),
    ),
    "own statistic": (
        lambda both: trollfn.rolling_statistic(COMPOSED, clean(both)[0], 3, min_periods=1),
        lambda both: loop(by_loop, clean(both)[0], 3),
    ),
    "associative_scan": (
        lambda both: trollfn.associative_scan(torch.mul, clean(both)[0]),
        lambda both: loop(torch.prod, clean(both)[0], LENGTH),
    ),
    "block_prefix_suffix": (
        lambda both: trollfn.block_prefix_suffix(torch.mul, clean(both)[0], 3)[1],
        lambda both: torch.stack([clean(both)[0, t : t - t % 3 + 3].prod() for t in range(LENGTH)]),
    ),
    "rolling_reduce of chan_merge": (
        variance_by_merging,
        lambda both: loop(lambda each: (each - each.mean()).square().sum(), clean(both)[0], 3),
    ),
    "rolling_apply": (
        lambda both: trollfn.rolling_apply(lambda each: each.prod(-1), both[0], 2, fill_value=0.0),
        lambda both: oracle.windowed("prod", both[0], window=2, fill_value=0.0),
    ),
    "windows": (
        lambda both: trollfn.windows(clean(both), 3, 2).sum((0, 2)),
        lambda both: torch.stack([clean(both)[:, t : t + 3].sum() for t in (0, 2, 4)]),
    ),
}
FUNCTIONS |= {
    f"{name} with times": of_case(BY_ID[name], "times")
    for name in ("rolling_std", "rolling_max", "rolling_median", "rolling_mad", "ewm_var")
}
FUNCTIONS |= {
    f"{name} in segments": of_case(BY_ID[name], "segments")
    for name in ("rolling_corr", "expanding_median", "rolling_weighted_mean", "ewm_std", "pct_change", "bfill")
}


def asked(name, options):
    """`options` are a function of the positions."""
    case = BY_ID[name]

    def call(both, function):
        positions = torch.arange(both.shape[-1])
        return function(both[0], both[1], **case.options(5) | options(positions)).nan_to_num(0) + 0 * both.nansum()

    return lambda both: call(both, case), lambda both: call(both, case.expected)


FUNCTIONS |= {
    "a window for each step": asked("rolling_std", lambda steps: {"window": 2 + steps % 4}),
    "at": asked("rolling_median", lambda steps: {"times": 2 * steps, "at": torch.tensor([9, 2, 30, 12])}),
    "groups": asked("ewm_var", lambda steps: {"groups": steps % 2}),
    "at in groups": asked(
        "rolling_max", lambda steps: {"times": steps, "groups": steps % 2, "at": steps + 1, "at_groups": steps // 2 % 3}
    ),
}


def of_joint(case):
    """Its other series are made of the two. A ridge keeps so few rows well conditioned."""
    options = case.options(min_periods=3, **({"ridge": 0.3} if case.name == "ols" else {}))

    def values(both):
        more = [(index * clean(both)[1] + clean(both)[0]).cos() + 2 for index in range(case.series + case.weighted - 1)]
        return torch.stack([both[0], *more])

    return tuple(
        lambda both, call=call: call(values(both), **options).nan_to_num(0).sum(0) for call in (case, case.expected)
    )


def of_matrix(case):
    def call(both, function, **more):
        alpha = {"alpha": clean(both)[1:].sigmoid()} if case.family == "ewm" else {}
        return function(case, both, **case.options(5, step=2, **alpha), **more).nan_to_num(0)[:, 0].flatten()

    def by_oracle(both):
        if case.family != "ewm":
            return call(both, pair_by_pair, by_oracle=True)
        row = [case.expected(both[0], each, alpha=clean(both)[1].sigmoid()) for each in both]
        return torch.stack(row, 1)[::2].nan_to_num(0).flatten()

    return lambda both: call(both, matrix), by_oracle


_FITS = [Joint(family, "ols", series) for family in ("rolling", "ewm") for series in (3, 7)]
FUNCTIONS |= {
    case.id: of_joint(case)
    for case in (JOINT["rolling_mean weighted"], JOINT["expanding_linregress 1 weighted"], *_FITS)
}
FUNCTIONS |= {f"{name}_matrix": of_matrix(BY_ID[name]) for name in ("rolling_cov", "ewm_cov")}
FUNCTIONS["a starting value"] = (
    lambda both: trollfn.ewm_mean(both[0], clean(both)[1].sigmoid(), adjust=False, initial=both[1, 0] ** 2),
    lambda both: oracle_joint.started_mean(both[0], clean(both)[1].sigmoid(), both[1, 0] ** 2),
)
every_function = pytest.mark.parametrize("name", FUNCTIONS)


def sample(*batch, length=LENGTH):
    both = gappy(*batch, 2, length, missing=0)
    both[..., 3] = float("nan")
    return both


def loss_of(function):
    return lambda both: function(both).sin().sum()


@pytest.mark.slow
@every_function
def test_derivatives_of_every_order_and_mode(name):
    function, reference = FUNCTIONS[name]
    both, tangent = sample(), torch.randn(2, LENGTH, dtype=torch.float64)
    jacobian = torch.autograd.functional.jacobian(reference, both)
    assert_matches(jacrev(function)(both), jacobian, 1e-6)
    assert_matches(jacfwd(function)(both), jacobian, 1e-6)
    assert_matches(jvp(function, (both,), (tangent,))[0], reference(both), 1e-6)
    second = torch.autograd.functional.hessian(loss_of(reference), both)
    for nesting in (hessian, lambda f: jacfwd(jacfwd(f)), lambda f: jacrev(jacrev(f)), lambda f: jacrev(jacfwd(f))):
        assert_matches(nesting(loss_of(function))(both), second, 1e-6)
    with forward_ad.dual_level():
        pushed = forward_ad.unpack_dual(grad(loss_of(function))(forward_ad.make_dual(both, tangent))).tangent
    assert_matches(torch.zeros_like(both) if pushed is None else pushed, (second * tangent).sum((-2, -1)), 1e-6)


@every_function
def test_vmap_and_its_nestings(name, native):
    function, reference = FUNCTIONS[name]
    batch = sample(3)
    values = torch.stack([reference(each) for each in batch])
    slopes = torch.stack([torch.autograd.functional.jacobian(loss_of(reference), each) for each in batch])
    batch = native.put(batch)
    assert_matches(vmap(function, in_dims=2)(batch.permute(1, 2, 0)), values, 1e-9)
    assert_matches(vmap(vmap(function))(batch[None])[0], values, 1e-9)
    assert_matches(vmap(grad(loss_of(function)))(batch), slopes, 1e-9)
    assert_matches(grad(lambda each: vmap(loss_of(function))(each).sum())(batch), slopes, 1e-9)
    assert_matches(functionalize(function)(batch[0]), values[0], 1e-9)


@pytest.mark.slow
@every_function
def test_gradcheck(name):
    function, both = FUNCTIONS[name][0], sample().requires_grad_()
    modes = {"check_forward_ad": True, "check_batched_grad": True, "check_batched_forward_grad": True}
    assert gradcheck(function, (both,), **modes)
    assert gradgradcheck(function, (both,), check_fwd_over_rev=True, check_batched_grad=True, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["rolling_std", "rolling_max", "ewm_var", "rolling_median", "affine_scan", "learned decay"]
)
def test_second_derivatives_over_the_kernels(name, kernels):
    function, reference = FUNCTIONS[name]
    both = sample()
    got = torch.autograd.functional.hessian(loss_of(function), kernels.put(both))
    assert_matches(got, torch.autograd.functional.hessian(loss_of(reference), both), 1e-9)


def test_vmap_over_one_argument_of_several(backend):
    x, y, alphas = backend.put(gappy(14), gappy(3, 14), torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64))
    assert_matches(vmap(lambda each: trollfn.rolling_cov(x, each, 4))(y), trollfn.rolling_cov(x, y, 4))
    assert_matches(vmap(lambda each: trollfn.ewm_var(x, each))(alphas), trollfn.ewm_var(x, alphas[:, None]))

    def loss(alpha):
        return trollfn.ewm_mean(x, alpha, fill_value=0.0).square().sum()

    assert_matches(vmap(grad(loss))(alphas), torch.stack([grad(loss)(each) for each in alphas]))
