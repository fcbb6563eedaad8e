"""Run each row of docs/migrating.md against its library: `python -m bench.migrating`.

The two calls of a row are read from the page and evaluated, so the page cannot drift from what is checked. What the
page says in words is in `CHECKS`. Beside the libraries, pandas needs scipy for `win_type` and numba for `online`.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import bottleneck
import numpy as np
import pandas as pd
import polars as pl
import qfeval_functions.functions
import torch
import torchrolling
from polars.exceptions import PanicException
from torch import Tensor

import trollfn

PAGE = Path(__file__).parents[1] / "docs" / "migrating.md"
LENGTH, WINDOW, FIRST_PIECE = 400, 6, 90
SEEDS = (0, 1)
# The word that a row's ", and min, max" stands in for.
STATISTIC = "argmax|corr|ffill|linear|max|mean|skew|std|sum"
# One tolerance for everything, in float64. The libraries' running sums lose a few digits in the higher moments.
TOLERANCE = {"rtol": 1e-9, "atol": 1e-12}

# Kinds of data. All have ties, a constant stretch and duplicate times.
PLAIN, GAPS, INFINITIES, BOTH = ("plain",), ("gaps", "gaps from the start"), ("infinities",), ("gaps and infinities",)
FINITE, ANY = PLAIN + GAPS, PLAIN + GAPS + INFINITIES + BOTH


@dataclass(frozen=True)
class Check:
    """Two expressions. In either, `{}` is that side's call as the page has it."""

    theirs: str = "{}"
    ours: str = "{}"
    on: tuple[str, ...] = ANY
    given: str = ""  # other values for the page's variables, as keyword arguments
    propagate: bool = False  # our calls get nan_policy="propagate", and polars gets NaN in place of null
    only: tuple[str, ...] = ()  # the row's statistics that this is about, if not all


class Same(Check):
    """They are equal on each kind of data."""


class Differs(Check):
    """They differ on some, which shows that the data meets a stated difference and that its remedy is needed."""


@dataclass(frozen=True)
class Refused(Check):
    """One side raises an error that holds the given words, and the other answers."""

    by_them: str = ""
    by_us: str = ""


def polars_exponential(unmasked: str) -> list[Check]:
    return [
        Same(on=FINITE),
        Differs(ours=unmasked, on=GAPS),
        Same("{}.forward_fill()", unmasked, FINITE),
        Same("{}.replace([np.inf, -np.inf], np.nan)", "nan_from(x.isinf(), {})", INFINITIES),
        Same(ours="nan_from(x.isnan(), {})", on=("gaps",), propagate=True),
        Differs("{}.is_finite()", "{}.isfinite()", INFINITIES),
    ]


INFINITY_IS_A_VALUE = [
    Same(on=FINITE),
    Same(on=INFINITIES, propagate=True),
    Differs(on=INFINITIES),
    Same(given="a=finite(a), column=column.replace([np.inf, -np.inf], None)", on=BOTH),
]
POLARS_ROLLING = [*INFINITY_IS_A_VALUE, Same(on=GAPS + BOTH, propagate=True)]
NAN_SORTS_LAST = [
    Differs(on=GAPS, propagate=True),
    # A window whose answer depends on a NaN's value gives NaN there, and something huge here.
    Same(ours="nan_above(1e6, {})", on=GAPS, given="x=x.nan_to_num(1e12)", propagate=True),
]
NAN_FROM_INFINITY = [
    # In a window of two, the interpolation starts from the minimum.
    Differs(on=INFINITIES, given="w=2, m=2", propagate=True),
    Same(ours="{}.masked_fill(rolling_min(x, w).isinf(), torch.nan)", on=INFINITIES, given="w=2, m=2", propagate=True),
]
NAN_AFTER_INFINITY = Same(ours="nan_from(x.isinf().roll(w), {})", on=INFINITIES, propagate=True)
ROUNDING_AT_CONSTANTS = Differs("{}[constant]", "{}[constant]", FINITE)
TIME_FIRST = "x=torch.stack([x, y], 1), a=np.stack([a, y], 1), d=0"
WIDE = "acc_dtype=torch.float64"
PROSE = "the text above the table"


def only(statistics: str, *checks: Check) -> list[Check]:
    return [replace(check, only=tuple(statistics.split())) for check in checks]


# By library and a row's first call. A row that is not here must be the same on every kind of data.
CHECKS: dict[str, dict[str, list[Check]]] = {
    "pandas": {
        PROSE: [
            Same(f"s.rolling(w, {options}).var(ddof=0)", f"rolling_var(x, w, {options}, ddof=0)")
            for options in ("center=True", "closed='left'", "closed='both'", "min_periods=1, step=3")
        ]
        + [
            Same(f"s.ewm({options}).var(bias=True)", f"ewm_var(x, {options}, bias=True)")
            for options in ("alpha=alpha, adjust=False", "halflife=h, ignore_na=True", "span=n, min_periods=m")
        ],
        "frame.rolling(w).corr()": [Same("{}.to_numpy().reshape(-1, 2, 2)", given=TIME_FIRST)],
        "s.rolling(w, min_periods=m).sem()": [
            Same(on=FINITE),
            Differs(on=INFINITIES),
            Same(ours="rolling_std(x, w, min_periods=m) / rolling_count(x, w, min_periods=m).sqrt()"),
        ],
        's.rolling(w).agg(["mean", "max"])': [Same(ours="torch.stack(list({}.values()), 1)")],
        "s.groupby(ids).rolling(w).mean()": [Same(), Same("{}.droplevel(0).sort_index()", given="ids=ids % 2")],
        "s.ewm(0.5).mean()": [
            Same(),
            Differs(ours="ewm_mean(x, 0.5)"),
            Same("s.ewm(alpha=0.5).mean()", "ewm_mean(x, 0.5)"),
        ],
        "online.mean(update=piece)": [
            Same("(online.mean(), {})[1]", "{}[0]", FINITE),
            Same("(online.mean(), {})[1].iloc[np.isinf(piece).argmax()]", "torch.inf", INFINITIES),
            Same("s.ewm(span=n).mean()[FIRST_PIECE:]", "{}[0]"),
        ],
    },
    "polars": {
        PROSE: [Differs("column.rolling_max(w, min_samples=m)", "rolling_max(x, w, min_periods=m)", BOTH)],
        "rolling_mean(w, min_samples=m)": [
            *INFINITY_IS_A_VALUE,
            *only("mean sum min max std var", Same(on=GAPS + BOTH, propagate=True)),
            *only("median", *NAN_SORTS_LAST, *NAN_FROM_INFINITY),
        ],
        "rolling_mean(w, weights=v)": [
            Same(on=PLAIN),
            Same(propagate=True),
            Refused(on=BOTH, by_them="null values"),  # a panic, which polars also prints
        ],
        'rolling_quantile(q, "linear", w)': [
            *only("lower higher midpoint", *INFINITY_IS_A_VALUE),
            *only("linear", Same(on=FINITE), *NAN_FROM_INFINITY),
            *NAN_SORTS_LAST,
        ],
        "rolling_quantile(q, window_size=w)": [
            *INFINITY_IS_A_VALUE,
            *NAN_SORTS_LAST,
            *(Same(on=FINITE, given=f"q={q}, w={w}") for q in (0, 0.1, 0.25, 0.5, 0.75, 1) for w in (3, 4, 6, 11)),
            Differs(ours="rolling_quantile(x, w, q, interpolation='nearest')", on=PLAIN, given="q=0.5"),
            # Halfway is position 2.5 of six values, and 1.5 of four.
            Same(
                "column.rolling_quantile(0.5, 'lower', 6)",
                "rolling_quantile(x, 6, 0.5, interpolation='nearest')",
                FINITE,
            ),
            Same(
                "column.rolling_quantile(0.5, 'higher', 4)",
                "rolling_quantile(x, 4, 0.5, interpolation='nearest')",
                FINITE,
            ),
            Same(ours="rolling_quantile(x, w, q, interpolation='higher')", on=FINITE, given="q=0.5"),
        ],
        "rolling_skew(w, bias=False)": [Same(), Same(propagate=True)],
        "rolling_kurtosis(w, bias=False)": [Same(), Same(propagate=True)],
        'rolling_mean_by("t", "7i")': [*POLARS_ROLLING, Differs(ours="rolling_mean(x, 7, times=t)", on=PLAIN)],
        'rolling_mean(w).over("id")': [*POLARS_ROLLING, Same(on=PLAIN, given="ids=ids % 2")],
        "cum_max()": [
            Same(on=FINITE),
            Same(on=INFINITIES, propagate=True),
            Differs(on=INFINITIES),
            Differs(ours="expanding_max(x)", on=GAPS),
            Same("column.fill_null(np.nan).cum_max()", "expanding_max(x)", FINITE),
        ],
        "ewm_mean(half_life=h)": polars_exponential("ewm_mean(x, halflife=h)"),
        'ewm_mean_by("t", half_life="7i")': polars_exponential("ewm_mean(x, halflife=7, times=t, adjust=False)"),
    },
    "bottleneck": {
        "move_mean(a, w, min_count=m, axis=d)": [
            Same(on=FINITE, given=TIME_FIRST),
            *only("min max median", *INFINITY_IS_A_VALUE),
            *only("mean sum", Same(on=FINITE), Differs(on=INFINITIES, propagate=True), NAN_AFTER_INFINITY),
        ],
        "move_var(a, w)": [Same(on=FINITE), Differs(on=INFINITIES, propagate=True), NAN_AFTER_INFINITY],
        "move_std(a, w)": [
            Same("without_rounding({}, constant)", on=FINITE),
            ROUNDING_AT_CONSTANTS,
            replace(NAN_AFTER_INFINITY, theirs="without_rounding({}, constant)"),
        ],
        "move_argmax(a, w)": INFINITY_IS_A_VALUE,
        "move_rank(a, w, min_count=m)": [
            *INFINITY_IS_A_VALUE,
            Same(on=FINITE, given="m=1"),
            Same("{}[0]", "0.0", PLAIN, given="m=1"),
        ],
        "push(a, n)": [Same(), Same(given="n=1"), Refused(given="n=0", by_us="at least 1")],
    },
    "torchrolling": {
        PROSE: [
            *(
                Refused(f"rolling(x, w, {WIDE}).{name}({q})", f"rolling_{name}(x, w, {q} {WIDE})", by_us="acc_dtype")
                for name, q in (("count", ""), ("min", ""), ("max", ""), ("median", ""), ("quantile", "q,"))
            ),
            Refused("rolling(x, w).corr(y, ddof=1)", "rolling_corr(x, y, w, ddof=1)", by_us="ddof"),
            *(
                Same(f"rolling(x, w, {options}).{name}()", f"rolling_{name}(x, w, {options})", given=TIME_FIRST)
                for options in [f"min_periods=m, center=True, dim=d, {WIDE}"]
                for name in ("sum", "mean", "var", "std")
            ),
            *(
                Same(f"ewm(x, {options}).var(bias=True)", f"ewm_var(x, {options}, bias=True)")
                for options in (
                    "alpha=alpha, adjust=False",
                    "halflife=h, ignore_na=True",
                    f"span=n, min_periods=m, {WIDE}",
                )
            ),
        ],
        "rolling(x, w).skew()": [
            Same("{}.masked_fill(constant, torch.nan)"),
            *only("skew", Same("{}[constant].unique()", "[0.0]")),
            *only("kurt", Same("{}[constant].unique()", "[-3.0]")),
        ],
        "ewm(x, c).mean()": [
            Same(),
            *only("mean", Differs(ours="ewm_mean(x, c)"), Same("ewm(x, alpha=c).mean()", "ewm_mean(x, c)")),
        ],
    },
    "qfeval-functions": {
        "mstd(x, w)": [Same("without_rounding({}.nan_to_num().where(constant, {}), constant)"), ROUNDING_AT_CONSTANTS],
        "ema(x, alpha)": [
            Same(on=PLAIN),
            Differs(on=GAPS),
            Differs(on=INFINITIES),
            Same("pd.Series(a).ewm(alpha=alpha).mean()"),
            # 0.56 ** 32 is just below 1e-8, so `ema` keeps 32 weights.
            Same(
                ours="rolling_weighted_mean(x, 0.56 ** torch.arange(32).flip(0).double(), min_periods=1)",
                given="alpha=0.44",
                propagate=True,
            ),
        ],
        "shift(x, n, d)": [Same(given="d=0"), Same(given=f"{TIME_FIRST}, n=-2"), Same("{}.isnan().all()", "True")],
        "ffill(x, d)": [Same(), Same(given=TIME_FIRST)],
    },
}


def series(kind: str, random: np.random.Generator) -> np.ndarray:
    values = random.normal(size=LENGTH).round(1)
    if "gaps" in kind:
        values[20:][random.random(LENGTH - 20) < 0.1] = np.nan
        values[100:112] = np.nan  # longer than a window
    if "start" in kind:
        values[:2] = np.nan
    if "infinities" in kind:
        values[[150, 200, 202, 300, 301]] = np.inf, np.inf, -np.inf, -np.inf, -np.inf
    values[50:62] = 0.7  # not a binary fraction, so that sums of it round
    return values


def finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def nan_from(start: Tensor, values: Tensor) -> Tensor:
    return values.masked_fill(start.cumsum(0) > 0, torch.nan)


def nan_above(limit: float, values: Tensor) -> Tensor:
    return values.masked_fill(values > limit, torch.nan)


def without_rounding(deviations: Any, constant: Tensor) -> np.ndarray:
    """Zero for a constant window whose standard deviation is the root of a rounding error."""
    deviations = np.asarray(deviations)
    return np.where(constant.numpy() & (deviations**2 < TOLERANCE["atol"]), 0.0, deviations)


def variables(kind: str, seed: int, check: Check) -> dict[str, Any]:
    """What the page's calls and the checks refer to."""
    random = np.random.default_rng(seed)
    a, b = series(kind, random), series(kind, random)
    x, t = torch.tensor(a), torch.tensor(random.integers(0, 4, LENGTH).cumsum())
    index = pd.to_datetime(t.numpy(), unit="s").as_unit("ns")
    names = {
        **globals(),
        **{"w": WINDOW, "m": 3, "n": 5, "d": -1, "q": 0.3, "h": 4.0, "c": 0.5, "alpha": 0.2},
        **{"a": a, "x": x, "y": torch.tensor(b), "t": t, "nanoseconds": t * 10**9, "ids": torch.arange(LENGTH) // 70},
        **{"s": pd.Series(a, index), "other": pd.Series(b, index), "frame": pd.DataFrame({"a": a, "b": b})},
        "v": torch.arange(1.0, WINDOW + 1, dtype=torch.float64),
        "constant": torch.tensor(pd.Series(a).rolling(WINDOW).apply(np.ptp, raw=True).to_numpy() == 0),
        "column": pl.col("x"),
    }
    return names | eval(f"dict({check.given})", names)


def their_answer(library: str, expression: str, names: dict[str, Any], check: Check) -> np.ndarray:
    if library == "pandas":
        first, piece = names["s"].iloc[:FIRST_PIECE], names["s"].iloc[FIRST_PIECE:]
        own = {"ids": names["ids"].numpy(), "f": lambda window: window.iloc[0] - window.max(), "piece": piece}
        own["online"] = first.ewm(span=names["n"]).online()
    elif library == "polars":
        own = {"v": names["v"].tolist()}
    else:
        modules = {
            "bottleneck": bottleneck,
            "torchrolling": torchrolling,
            "qfeval-functions": qfeval_functions.functions,
        }
        own = vars(modules[library])
    answer = eval(expression, names | own)
    if isinstance(answer, pl.Expr):
        values = pl.Series(names["s"].to_numpy(), nan_to_null=not check.propagate)
        answer = pl.DataFrame({"x": values, "t": names["t"].numpy(), "id": names["ids"].numpy()}).select(answer)["x"]
    return np.asarray(answer, dtype=np.float64)


def our_answer(expression: str, names: dict[str, Any], check: Check) -> np.ndarray:
    own = {name: getattr(trollfn, name) for name in trollfn.__all__}
    if check.propagate:
        windowed = [name for name in own if name.startswith(("rolling_", "expanding_"))]
        own |= {name: partial(own[name], nan_policy="propagate") for name in windowed}
    x = names["x"]
    own["f"] = lambda windows: windows[..., 0] - windows.amax(-1)
    if "down" in expression:
        rank = partial(own["rolling_rank"], x, names["w"], min_periods=names["m"])
        own |= {"up": rank(), "down": rank(ascending=False)}
    if "state" in expression:
        own["piece"] = x[FIRST_PIECE:]
        _, own["state"] = trollfn.stream(trollfn.ewm_mean, x[:FIRST_PIECE], state=None, span=names["n"])
    return np.asarray(eval(expression, names | own), dtype=np.float64)


def attempt(answer: Callable[[], np.ndarray]) -> np.ndarray | str:
    """The answer, or the error's text."""
    try:
        return answer()
    except (Exception, PanicException) as error:
        return repr(error)


def failure(library: str, check: Check) -> str:
    """Why the check does not hold, or nothing."""
    for kind, seed in product(check.on, SEEDS):
        names = variables(kind, seed, check)
        theirs = attempt(partial(their_answer, library, check.theirs, names, check))
        ours = attempt(partial(our_answer, check.ours, names, check))
        errors = [answer if isinstance(answer, str) else "" for answer in (theirs, ours)]
        if isinstance(check, Refused):
            pairs = zip((check.by_them, check.by_us), errors, strict=True)
            return "" if all(words in error if words else not error for words, error in pairs) else f"got {errors}"
        if isinstance(theirs, str) or isinstance(ours, str):
            return " ".join(errors).strip()
        if theirs.shape != ours.shape or np.isnan(theirs).all():
            return f"nothing to compare on {kind}: shapes {theirs.shape} and {ours.shape}"
        unequal = ~np.isclose(theirs, ours, equal_nan=True, **TOLERANCE)
        if unequal.any():
            where = f"{kind}, seed {seed}, index {np.flatnonzero(unequal)[0]}"
            return "" if isinstance(check, Differs) else f"{theirs[unequal][0]} is not {ours[unequal][0]} on {where}"
    return "no difference" if isinstance(check, Differs) else ""


def page_rows() -> Iterator[tuple[str, str, dict[str, tuple[str, str]]]]:
    """Each row's library and first call, and both sides' calls for each statistic that the row names."""
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        library, *lines = section.splitlines()
        for line in [line for line in lines if line.startswith("|")][2:]:
            left, right = line.strip("| ").split(" | ")
            theirs, ours = left.split("`")[1], right.split("`")[1]
            prefix = "column." if library == "polars" else ""
            first = re.findall(STATISTIC, theirs)[:1] or [""]
            others = left.split("`, and ")[1].split(", ") if "`, and " in left else []
            calls = {
                name: (prefix + theirs.replace(first[0], name), ours.replace(first[0], name)) for name in first + others
            }
            yield library, theirs, calls


def main() -> int:
    torch.set_num_threads(1)  # the series are short
    print(", ".join(f"{package} {version(package)}" for package in (*CHECKS, "torch")))
    rows = [*page_rows(), *((library, PROSE, {"": ("", "")}) for library in CHECKS if PROSE in CHECKS[library])]
    unused = {(library, row) for library in CHECKS for row in CHECKS[library]} - {row[:2] for row in rows}
    for library, row in sorted(unused):
        print(f"FAIL {library}: {row} is not on the page")
    failed = bool(unused)
    for library, row, calls in rows:
        checks = [
            replace(check, theirs=check.theirs.replace("{}", theirs), ours=check.ours.replace("{}", ours))
            for statistic, (theirs, ours) in calls.items()
            for check in CHECKS[library].get(row, [Same()])
            if not check.only or statistic in check.only
        ]
        failures = [f"\n    {check}\n        {why}" for check in checks if (why := failure(library, check))]
        print(f"{'FAIL' if failures else 'ok  '} {library}: {row}", *failures, sep="")
        failed |= bool(failures)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
