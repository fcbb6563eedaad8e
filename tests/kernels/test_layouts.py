"""Any shape, strides, dim and dtype."""

import math
import os
from unittest import mock

import pytest
import torch

import trollfn
from tests.support.cases import BY_ID, assert_matches, check_against_oracle, each_case, gappy, gradients

pytestmark = pytest.mark.usefixtures("poisoned")

ENGINES = ("rolling_std", "rolling_max", "expanding_mean", "ewm_var", "rolling_median")
# Each makes a view of shape [..., time] with unusual strides, and says where time goes in the call.
LAYOUTS = {
    "time first": lambda make: (make(21, 35).T, 0),
    "time between": lambda make: (make(2, 21, 3).transpose(1, 2), 1),
    "sliced": lambda make: (make(3, 4, 50)[::2, 1:3, 3:45:2], -1),
    "permuted": lambda make: (make(2, 21, 2, 3).permute(3, 0, 2, 1), -2),
    "broadcast": lambda make: (make(1, 21).expand(3, 21), -1),
    "constant in time": lambda make: (make(3, 1).expand(3, 21), -1),
    "many short": lambda make: (make(37, 5), -1),
    "one step": lambda make: (make(3, 1), -1),
}


@each_case(*ENGINES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(case, layout, backend):
    x, dim = LAYOUTS[layout](lambda *shape: backend.put(gappy(*shape)))
    before, cotangent = x.clone(), torch.randn(x.shape)
    options = case.options(5)

    def call(x):
        return case(x.movedim(-1, dim), dim=dim, **options).movedim(dim, -1)

    assert_matches(call(x), case.expected(x, **options))
    assert_matches(
        *gradients(call, [x], cotangent), *gradients(lambda x: case.expected(x, **options), [x.cpu()], cotangent), 1e-9
    )
    assert_matches(x, before, 0)


@each_case("rolling_mean", "rolling_std", "expanding_std", "ewm_mean", "ewm_var")
@pytest.mark.parametrize("shape", [(3000, 70), (2, 3000, 3), (1, 40_000, 1)], ids=str)
def test_long_series_on_another_axis(case, shape, native, monkeypatch):
    x, cotangent = gappy(*shape, dtype=torch.float32), torch.randn(shape)
    options = case.options(700)
    got = case(native.put(x), dim=-2, **options)
    (gradient,) = gradients(lambda x: case(x, dim=-2, **options), [native.put(x)], cotangent)
    assert got.is_contiguous()
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    rows = x.double().mT.contiguous()
    assert_matches(got.mT, case(rows, **options), 1e-5)
    assert_matches(gradient.mT, *gradients(lambda x: case(x, **options), [rows], cotangent.mT), 1e-4)


def test_long_windows_across_series(backend):
    x = gappy(40, 20)
    assert_matches(
        trollfn.rolling_mean(backend.put(x), 23, dim=0), trollfn.rolling_apply(lambda w: w.mean(-1), x, 23, dim=0)
    )
    want = trollfn.rolling_apply(lambda w: w.nansum(-1), x, 23, dim=0, center=True, min_periods=1)
    assert_matches(trollfn.rolling_sum(backend.put(x), 23, dim=0, center=True, min_periods=1), want)


@each_case()
@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 4)], ids=str)
def test_empty_input(case, shape, backend):
    x = torch.empty(shape, device=backend.device, requires_grad=True)
    result = case(x, x, **case.options())
    assert result.shape == shape
    result.sum().backward()
    assert x.grad.shape == shape


@each_case(
    "rolling_mean", "rolling_max", "rolling_count", "rolling_corr", "ewm_var", "rolling_quantile", "rolling_rank"
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_float_dtypes(case, dtype, backend):
    if backend.interpreted and dtype == torch.bfloat16:
        pytest.skip("the interpreter's bfloat16 is wrong")
    x, y = gappy(2, 32, dtype=dtype)
    assert case(*backend.put(x, y), **case.options(5)).dtype == (torch.float32 if case.statistic.counts else dtype)
    tolerance = max(torch.finfo(dtype).eps, 1e-5)
    check_against_oracle(case, backend, x, y, tolerance, 10 * tolerance, **case.options(5))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_clamped_edge_adds_up_its_gradient_in_float32(dtype, native):
    x = native.put(torch.ones(4096, dtype=dtype))
    (gradient,) = gradients(lambda x: trollfn.shift(x, 4096, mode="clamp"), [x], x)
    assert gradient[0] == 4096


@each_case()
@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool], ids=str)
def test_integers_become_floats(case, dtype):
    x, y = torch.randint(0, 4, (2, 12)).to(dtype)
    result = case(x, y, **case.options())
    assert result.dtype == (torch.float64 if dtype == torch.int64 else torch.get_default_dtype())
    assert_matches(result, case.expected(x, y, **case.options()), 1e-5)


@each_case(where=lambda case: case.name != "prod")
@pytest.mark.parametrize(("dtype", "level"), [(torch.int32, 2**30), (torch.int64, 2**33)], ids=["int32", "int64"])
def test_large_integers_are_not_rounded_first(case, dtype, level):
    x, y = torch.randperm(24).view(2, 12).to(dtype) + level
    assert_matches(case(x, y, **case.options()), case.expected(x, y, **case.options()), 1e-5)


def test_integers_are_whole_up_to_2_to_the_53(backend):
    x = backend.put(2**53 - torch.tensor([0, 1, 2, 3]))
    assert trollfn.rolling_var(x, 3)[2:].tolist() == [1.0, 1.0]
    assert trollfn.diff(x)[1:].tolist() == [-1.0, -1.0, -1.0]


@each_case("rolling_corr", "expanding_cov", "ewm_corr", "rolling_slope_on_series")
def test_matrices_through_broadcasting(case, backend):
    x, cotangent = gappy(3, 14), torch.randn(3, 3, 14)
    options = case.options(5)

    def want(x):
        return case.expected(*torch.broadcast_tensors(x[:, None], x[None]), **options)

    assert_matches(case(backend.put(x)[:, None], backend.put(x)[None], **options), want(x))
    (got,) = gradients(lambda x: case(x[:, None], x[None], **options), [backend.put(x)], cotangent)
    assert_matches(got, *gradients(want, [x], cotangent), 1e-9)


def test_pairs_promote_their_dtypes():
    assert trollfn.rolling_cov(torch.ones(4), torch.ones(4, dtype=torch.float64), 2).dtype == torch.float64


@each_case(family="rolling", where=lambda case: not case.name.startswith("weighted"))
@pytest.mark.parametrize("window", [10**12, 10**30])
def test_a_huge_window_costs_no_more_than_the_data(case, window, native):
    x, y = gappy(2, 30)
    want = case.expected(x, y, **case.options(window=10**12, min_periods=2))
    assert_matches(case(*native.put(x, y), **case.options(window=window, min_periods=2)), want, 1e-9)
    assert case(*native.put(x, y), **case.options(window=window, min_periods=None)).isnan().all()


def test_chunks_and_pieces_cover_a_large_batch(native):
    x = native.put(gappy(3, 700, 300 if native.name == "llvm" else 10_000, dtype=torch.float32))
    rows = (slice(None), [0, 351, 699])
    for call in (
        lambda x: trollfn.rolling_kurt(x, 20, min_periods=5),
        lambda x: trollfn.rolling_median(x, 20, min_periods=5),
        lambda x: trollfn.ewm_var(x, 0.1),
    ):
        assert_matches(call(x)[rows], call(x[rows]), 1e-4)
        whole, part = gradients(call, [x], x.nan_to_num(0))[0], gradients(call, [x[rows]], x[rows].nan_to_num(0))[0]
        assert_matches(whole[rows], part, 1e-3)


@each_case("rolling_corr", "expanding_cov", "ewm_corr")
def test_a_repeated_call_notices_what_has_changed(case, kernels):
    x, y, z = kernels.put(*gappy(3, 17))
    for series, fill_value in [((x, x), 0.0), ((x, z), 0.0), ((x, z), -0.0), ((x, y), 7.0), ((y, z), 7.0)]:
        options = case.options(5, min_periods=3, fill_value=fill_value)
        got, want = case(*series, **options), case.expected(*series, **options)
        assert_matches(got, want)
        if not kernels.interpreted:  # The interpreter reads an argument of -0.0 as 0.0.
            assert math.copysign(1, got[0]) == math.copysign(1, fill_value)


@each_case("rolling_median", "rolling_rank")
@pytest.mark.parametrize("window", [20, 1000])
def test_order_statistics_need_little_scratch_memory(case, window, gpu):
    x = torch.randn(10_000, 10_000, device=gpu.device)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    case(x, **case.options(window))
    assert torch.cuda.max_memory_allocated() - before <= 1.5 * x.nbytes


@each_case("rolling_mean", "rolling_std", "rolling_corr")
def test_time_windows_need_little_scratch_memory(case, gpu):
    x, y = torch.randn(2, 10_000, 10_000, device=gpu.device)
    options = case.timed(torch.randint(3, (10_000,), device=gpu.device).cumsum(0), 200)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = case(x, y, **options)
    assert torch.cuda.max_memory_allocated() - before <= 1.5 * x.nbytes
    rows = [0, 2511, 2512, 9999]
    assert_matches(result[rows], case(x[rows], y[rows], **options), 1e-5)


@each_case("rolling_std", "rolling_median")
@pytest.mark.parametrize("shape", [(1, 1, 40), (2, 1, 40), (1, 3, 40)], ids=["shared", "other axis", "cut axis"])
def test_time_windows_in_pieces(case, shape, kernels, monkeypatch):
    """Pieces that share their times share the work on them, and the others must not."""
    monkeypatch.setattr("trollfn_kernels.triton.runtime.launching.SMALLEST_PIECE", 100)
    x, times = gappy(2, 3, 40, dtype=torch.float32), torch.randint(4, shape).cumsum(-1)
    got = case(kernels.put(x), **case.timed(kernels.put(times), 30))
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    assert_matches(got, case(x, **case.timed(times, 30)), 1e-5)


@each_case("rolling_corr", "ewm_corr")
@pytest.mark.parametrize("timed", [False, True], ids=["plain", "timed"])
def test_a_repeated_call_reads_its_own_tensors(case, timed, kernels, monkeypatch):
    """It replays the launches of the first, in which both series were one tensor."""
    first, x, y = (gappy(2, 40, dtype=torch.float32) for _ in range(3))
    earlier, times = (torch.randint(1, 4, (40,)).cumsum(-1) for _ in range(2))

    def options(times):
        return case.timed(times, 30) if timed else case.options(12)

    both = kernels.put(first)
    case(both, both, **options(kernels.put(earlier)))
    got = case(*kernels.put(x, y), **options(kernels.put(times)))
    monkeypatch.setenv("TROLLFN_BACKEND", "tensor")
    assert_matches(got, case(x.double(), y.double(), **options(times)).float(), 1e-4)


@each_case("rolling_std", "rolling_corr")
def test_time_first_needs_little_scratch_memory(case, gpu):
    x, y = torch.randn(2, 10_000, 4000, device=gpu.device)
    options = case.options(200, dim=0)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = case(x, y, **options)
    assert torch.cuda.max_memory_allocated() - before <= 1.5 * x.nbytes
    columns = [0, 1999, 2000, 3999]
    assert_matches(result[:, columns], case(x[:, columns], y[:, columns], **options), 1e-5)


@pytest.mark.parametrize("shape", [(2**31 + 4096,), (2**15 + 1, 2**16)], ids=["one series", "many"])
def test_more_than_two_billion_elements(shape, gpu):
    x = torch.randn(shape, device=gpu.device, dtype=torch.bfloat16)
    end = x.view(-1)[-3000:]
    for call in (trollfn.rolling_max, trollfn.rolling_argmax, lambda x, window: trollfn.ewm_mean(x, 0.5)):
        assert_matches(call(x, 20).view(-1)[-2000:], call(end, 20)[-2000:], 2**-7)
    assert trollfn.expanding_count(x).view(-1)[-1].item() == pytest.approx(shape[-1], rel=1e-6)


def test_windows_is_a_view():
    x = torch.arange(20).view(2, 10)
    view = trollfn.windows(x, 4, 3)
    assert view[1].tolist() == [[10, 11, 12, 13], [13, 14, 15, 16], [16, 17, 18, 19]]
    assert view.untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    assert trollfn.windows(x, 2, dim=0).shape == (1, 10, 2)
    assert trollfn.windows(x, 11).shape == (2, 0, 11)
    assert trollfn.windows(x, 4, 10**30).shape == (2, 1, 4)


def test_rolling_apply_works_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr("trollfn._frontend.apply.apply._CHUNK", 500)
    x, sizes = gappy(3, 200).requires_grad_(), []

    def total(windows):
        sizes.append(windows.numel())
        return windows.nansum(-1)

    result = trollfn.rolling_apply(total, x, 20, min_periods=5, closed="left", step=2, fill_value=-1)
    want = trollfn.rolling_sum(x, 20, min_periods=5, closed="left", step=2, fill_value=-1)
    assert_matches(result, want)
    assert_matches(*(torch.autograd.grad(each.sum(), x)[0] for each in (result, want)))
    assert max(sizes) <= 500 < sum(sizes)
    assert trollfn.rolling_apply(total, x, 10**12, min_periods=1)[0, -1].item() == pytest.approx(x[0].nansum().item())
    assert trollfn.rolling_apply(total, torch.tensor([1, math.nan, 2, 3]), 2, nan_policy="propagate").isnan().sum() == 3


@each_case(family="rolling", where=lambda case: not case.name.startswith("weighted"))
@pytest.mark.parametrize("backend", ["tensor", "llvm"], indirect=True)
def test_windows_that_hold_no_position(case, backend):
    check_against_oracle(case, backend, *gappy(2, 9), **case.options(1, closed="neither", min_periods=0))


@pytest.mark.parametrize(
    ("name", "channels", "window"),
    [("rolling_max_drawdown", 7, 70), ("rolling_mean", 20, 150), ("rolling_std", 20, 300)],
)
def test_a_window_across_series_that_spans_several_warps(name, channels, window, kernels):
    case = BY_ID[name]
    x, options = gappy(channels, 420, dtype=torch.float32), case.options(window)
    cotangent, time_first = torch.randn_like(x), kernels.put(x.T.contiguous()).T
    got = [case(time_first, **options), *gradients(lambda x: case(x, **options), [time_first], cotangent)]
    with mock.patch.dict(os.environ, TROLLFN_BACKEND="tensor"):
        wanted = [case(x.double(), **options), *gradients(lambda x: case(x, **options), [x.double()], cotangent)]
    for each, want in zip(got, wanted, strict=True):
        assert_matches(each, want, 1e-4)
