"""The two records of the front end: a row of the table of functions, and one call of such a function."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from trollfn._frontend import checks, integers
from trollfn._frontend.series import Series, Use, one_or_several, use_of
from trollfn._ir.options import Decay, Windows
from trollfn._ir.records import compilable
from trollfn._stats.regression.wide_fits import MOST_REGRESSORS

# A function's family says where its windows come from.
ROLLING, EXPANDING, EWM, LAG, FILL, PRIMITIVE = "rolling", "expanding", "ewm", "lag", "fill", "primitive"
CROSS = "cross"  # Its windows run across the series, so it has `across` and no `dim`, and keeps no state in a stream.
SCAN = "scan"  # It has a carry in place of windows.
# What the argument `x` may be.
ONE, ONE_OR_SEVERAL, REGRESSORS = "one series", "one series or a tuple", "a list of regressors"
NEEDS_EVERY_VALUE = "it needs every earlier value, so no state of a fixed size serves"


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """What a public function is. Batch, stream, sharded and NumPy calls all read this, and never its name."""

    name: str  # for messages, and for the keys of a stream's state
    family: str
    evaluate: Callable[["Call"], Any]
    statistic: str  # its key in a registry of `_stats`
    declared: Callable[..., Any]  # as it is written in `_api`
    signature: inspect.Signature
    parameters: tuple[str, ...]
    options_of: Callable[..., dict[str, Any]]  # from a call's arguments to all of them by name, with the defaults
    defaults: dict[str, Any]
    series_names: tuple[str, ...]  # the parameters that are series. Any sample weights are last.
    chunk_names: tuple[str, ...] = ()  # the parameters that `stream` takes as chunks, if those are not the series
    x_is: str = ONE
    is_matrix: bool = False
    counts_positions: bool = False  # It tells a missing value from the time before the series began.
    cannot_stream: str | None = None  # the reason

    @property
    def use(self) -> Use:
        return use_of(self.statistic)


FUNCTIONS: dict[str, Function] = {}  # `entry.public` fills this in.


class Past(Protocol):
    """What came before the chunk of a stream. Its methods take the place of the ops."""

    def reduce(
        self, call: "Call", series: Series, inputs: Sequence[Tensor], names: Sequence[str], windows: Windows
    ) -> Sequence[Tensor]: ...

    def reduce_eagerly(
        self, reducer: Any, series: Series, inputs: Sequence[Tensor], windows: Windows
    ) -> Sequence[Tensor]: ...

    def alphas(self, call: "Call", series: Series, rate: Any, decay: Decay) -> tuple[Series, Any, Decay]: ...

    def recurrence(self, series: Series, name: str, alpha: Tensor | None, decay: Decay) -> Sequence[Tensor]: ...

    def segments(self, series: Series) -> Tensor:
        """The chunk's segment ids, after the last id of the chunk before."""

    def scan(
        self, series: Series, starts: Sequence[Tensor], run: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        """`run` of the carry so far, which at first is `starts`. It gives outputs, and then the next carry."""


@compilable
class Call(NamedTuple):
    """`series` are checked tensors, by the names that a message gives them. `options` has every argument by name.

    A stream that has rearranged the positions of the series gives `of_captured`, to do the same to a captured tensor.
    """

    function: Function
    series: dict[str, Tensor]
    options: dict[str, Any]
    past: Past | None = None
    of_captured: Callable[[Tensor], Tensor] | None = None

    def captured(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors if self.of_captured is None else [self.of_captured(each) for each in tensors]

    def with_options(self, **changes: Any) -> "Call":
        return self._replace(options={**self.options, **changes})


def _regressors(function: str, x: object) -> dict[str, Tensor]:
    if not isinstance(x, (list, tuple)):
        raise checks.wrong_type(function, "x", "a list or tuple of tensors, such as [x] or x.unbind()", x)
    if not 1 <= len(x) <= MOST_REGRESSORS:
        raise checks.wrong_value(function, "the number of tensors in x", f"from 1 to {MOST_REGRESSORS}", len(x))
    return {f"x[{index}]": checks.real_tensor(function, f"x[{index}]", each) for index, each in enumerate(x)}


def bind(function: Function, arguments: Sequence[Any], keywords: dict[str, Any]) -> Call:
    options, series = function.options_of(*arguments, **keywords), {}
    for name in function.series_names:
        if name == "x" and function.x_is != ONE:
            series.update(
                (_regressors if function.x_is == REGRESSORS else one_or_several)(function.name, options[name])
            )
        elif options[name] is not None or name not in function.defaults:
            series[name] = checks.real_tensor(function.name, name, options[name])
    if options.get("dtype") is not None:
        integers.check_dtype(function.name, function.statistic, options["dtype"], series["x"])
    return Call(function, series, options)
