"""Time single ticks of streams: of one statistic, of all of Alpha158, and of one trade on a feed of many symbols."""

import argparse
import contextlib
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import trollfn
from bench import market
from bench.alpha158 import prices
from bench.fusion import ten_features
from bench.measure import in_parallel
from bench.rows import Data
from bench.setting import add_device, setting
from docs.examples.alpha158 import WINDOWS, alpha158

SERIES, WINDOW, HISTORY, SYMBOLS = 500, 200, 400, 5000
LIVE = 64  # The ticks take this many steps in turn.
ROUNDS, ROUND_SECONDS = 10, 0.1
CALLS = {"rolling_std": {"window": WINDOW, "min_periods": WINDOW // 2}, "ewm_var": {"span": 20}, "expanding_std": {}}
Tick = Callable[[], Any]


def _steps(series: Sequence[Tensor]) -> list[list[Tensor]]:
    return [[each[..., at, None].contiguous() for each in series] for at in range(-LIVE, 0)]


def _ticking(
    plain: Callable[..., Any], series: list[Tensor], settings: dict[str, Any], fn: Any = None, **options: Any
) -> Tick:
    """Returns a call that takes the next step. The first few have been checked against one call on the whole."""
    fn = fn or plain
    state = trollfn.stream(fn, *(each[..., :-LIVE] for each in series), **settings, **options)[1]
    steps = itertools.cycle(_steps(series))

    def tick() -> Any:
        nonlocal state
        result, state = trollfn.stream(fn, *next(steps), state=state, **settings, **options)
        return result

    want = pytree.tree_map(lambda each: each[..., 4 - LIVE, None], plain(*series, **options))
    torch.testing.assert_close([tick() for _ in range(5)][-1], want, rtol=1e-3, atol=1e-3, equal_nan=True)
    return tick


def _as_a_graph(fn: Callable[..., Any], series: list[Tensor]) -> Tick:
    state = trollfn.stream(fn, *(each[:, :-2] for each in series))[1]
    trollfn.stream(fn, *(each[:, -2, None].contiguous() for each in series), state=state, inplace=True)
    chunks = [each[:, -1:].contiguous() for each in series]
    want = trollfn.stream(fn, *chunks, state=state)[0]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got, _ = trollfn.stream(fn, *chunks, state=state, inplace=True)
    graph.replay()
    torch.testing.assert_close(got, want, equal_nan=True)
    return lambda held=(state, chunks): graph.replay()


def _compile(item: tuple[int, int]) -> None:
    """Compiles the kernels of one of Alpha158's windows, for the history, a tick or the whole."""
    days, stage = item
    series = [each[:, :HISTORY] for each in prices("cuda")]
    with mock.patch("docs.examples.alpha158.WINDOWS", (days,)):
        if stage == 2:
            alpha158(*series)
        else:
            trollfn.stream(alpha158, *(each[:, -1:].contiguous() if stage else each[:, :-LIVE] for each in series))


def _trades() -> list[Tensor]:
    """Returns the price, volume and symbol of each trade. Every symbol trades once in each of 30 random orders."""
    panel, generator = market.prices(SYMBOLS, 30, "cpu"), torch.Generator().manual_seed(0)
    ids = torch.cat([torch.randperm(SYMBOLS, generator=generator) for _ in range(30)])
    return [*[panel[name][ids, torch.arange(len(ids)) // SYMBOLS] for name in ("close", "volume")], ids]


def _peers_on_a_cpu(x: Tensor, series: list[Tensor]) -> dict[str, Tick]:
    import bottleneck

    from bench.alpha158_kunquant import alpha158_stream

    last, theirs = x[:, -WINDOW:].contiguous().numpy(), alpha158_stream(len(series[0]))
    steps = itertools.cycle([[each[:, 0].numpy() for each in step] for step in _steps(series)])
    means = [theirs(next(steps))["MA60"] for _ in range(LIVE)]
    torch.testing.assert_close(torch.tensor(means[-1]), alpha158(*series)["MA60"][:, -1], rtol=1e-3, atol=1e-3)
    return {
        "bottleneck's move_std of the last window": lambda: bottleneck.move_std(last, WINDOW, WINDOW // 2, ddof=1),
        "Alpha158 in KunQuant": lambda: theirs(next(steps)),
    }


def _ticks(device: str) -> dict[str, Tick]:
    x, series = Data((SERIES, HISTORY)).make(device, 0), [each[:, :HISTORY] for each in prices(device)]
    ticks = {name: _ticking(getattr(trollfn, name), [x], {}, **options) for name, options in CALLS.items()}
    fused = trollfn.fuse(alpha158)
    ticks |= {
        "Alpha158": _ticking(alpha158, series, {}),
        "Alpha158, fused": _ticking(alpha158, series, {}, fused),
        "Alpha158, fused and in place": _ticking(alpha158, series, {"inplace": True}, fused),
    }
    if device == "cuda":
        return ticks | {"Alpha158, fused, as a CUDA graph": _as_a_graph(fused, series)}
    feed = {"group_count": SYMBOLS, "inplace": True}
    ticks["ten features of one trade, in place"] = _ticking(ten_features, _trades(), feed)
    ticks["the same, fused"] = _ticking(ten_features, _trades(), feed, trollfn.fuse(ten_features))
    return ticks | _peers_on_a_cpu(x, series)


def _percentiles(ticks: dict[str, Tick], device: str) -> dict[str, list[float]]:
    """Returns the median and the 99th percentile of single ticks. A CPU's pace drifts, so the kinds take turns."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times: dict[str, list[float]] = {name: [] for name in ticks}
    for _, (name, tick) in itertools.product(range(ROUNDS), ticks.items()):
        tick(), wait()
        stop = time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < stop:
            tick(), wait()
            times[name].append(time.perf_counter() - start)
    return {name: torch.tensor(each).quantile(torch.tensor([0.5, 0.99])).tolist() for name, each in times.items()}


@contextlib.contextmanager
def _one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ticks", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    if options.device == "cuda":
        in_parallel(_compile, list(itertools.product(WINDOWS, range(3))))
    ticks = _ticks(options.device)
    report = setting(options.device, []) | {"idle": _percentiles(ticks, options.device)}
    with _one_core_busy():
        report["busy"] = _percentiles(ticks, options.device)
    print(text := json.dumps(report, indent=1))
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()
