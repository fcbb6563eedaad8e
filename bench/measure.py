"""Checking and timing one row."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import trollfn
from bench.peers import PEERS, Contender
from bench.rows import GROUPS, Row

_CHECKED_STEPS = 120_000
_TOLERANCE = {"bfloat16": 1e-2, "float32": 1e-4, "float64": 1e-9}


def _batch(call: Callable[[], object], calls: int, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    wait()
    return (time.perf_counter() - start) / calls


def seconds(call: Callable[[], object], device: str, budget: float = 0.06) -> float:
    """The median time of a call, over batches that run back to back, as in a program."""
    once = _batch(call, 1, device)
    if once > 5:
        return _batch(call, 1, device)
    call()  # The first call may compile, and the launch cache records the second.
    if (once := _batch(call, 1, device)) > 0.05:
        return once
    return statistics.median(_batch(call, max(1, round(budget / 3 / once)), device) for _ in range(3))


def side_by_side(calls: dict[str, Callable[[], object]], device: str, budget: float = 0.06) -> dict[str, float]:
    """A CPU's pace drifts, so there the calls take turns. Those that take over a second have only one."""
    times = {name: [seconds(call, device, budget)] for name, call in calls.items()}
    for _ in range(0 if device == "cuda" else 6):
        for name, call in calls.items():
            times[name] += [seconds(call, device, budget)] if times[name][0] < 1 else []
    return {name: statistics.median(each) for name, each in times.items()}


def _and_release(function: Callable[[Any], object], item: object) -> None:
    torch.set_num_threads(1)
    with contextlib.suppress(torch.OutOfMemoryError):  # The processes share the card. It compiles later instead.
        function(item)
    torch.cuda.empty_cache()


def in_parallel(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Run each item once, in several processes, to fill Triton's cache: compiling takes longer than timing."""
    workers = max(1, min(os.cpu_count() or 1, torch.cuda.get_device_properties().total_memory // (5 * 2**30)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(functools.partial(_and_release, function), items))


def _tensors(result: Any, row: Row) -> list[Tensor]:
    """Each has the dimensions of a series."""
    if isinstance(result, trollfn.Fit):
        return [*result.coefficients, *result[1:]]
    if row.name.endswith("matrix"):
        return [result[..., 0, 1]]
    if row.name == "pct_change" and not row.backward:  # As in pandas, the ratio is rounded before 1 is taken off.
        return [result + 1]
    is_one = isinstance(result, Tensor) and row.asks != "8 windows"
    return [result] if is_one else list(result.values() if isinstance(result, dict) else result)


def _sampled(tensor: Tensor, row: Row, axes: int = 1) -> Tensor:
    """The start of the first and the last series, with floats in float64. The last `axes` are not the batch's."""
    series = tensor.detach().movedim(row.data.dim, -1)
    steps = 250 * GROUPS if row.along == "groups" else _CHECKED_STEPS
    ends = [series[(index,) * (series.ndim - axes)][..., :steps] for index in (0, -1)]
    return torch.stack(ends).to("cpu", torch.float64 if tensor.is_floating_point() else None)


def _error(got: Sequence[Tensor], want: Sequence[Tensor]) -> float:
    """The worst difference where both have an answer, over the larger of the answer and its typical size."""
    errors = [
        ((a - b).abs() / b.abs().maximum(b.abs().nanmean(-1, keepdim=True))).nan_to_num(0).max()
        for a, b in zip(got, want, strict=True)
    ]
    return float(max(errors))


def with_backward(call: Callable[[], Tensor], inputs: Sequence[Tensor], cotangent: Tensor) -> Callable[[], Any]:
    return lambda: torch.autograd.grad(call(), inputs, cotangent)


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that torch holds for a call at once, on a CPU."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = sorted(profile.kineto_results.events(), key=lambda each: each.start_ns())
    return max(itertools.accumulate(each.nbytes() for each in events if each.name() == "[memory]"))


def peak_memory(call: Callable[[], object], x: Tensor) -> float:
    """What the call has torch allocate at its peak, results included, over the size of `x`."""
    if x.is_cpu:
        return peak_bytes(call) / x.nbytes
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / x.nbytes


def extras(record: dict[str, Any]) -> str:
    flags = ["sample weights" * ("weighted" in record), "backward" * ("backward" in record)]
    return " and ".join(filter(None, [record.get("along"), record.get("asks"), *flags]))


def measure(row: Row, device: str, timed: bool = True) -> dict[str, Any]:
    """Results are compared with trollfn's tensor operations in float64, which the tests compare with an oracle."""
    inputs = row.inputs(device)
    learned = [each.requires_grad_() for each in inputs if row.backward and each.shape == inputs[0].shape]
    cotangent = torch.randn_like(inputs[0]) if row.backward else inputs[0]
    sample = [_sampled(each, row, 1 + row.name.endswith("matrix")).requires_grad_(row.backward) for each in inputs]
    labels = row.labels(device)
    with mock.patch.dict(os.environ, TROLLFN_BACKEND="tensor"):
        want = _tensors(row.call(*sample, dim=-1, **{name: _sampled(each, row) for name, each in labels.items()}), row)
        if row.backward:
            want = list(torch.autograd.grad(want, sample[: len(learned)], _sampled(cotangent, row)))
    contenders: dict[str, Contender] = {
        "trollfn": (row.bound(*inputs, dim=row.data.dim, **labels), lambda result: result)
    }
    contenders |= {
        name: PEERS[name](row, inputs) for name in row.peers if timed or not (row.backward or name == "unfold")
    }
    results: dict[str, Any] = {}
    calls: dict[str, Callable[[], object]] = {}
    for name, contender in contenders.items():
        if contender is None:
            continue
        # The CPU's peers have no gradients, so their forward pass alone is timed.
        is_whole = name == "trollfn" or device == "cuda" or not row.backward
        call = with_backward(contender[0], learned, cotangent) if row.backward and is_whole else contender[0]
        try:
            got = [_sampled(each, row)[..., : want[0].shape[-1]] for each in _tensors(contender[1](call()), row)]
        except torch.OutOfMemoryError:
            if name == "trollfn":
                raise
            results[name] = {"failure": "out of memory"}
            continue
        results[name] = {"error": _error(got, want)} if is_whole else {}
        if name == "trollfn":
            same_gaps = all(torch.equal(a.isnan(), b.isnan()) for a, b in zip(got, want, strict=True))
            if not same_gaps or results[name]["error"] > _TOLERANCE[row.data.dtype]:
                raise AssertionError(f"{row} is wrong: {results[name]}, NaN in the same places: {same_gaps}")
        calls[name] = call
        if timed and (device == "cuda" or name == "trollfn"):
            results[name]["memory"] = peak_memory(call, inputs[0])
    target = torch.empty_like(inputs[0])
    times = side_by_side(calls | {"copy": lambda: target.copy_(inputs[0].detach())}, device) if timed else {}
    for name in calls:
        results[name]["seconds"] = times.get(name)
    return {
        "table": row.table,
        "function": row.function,
        "window": row.window,
        "data": str(row.data),
        **({"weighted": True} if row.weighted else {}),
        **({"along": row.along} if row.along else {}),
        **({"asks": row.asks} if row.asks else {}),
        **({"backward": True} if row.backward and row.table != "training" else {}),
        "copy": times.get("copy"),
        "results": results,
    }
