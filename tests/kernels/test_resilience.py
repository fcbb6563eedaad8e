"""Threads, CUDA streams, running out of memory, and arguments far larger than the data."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import trollfn
from tests.support.cases import BY_ID, assert_matches, each_case, gappy, gradients

ENGINES = [BY_ID[each] for each in ("rolling_std", "rolling_max", "expanding_std", "rolling_median", "ewm_var")]


def every_engine(x):
    """Each engine's result and gradient."""
    calls = [lambda x, case=case: case(x, **case.options(200)) for case in ENGINES]
    calls.append(lambda x: trollfn.rolling_mean(x, 200, times=torch.arange(x.shape[-1], device=x.device)))
    return torch.stack([each for call in calls for each in (call(x), *gradients(call, [x], torch.ones_like(x)))])


def test_threads_get_their_own_answers(native):
    inputs = native.put(*gappy(6, 9, 4000, dtype=torch.float32))
    with ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(every_engine, inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_matches(result, every_engine(x), 1e-5)


def test_kernels_run_on_the_current_stream(gpu):
    source = gpu.put(gappy(9, 4000, dtype=torch.float32))
    calls = [lambda x, case=case: case(x, **case.options(200)) for case in ENGINES]
    wanted, x = [call(source) for call in calls], torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # A kernel on any other stream would now read x before it is filled.
        x.copy_(source)
        results = [call(x) for call in calls]
    torch.cuda.synchronize()
    assert_matches(torch.stack(results), torch.stack(wanted), 0)


@each_case("rolling_std", "rolling_median", "ewm_var")
def test_the_call_after_running_out_of_memory(case, gpu, monkeypatch):
    monkeypatch.delenv("TROLLFN_BACKEND")
    x, options = gpu.put(gappy(9, 4000, dtype=torch.float32)), case.options(200)
    want = case(x, **options)
    with pytest.raises(torch.OutOfMemoryError):
        case(x.expand(10**7, 9, 4000), **options)
    assert trollfn.backend(x) == "triton"
    assert_matches(case(x, **options), want, 0)


def allocated(call):
    """All the bytes that a call asks for, which bound both its peak memory and its work."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events())


@each_case(
    *(f"rolling_{name}" for name in ("mean", "max", "kurt", "residual", "median", "rank", "nunique")),
    *("ewm_corr", "shift", "bfill"),
)
def test_work_grows_with_the_data_and_not_with_the_window(case):
    def cost(length, size):
        inputs, options = gappy(2, length), case.options(size)
        options |= {"min_periods": 2} if case.family == "rolling" else {}
        return allocated(lambda: gradients(lambda *each: case(*each, **options), inputs, inputs[0]))

    usual = cost(1000, 10**12)
    assert 0 < usual <= 2 * cost(1000, 1000)
    logarithm = 2 if case.name in ("median", "quantile", "rank") else 1
    assert cost(10_000, 10**12) <= 11 * logarithm * usual
