"""A seeded generator of factor formulas: random trees of elementwise, rolling and cross-sectional operators.

A formula is plain data. `evaluate` runs it with a table that says what each operator means, so another library needs
only a table of its own.
"""

import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

import trollfn

INPUTS = ("open", "high", "low", "close", "vwap", "volume")
WINDOWS = (3, 5, 10, 20, 60)
Operators = Mapping[str, Callable[..., Any]]

# For each kind of operator, its share of a tree's inner nodes, and how many operands each of its operators takes.
_KINDS = {
    "elementwise": (0.35, {"add": 2, "sub": 2, "mul": 2, "div": 2, "neg": 1, "abs": 1, "sign": 1, "log": 1}),
    "rolling": (
        0.4,
        {"shift": 1, "diff": 1, "sum": 1, "mean": 1, "std": 1, "min": 1, "max": 1, "rank": 1, "decay": 1, "corr": 2},
    ),
    "cross": (0.25, {"cross_rank": 1, "cross_zscore": 1, "cross_demean": 1}),
}

TROLLFN: Operators = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "neg", "abs")},
    "sign": lambda x: x.sign() + 0 * x,  # torch's sign of NaN is 0.
    "log": lambda x: x.abs().log1p(),
    **{name: getattr(trollfn, f"rolling_{name}") for name in ("sum", "mean", "std", "min", "max", "rank", "corr")},
    "shift": trollfn.shift,
    "diff": trollfn.diff,
    "decay": trollfn.rolling_decay_linear,
    "cross_rank": lambda x: trollfn.cross_rank(x, pct=True),
    "cross_zscore": trollfn.cross_zscore,
    "cross_demean": lambda x: x - trollfn.cross_mean(x),
}


class Formula(NamedTuple):
    """An operator on other formulas, or with no operands, one of the `INPUTS`. Only a rolling operator has a window."""

    name: str
    operands: tuple["Formula", ...] = ()
    window: int | None = None

    def __str__(self) -> str:
        arguments = [str(each) for each in (*self.operands, self.window) if each is not None]
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name


def _tree(draws: random.Random, depth: int, parent: str = "") -> Formula:
    if depth == 0:
        return Formula(draws.choice(INPUTS))
    (kind,) = draws.choices(list(_KINDS), [share for share, _ in _KINDS.values()])
    name, count = draws.choice([each for each in _KINDS[kind][1].items() if each[0] != parent])
    operands = [_tree(draws, depth - 1, name)]
    while len(operands) < count:
        if (other := _tree(draws, draws.randrange(depth), name)) not in operands:
            operands.append(other)
    return Formula(name, tuple(operands), draws.choice(WINDOWS) if kind == "rolling" else None)


def generate(count: int, seed: int = 0, depths: range = range(3, 6)) -> list[Formula]:
    """Returns `count` formulas. A longer list from the same seed starts with the same ones."""
    draws = random.Random(seed)
    return [_tree(draws, draws.choice(depths)) for _ in range(count)]


def evaluate(formula: Formula, inputs: Mapping[str, Any], operators: Operators = TROLLFN) -> Any:
    """Runs a formula, by default on tensors of [series, time]."""
    if not formula.operands:
        return inputs[formula.name]
    operands = [evaluate(each, inputs, operators) for each in formula.operands]
    return operators[formula.name](*operands, *([] if formula.window is None else [formula.window]))
