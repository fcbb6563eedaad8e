"""The GPU's short cuts for exponential statistics: one dry run, marks, and one pass over ids and times."""

import math

import pytest
import torch

import trollfn
from tests.support.cases import arrivals, assert_matches, each_case, gappy, gradients, packed
from trollfn._ops.indexing.gaps import elapsed_alphas_op

pytestmark = pytest.mark.usefixtures("poisoned")


def by_tensor_operations(call, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TROLLFN_BACKEND", "tensor")
        return call()


@pytest.mark.parametrize("segmented", [False, True])
def test_a_mean_in_parts_takes_one_dry_run(segmented, kernels, monkeypatch):
    from trollfn_kernels.triton.runtime import plans, tuning

    monkeypatch.setattr(tuning, "SHORT_WALK", 2)
    launched, launch, span = [], plans._launch, kernels.span
    monkeypatch.setattr(plans, "_launch", lambda step, *rest: launched.append(step) or launch(step, *rest))
    x = gappy(2, 6 * span)
    x[0, span + 9 : 4 * span + 5] = x[1, : 2 * span] = math.nan  # The weights underflow, and the mean must not.
    ids = {"segments": torch.arange(6 * span) // (5 * span // 2)} if segmented else {}
    for alpha in (1e-4, 0.9, 1.0):
        want = by_tensor_operations(lambda alpha=alpha: trollfn.ewm_mean(x, alpha, min_periods=30, **ids), monkeypatch)
        placed = {name: kernels.put(each) for name, each in ids.items()}
        assert_matches(trollfn.ewm_mean(kernels.put(x), alpha, min_periods=30, **placed), want)
    assert sum(6 * span in step.arguments for step in launched) == 3 * (2 + segmented)


def test_an_alpha_out_of_range_stays_in_its_segment_across_parts(kernels, monkeypatch):
    monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.SHORT_WALK", 2)
    length = 5 * kernels.span
    x, alpha, ids = gappy(length), torch.rand(length, dtype=torch.float64) / 50, torch.arange(length) // (length // 2)
    alpha[9] = 2
    want = by_tensor_operations(lambda: trollfn.ewm_mean(x, alpha, segments=ids), monkeypatch)
    x, alpha, ids = kernels.put(x, alpha, ids)
    assert_matches(trollfn.ewm_mean(x, alpha, segments=ids), want)
    assert want[length // 2 + 9 :].isfinite().all()


@each_case("ewm_mean", "ewm_var")
@pytest.mark.parametrize("dim", [0, 1])
def test_several_marks_in_a_run(case, dim, kernels, monkeypatch):
    monkeypatch.setattr(
        "trollfn_kernels.triton.runtime.tuning.run_for", lambda engine, words: 2 if "gradient" in engine else 4
    )
    shape = (139, 3) if dim == 0 else (3, 139)
    x, ids = gappy(*shape), packed(3, 139, mean=9).movedim(1, dim)

    def gradient(x):  # Like a sum's, this cotangent is not padded beyond the end.
        options = case.options(9, dim=dim, segments=ids, fill_value=0.0)
        return gradients(lambda x: case(x, **options), [x], x.new_ones(()).expand(shape))

    assert_matches(*gradient(kernels.put(x)), *by_tensor_operations(lambda: gradient(x), monkeypatch), 1e-9)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.int64], ids=str)
def test_ids_of_any_width(dtype, kernels, monkeypatch):
    x, ids = gappy(2, kernels.span + 9), (packed(2, kernels.span + 9) << (8 * dtype.itemsize - 8)).to(dtype)
    want = by_tensor_operations(lambda: trollfn.ewm_mean(x, 0.1, segments=ids), monkeypatch)
    assert_matches(trollfn.ewm_mean(kernels.put(x), 0.1, segments=kernels.put(ids)), want)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64, torch.float64], ids=str)
def test_the_alpha_of_any_gap(dtype, backend):
    times = [0, 0, *sorted(int(1.3**power) for power in range(166))]
    times = {torch.int64: [each * 2 - 2**63 for each in times], torch.uint64: [each * 2 for each in times]}.get(
        dtype, times
    )
    times = torch.tensor(times, dtype=dtype)
    gaps = [0, *(later - earlier for earlier, later in zip(times.tolist(), times[1:].tolist(), strict=False))]
    want = [-math.expm1(-math.log(2) * min(max(gap / 1e9, 2**-60), 52)) for gap in gaps]
    got = elapsed_alphas_op(backend.put(times), None, "ewm_mean", 1e9).cpu()
    torch.testing.assert_close(got, torch.tensor(want, dtype=torch.float64), rtol=2e-15, atol=0)
    assert got[-1] == 1 - 2**-52


@pytest.mark.parametrize("dim", [0, 1])
def test_the_kernel_finds_times_out_of_order(dim, kernels):
    length = kernels.span + 9
    x, times, ids = kernels.put(gappy(3, length), arrivals(3, length), torch.zeros(3, length, dtype=torch.int64))

    def call(times, **labels):
        labels = {name: each.movedim(1, dim).contiguous() for name, each in {"times": times, **labels}.items()}
        return trollfn.ewm_mean(x.movedim(1, dim).contiguous(), halflife=3, dim=dim, **labels)

    times[2, kernels.span :] -= 10**6
    with pytest.raises(ValueError, match=rf"^ewm_mean: times must .* at position {kernels.span} of series \(2,\)"):
        call(times)
    ids[2, kernels.span :] = 1
    assert call(times, segments=ids).shape[dim] == length
    with pytest.raises(ValueError, match="got inf at position 0"):
        call(torch.full_like(x, math.inf))


@pytest.mark.parametrize("channels", [7, 12])
def test_long_runs_across_channels(channels, kernels, monkeypatch):
    monkeypatch.setattr("trollfn_kernels.triton.runtime.tuning.run_for", lambda engine, words: 16)
    x = gappy(1, 150, channels, dtype=torch.float32)
    want = by_tensor_operations(lambda: trollfn.ewm_mean(x.double(), 0.1, dim=1), monkeypatch)
    assert_matches(trollfn.ewm_mean(kernels.put(x), 0.1, dim=1), want, 1e-6)
