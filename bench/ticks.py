"""Time one tick of a stream: of single statistics, and of all of Alpha158."""

import argparse
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

import trollfn
from bench.alpha158 import prices
from bench.measure import in_parallel, side_by_side
from bench.rows import Data
from bench.setting import add_device, setting
from docs.examples.alpha158 import WINDOWS, alpha158

SERIES, WINDOW, HISTORY = 500, 200, 400
CALLS = {"rolling_std": {"window": WINDOW, "min_periods": WINDOW // 2}, "ewm_var": {"span": 20}, "expanding_std": {}}


def _ticking(fn: Callable[..., Any], series: list[Tensor], **options: Any) -> Callable[[], Any]:
    """A call that takes the last step, which has been checked against one call on the whole."""
    state = trollfn.stream(fn, *(each[:, :-1] for each in series), **options)[1]
    chunks = [each[:, -1:].contiguous() for each in series]

    def tick() -> Any:
        return trollfn.stream(fn, *chunks, state=state, **options)

    want = pytree.tree_map(lambda each: each[:, -1:], fn(*series, **options))
    torch.testing.assert_close(tick()[0], want, rtol=1e-3, atol=1e-3, equal_nan=True)
    return tick


def _as_a_graph(series: list[Tensor]) -> Callable[[], None]:
    """It includes copying the new state over the old."""
    state = trollfn.stream(alpha158, *(each[:, :-1] for each in series))[1]
    chunks = [each[:, -1:].contiguous() for each in series]
    want = trollfn.stream(alpha158, *chunks, state=state)[0]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got, following = trollfn.stream(alpha158, *chunks, state=state)
        torch._foreach_copy_(pytree.tree_leaves(state), pytree.tree_leaves(following))
    graph.replay()
    torch.testing.assert_close(got, want, equal_nan=True)
    return lambda held=(state, chunks): graph.replay()


def _compile(item: tuple[int, int]) -> None:
    """The kernels of one of Alpha158's windows, for the history, a tick or the whole."""
    days, stage = item
    market = [each[:, :HISTORY] for each in prices("cuda")]
    with mock.patch("docs.examples.alpha158.WINDOWS", (days,)):
        if stage == 2:
            alpha158(*market)
        else:
            trollfn.stream(alpha158, *(each[:, -1:].contiguous() if stage else each[:, :-1] for each in market))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ticks", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    if options.device == "cuda":
        in_parallel(_compile, list(itertools.product(WINDOWS, range(3))))
    x, market = Data((SERIES, HISTORY)).make(options.device, 0), [each[:, :HISTORY] for each in prices(options.device)]
    calls = {name: _ticking(getattr(trollfn, name), [x], **keywords) for name, keywords in CALLS.items()}
    calls[f"Alpha158, {len(market[0]):,} series"] = _ticking(alpha158, market)
    if options.device == "cuda":
        calls["the same as a CUDA graph"] = _as_a_graph(market)
    else:
        import bottleneck

        last = x[:, -WINDOW:].contiguous().numpy()
        calls["bottleneck"] = lambda: bottleneck.move_std(last, WINDOW, WINDOW // 2, ddof=1)
    text = json.dumps({**setting(options.device, []), "seconds": side_by_side(calls, options.device)}, indent=1)
    print(text)
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()
