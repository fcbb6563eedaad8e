"""Time forward mode, Hessian-vector products and some gradients, each beside its statistic's plain call."""

import argparse
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.func import functionalize, grad, jvp

import trollfn
from bench.measure import in_parallel, side_by_side
from bench.recurrences import egarch
from bench.setting import add_device, setting

SHAPES = {"cuda": (10_000, 10_000), "cpu": (200, 10_000)}
WINDOW = {"window": 200, "min_periods": 100}
CHECKED = (slice(2), slice(1000))  # The reference is slow, so it gets only the start of the first series.
Function = Callable[[Tensor], Tensor]

FUNCTIONS: dict[str, Function] = {
    **{
        f"rolling_{name}": functools.partial(getattr(trollfn, f"rolling_{name}"), **WINDOW)
        for name in ("std", "max", "median", "max_drawdown")
    },
    "ewm_mean": functools.partial(trollfn.ewm_mean, span=200),
    "scan": lambda x: trollfn.scan(egarch(0.0, 0.1, -0.05, 0.95), 0.0, x, nan_policy="omit")[1],
}


def _with_backward(function: Function, x: Tensor, cotangent: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x), x, cotangent)[0]


# Each takes a function, its input, and a direction or a cotangent.
MODES: dict[str, Callable[[Function, Tensor, Tensor], Tensor]] = {
    "plain": lambda function, x, _: function(x),
    "jvp": lambda function, x, direction: jvp(function, (x,), (direction,))[1],
    "jvp of the gradient": lambda function, x, direction: jvp(grad(lambda x: function(x).nansum()), (x,), (direction,))[
        1
    ],
    "with backward": _with_backward,
}
ROWS = {
    "rolling_std": ["jvp", "jvp of the gradient", "with backward"],
    "ewm_mean": ["jvp"],
    "scan": ["jvp"],
    "rolling_max": ["with backward"],
    "rolling_median": ["jvp", "with backward"],
    "rolling_max_drawdown": ["jvp", "with backward"],
}


def _inputs(device: str) -> tuple[Tensor, Tensor]:
    x, other = (torch.randn(SHAPES[device], device=device) for _ in range(2))
    return x.masked_fill_(torch.rand_like(x) < 0.01, torch.nan), other


def _check(name: str, mode: str, x: Tensor, other: Tensor) -> None:
    """Compares with the composite in float64, which `functionalize` selects."""
    (rows, steps), function = CHECKED, FUNCTIONS[name]
    got = MODES[mode](function, x, other)[rows, steps]
    small = [each[rows, steps].double().cpu() for each in (x, other)]
    want = MODES[mode](functionalize(function), *small)
    # A gradient also takes in the later windows, which the reference does not have.
    got, want = (each[:, : -WINDOW["window"]].double().cpu() for each in (got, want))
    torch.testing.assert_close(
        got, want, rtol=0, atol=1e-4 * float(want.abs().max()), msg=lambda text: f"{name}, {mode}: {text}"
    )


def _compile(row: tuple[str, str]) -> None:
    MODES[row[1]](FUNCTIONS[row[0]], *_inputs("cuda"))


def _timed(name: str, x: Tensor, other: Tensor, device: str) -> dict[str, Any]:
    for mode in ROWS[name]:
        _check(name, mode, x, other)
    calls = {mode: functools.partial(MODES[mode], FUNCTIONS[name], x, other) for mode in ("plain", *ROWS[name])}
    seconds = side_by_side(calls, device)
    ratios = {mode: seconds[mode] / seconds["plain"] for mode in ROWS[name]}
    return {"function": name, "seconds": seconds, "over the plain call": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.derivatives", description=__doc__)
    add_device(parser)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS), help="the functions to time")
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    device = options.device
    if device == "cuda":
        in_parallel(_compile, [(name, mode) for name in options.only for mode in ROWS[name]])
    torch.manual_seed(0)
    x, other = _inputs(device)
    rows = [_timed(name, x, other, device) for name in options.only]
    print(text := json.dumps(setting(device, []) | {"shape": SHAPES[device], "rows": rows}, indent=1))
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()
