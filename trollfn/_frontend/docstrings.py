"""Describes once the arguments that functions share, and adds them to each public function's docstring.

A docstring in `_api` is in Google's style. Its own "Args" and "Returns" take the place of what is written here.
"""

import inspect
import re
import textwrap
from collections.abc import Iterable

from trollfn._frontend.call import CROSS, EWM, EXPANDING, FILL, LAG, ROLLING

_ARGUMENTS = {
    "x": "The series, with time along `dim`. The other dimensions are a batch.",
    "y": "A second series, which broadcasts with `x`. A position counts only if both are valid there.",
    "dim": "The dimension of time.",
    "segments": "Integer ids. A new series starts wherever the id changes.",
    "groups": "Integer ids that may interleave. Positions with the same id are one series, and the results keep the"
    " input's order. Pass this or `segments`, not both.",
    "min_periods": "The fewest valid values that give an answer.",
    "nan_policy": 'With "omit", NaN and ±inf are missing values, and are skipped. With "propagate", nothing is'
    " skipped: a NaN makes the result NaN, and ±inf is a value.",
    "fill_value": "The result where there are fewer than `min_periods` valid values.",
    "acc_dtype": "Pass `torch.float64` to compute in that dtype. The result keeps its own.",
    "sample_weights": "A weight for each value, which broadcasts with the series. A missing weight makes its position"
    " missing, and a negative one makes the result NaN.",
    "dtype": "The result's dtype. By default integers give floats, so pass `torch.int64` for exact integers."
    " `fill_value` must then be an integer if any output needs it.",
    "step": "Return only every `step`-th output, starting with the first.",
    "ddof": "The sum of squares or products is divided by `n - ddof`, for n valid values.",
    "bias": "If False, the weighted variance or covariance is multiplied by `sum(w)**2 / (sum(w)**2 - sum(w**2))`, for"
    " weights w. That corrects its bias, as dividing by `n - 1` does for equal weights.",
    "eps": "A number to add to the standard deviation, not to the variance, so that a constant scores 0 and not NaN.",
    "q": "The quantile, from 0 to 1. A list of them adds a leading dimension to the result, and sorts only once.",
    "interpolation": "What to return when the quantile lies between two values, as in `numpy.quantile`.",
    "method": 'The rank that tied values get: the "average", "min" or "max" of the ranks that they cover.',
    "ascending": "If True, the least value has rank 1. If False, the greatest has.",
    "pct": "Whether to divide the rank by the number of valid values.",
    "ties": 'Which of several equal extremes to report: the "oldest" or the "newest".',
    "relative": "Whether to measure a fall as a share of the earlier value, so that a fall to 0 is 1, and a fall"
    " below 0 is more. Only positive values then count as peaks, and the result is NaN if there is none.",
    "intercept": "Whether to fit an intercept. Without one, the result's `intercept` is 0 and its `r2` is uncentred.",
    "ridge": "This multiple of the squared coefficients is added to the sum of squares that the fit minimises."
    " `r2` leaves it out.",
    "stderr": "Whether to return standard errors too. They need `ridge=0`.",
    "across": "The dimension along which the series lie.",
}

_ARGUMENTS_OF_FAMILY = {
    ROLLING: {
        "window": "The number of positions in a window, or with `times`, its length in their units. A list of windows"
        " adds a leading dimension to the result. A tensor gives each series or each position its own window.",
        "min_periods": "The fewest valid values that give an answer. The default is the whole window, or 1 with"
        " `times`. With a list of windows, it may be a list too.",
        "center": "Whether to centre the window on the output's position, instead of ending it there. An even window"
        " has its extra position on the older side.",
        "closed": 'Which ends of the interval from `t - window` to `t` the window includes. So "left" leaves out the'
        " output's own position.",
        "times": "A timestamp for each position, as integers or floats. They must be in order within each series.",
        "at": "The times at which to answer, instead of at every position. It needs `times`.",
        "at_groups": "The group that each time in `at` asks about. It is needed when `at` and `groups` are both given.",
    },
    EWM: {
        "alpha": "The decay, above 0 and at most 1: a value's weight shrinks by the factor `1 - alpha` at each step."
        " Give exactly one of `alpha`, `com`, `span` and `halflife`. Each may be a number, or a tensor that"
        " broadcasts against the series.",
        "com": "The decay as a centre of mass: `alpha = 1 / (1 + com)`.",
        "span": "The decay as a span: `alpha = 2 / (span + 1)`.",
        "halflife": "The decay as the number of steps in which a weight halves. With `times`, it is in their units.",
        "adjust": "If True, a value that is k steps old has the weight `(1 - alpha)**k`. If False, the weights are"
        " those of the recursion `mean = (1 - alpha) * mean + alpha * x`, started at the first value.",
        "ignore_na": "NaN and ±inf are always skipped. If this is False, the older weights still shrink at such a"
        " position. If it is True, they do not.",
        "times": "A timestamp for each position, in order within each series. Weights then shrink with elapsed time,"
        " and the decay must be a `halflife`.",
    },
    LAG: {
        "periods": "How many positions to look back. A negative number looks ahead.",
        "fill_value": "The result where `t - periods` lies outside the series.",
    },
    FILL: {
        "limit": "The most positions that a value is carried over. By default there is no limit.",
        "dtype": "The result's dtype. By default integers give floats, so pass `torch.int64` for exact integers.",
    },
    CROSS: {
        "x": "The series, which lie along `across`.",
        "y": "A second value for each series, which broadcasts with `x`. A series counts only where both are valid.",
        "groups": "Integer ids. Each series is then taken with those of the same id only. Ids with one dimension lie"
        " along `across`. Others broadcast against the series, so they may change over time.",
    },
}

_SAME_SHAPE = "A tensor with the shape of the series."
_RETURNS = {
    ROLLING: "A tensor with the shape of the series, unless `step`, `at` or a list changes it as described above.",
    EXPANDING: _SAME_SHAPE,
    EWM: _SAME_SHAPE,
    LAG: _SAME_SHAPE,
    FILL: _SAME_SHAPE,
    CROSS: f"{_SAME_SHAPE} It may be an expanded view, so clone it before you change it in place.",
}
_INDENT = "    "


def _wrapped(text: str, hanging: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=_INDENT, subsequent_indent=_INDENT + hanging, break_on_hyphens=False)


def completed(docstring: str, family: str, parameters: Iterable[str]) -> str:
    """Returns the docstring with an entry for each parameter, in the signature's order, and with what it returns."""
    summary, *rest = re.split(r"\n\n(Args|Returns|Examples):\n", inspect.cleandoc(docstring))
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    _, *own = re.split(rf"^{_INDENT}(\w+): ", sections.pop("Args", ""), flags=re.MULTILINE)
    described = _ARGUMENTS | _ARGUMENTS_OF_FAMILY.get(family, {})
    described |= {name: " ".join(text.split()) for name, text in zip(own[::2], own[1::2], strict=True)}
    entries = [_wrapped(f"{name}: {described[name]}", _INDENT) for name in parameters if name in described]
    shared = {"Returns": _wrapped(_RETURNS[family])} if family in _RETURNS else {}
    sections = {"Args": "\n".join(entries)} | shared | sections
    return "\n\n".join([summary, *[f"{title}:\n{text}" for title, text in sections.items()]])
