"""The ops behind `stream`'s expanding and exponential statistics. Each gives its results, and then what it carries."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from trollfn._ops.ewm import links_for
from trollfn._ops.registration import define_composite, given
from trollfn._ops.windows import WINDOWS, windows_of
from trollfn._tensor.basics import widest
from trollfn._tensor.continued import ContinuedLinks, ContinuedSample
from trollfn._tensor.ewm import Chain, Options
from trollfn._tensor.segments import cuts_of
from trollfn._tensor.window_statistics import STATISTICS, reading_of
from trollfn._tensor.window_values import Parameters


def _expanding(
    x: Tensor,
    y: Tensor | None,
    segments: Tensor | None,
    carried: Sequence[Tensor],
    names: Sequence[str],
    ddof: int,
    eps: float,
    *window: Any,
) -> list[Tensor]:
    windows = windows_of([segments, None, None], *window)
    reading = reading_of(STATISTICS[names[0]], x, windows, widest(x.device))
    sample = ContinuedSample(given(x, y), windows, *reading, carried)
    values = [STATISTICS[name].value(sample, Parameters(ddof, eps)) for name in names]
    return [*(sample.answer(*value, by_size=names[0] == "count") for value in values), *sample.carried()]


def _ewm(
    x: Tensor, y: Tensor | None, alpha: Tensor, segments: Tensor | None, carried: Tensor, name: str, *options: Any
) -> tuple[Tensor, Tensor]:
    links = ContinuedLinks(links_for(None if segments is None else cuts_of(segments)), carried)
    return Chain(name, given(x, y), alpha, Options(*options), links).result(), links.carried()


continue_expanding_op = define_composite(
    "continue_expanding(Tensor x, Tensor? y, Tensor? segments, Tensor[] carried, str[] names, SymInt ddof, float eps,"
    f" {WINDOWS}) -> Tensor[]",
    _expanding,
)
continue_ewm_op = define_composite(
    "continue_ewm(Tensor x, Tensor? y, Tensor alpha, Tensor? segments, Tensor carried, str name, SymInt min_periods,"
    " bool adjust, bool ignore_na, bool bias, float eps, float fill_value) -> (Tensor, Tensor)",
    _ewm,
)
