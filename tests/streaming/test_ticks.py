"""A short piece of a stream: one launch of the walk engine, or only the last outputs of a window."""

import pytest
import torch

import trollfn
from tests.api.test_custom import COMPOSED
from tests.streaming.test_stream import check, step, streamed, streams
from tests.support.cases import BY_ID, arrivals, assert_matches, awkward, each_case, gappy, packed
from tests.support.guards import Guards
from trollfn._ops import sequential
from trollfn._runtime import recorder

pytestmark = pytest.mark.usefixtures("poisoned")


@each_case(family="expanding ewm", where=streams)
def test_every_walk(case, kernels):
    both = kernels.put(torch.stack([awkward(12), awkward(12).flip(-1)]))
    check(case, both, (2, 1, 8, 1), **case.options(5, **case.statistic.variants[-1]))


@each_case("expanding_std", "expanding_argmin", "ewm_var")
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_walks_of_many_series_in_segments(case, dtype, backend):
    both, ids = backend.put(gappy(2, 9, 2, 37, dtype=dtype).permute(0, 2, 3, 1), packed(37, 9, mean=4))
    options = case.options(5, segments=ids)
    got = streamed(case, both, (1, 1, 6, 1), **options)
    assert_matches(got, case(*both.double(), **options), 2 * torch.finfo(dtype).eps)


@each_case("expanding_kurt", "expanding_corr", "ewm_corr")
@pytest.mark.parametrize("adjust", [True, False])
def test_walks_and_scans_carry_on_from_each_other(case, adjust, native):
    both, long = native.put(gappy(2, 3, 2 * sequential.LONGEST + 12)), sequential.LONGEST + 1
    check(case, both, (long, 5, long, 5), **case.options(50), **({"adjust": adjust} if case.family == "ewm" else {}))


@each_case("rolling_std", "rolling_argmax", "rolling_median", "rolling_rank", "rolling_max_drawdown")
@pytest.mark.parametrize("window", [1, 16, 200, 1023, 1100, 2100, 4000])
def test_the_last_outputs_of_any_window(case, window, compiled_cpu):
    both = gappy(1, 19, 7000)
    for closed in ("left", "right"):
        check(case, both, (3200, 1, 17, 1, 3781), **case.options(window, closed=closed))


@each_case("rolling_std", "rolling_trimmed_mean")
def test_a_card_skips_the_remembered_outputs(case, kernels):
    size = 20 if case.name == "trimmed_mean" else int(2.3 * kernels.span)
    check(case, kernels.put(gappy(1, size + 40)), (size + 20, 1, 19), **case.options(size))


@each_case("rolling_std", "rolling_median", "expanding_std", "expanding_max", "ewm_corr")
@pytest.mark.parametrize("at_end", [False, True])
def test_a_tick_is_one_launch_inside_its_memory(case, at_end, compiled_cpu, monkeypatch):
    both, launches = gappy(2, 70, 41), []
    state = step(case, both[..., :40], None, case.options(20))[1]
    guards = Guards(at_end)
    state = {key: {name: guards.copy(each) for name, each in part.items()} for key, part in state.items()}
    monkeypatch.setattr(recorder, "launch", lambda run, tensors: launches.append(run(tensors)))
    with guards.on_every_allocation():
        got = step(case, guards.copy(both[..., 40:]), state, case.options(20))[0]
    assert len(launches) == 1
    assert_matches(got, case(*both, **case.options(20))[..., 40:], 1e-9)


@each_case("expanding_std", "expanding_corr", "expanding_argmax", "ewm_corr", "rolling_std", "rolling_corr")
def test_repeated_ticks_notice_what_has_changed(case, native):
    """The same tensor as both series, and a state in another order."""
    both, state, results = native.put(gappy(2, 3, 12)), None, []
    both[1, :, :4] = both[0, :, :4]
    for tick in range(12):
        piece = both[..., tick, None]
        result, state = step(case, piece[:1].expand(2, 3, 1) if tick < 4 else piece, state, case.options(5))
        state = {key: dict(reversed(part.items())) if tick in (6, 7) else part for key, part in state.items()}
        results.append(result)
    assert_matches(torch.cat(results, -1), case(*both, **case.options(5)), 1e-9)


@each_case(family="rolling")
@pytest.mark.parametrize("dim", [0, -1])
def test_many_ticks_of_one_layout(case, dim):
    both, options, state, results = gappy(2, 9, 9), case.options(4, dim=dim), None, []
    for piece in both.split(1, dim % 2 + 1):
        result, state = step(case, piece.contiguous(), state, options)
        results.append(result)
    assert_matches(torch.cat(results, dim), case(*both, **options), 1e-9)


@pytest.mark.parametrize(
    "features",
    [
        lambda x: trollfn.rolling_trimmed_mean(x, 20, 0.1),
        lambda x: trollfn.rolling_ols(x, [x.cos()], 20).r2,
        lambda x: trollfn.rolling_statistic(COMPOSED, x, 20),
    ],
    ids=["whole window", "fit", "own"],
)
def test_an_op_of_many_series_learns_what_it_may_skip(features, compiled_cpu, monkeypatch):
    from trollfn_kernels.llvm.runtime import launching

    x, settings, launch = gappy(3, 40, missing=0), [], launching.launch
    state = trollfn.stream(features, x[:, :-1])[1]
    for module in ("kernels.sorted_windows", "kernels.window"):
        spy = lambda *each, **more: settings.append(each[2]) or launch(*each, **more)  # noqa: E731
        monkeypatch.setattr(f"trollfn_kernels.llvm.{module}.launch", spy)
    got = trollfn.stream(features, x[:, -1:], state=state)[0]
    assert len(settings) == 1
    assert 19 in settings[0][5:]  # the first output that is wanted
    assert_matches(got, features(x)[:, -1:], 1e-9)


def test_rolling_apply_gets_only_the_new_windows():
    shapes = []

    def total(windows):
        shapes.append(windows.shape)
        return windows.sum(-1)

    trollfn.stream(trollfn.rolling_apply, gappy(3, 2), fn=total, window=50)
    assert shapes == [(3, 2, 50)]


def test_a_result_holds_no_more_memory_than_its_own():
    for options in ({"window": 500}, {"window": 500, "times": arrivals(1), "capacity": 500}):
        result = trollfn.stream(trollfn.rolling_mean, gappy(3, 1), **options)[0]
        assert result.untyped_storage().nbytes() == result.nbytes


def test_a_state_of_the_wrong_size_never_reaches_a_kernel(native):
    case, both = BY_ID["expanding_std"], native.put(gappy(1, 70, 3))
    ((key, part),) = step(case, both, None, {})[1].items()
    with pytest.raises(ValueError, match="the state's 'carried 5' must be a tensor of shape"):
        step(case, both, {key: part | {"carried 5": part["carried 5"][:9]}}, {})
