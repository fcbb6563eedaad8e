"""What an op may ask of a backend. Every function fills in its `outputs`, and time is the last dimension throughout."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from trollfn._backends import compiled, eager
from trollfn._backends.choice import backend_of
from trollfn._ir.direct import Formula
from trollfn._ir.monoids import Backward, Reduction
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Program
from trollfn._ir.recurrences import RecurrenceGradient
from trollfn._ir.selections import Quantiles, Ranks
from trollfn._stats.direct import Differentiable
from trollfn._stats.ewm.lowering import EwmConfig

Tensors = Sequence[Tensor]
Numbers = Sequence[float]  # the run-time scalars of a formula, such as `min_periods`


class Reducer(Protocol):
    """The part of a backend that runs monoids. `cross.WholeGroups` is one too."""

    def reduce(
        self, outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Numbers
    ) -> None:
        """Merges each window's states, and finishes them."""

    def reduce_gradient(
        self,
        outputs: Tensors,
        forms: Sequence[Backward],
        grads: Tensors,
        inputs: Tensors,
        windows: Windows,
        numbers: Numbers,
    ) -> None:
        """The gradient by each float input. A second form is the float64 fallback of the first."""


class Backend(Reducer, Protocol):
    """The modules `eager` and `compiled` each are one."""

    def recurrence_config(self, series: Tensors, alpha: Tensor | None, name: str, decay: Decay) -> EwmConfig:
        """Chooses the dtypes, and the options that are compiled in."""

    def recurrence(
        self, outputs: Tensors, config: EwmConfig, series: Tensors, alpha: Tensor | None, decay: Decay
    ) -> None:
        """Runs an exponentially weighted statistic."""

    def recurrence_gradient(
        self,
        outputs: Tensors,
        form: Callable[[EwmConfig], RecurrenceGradient],
        config: EwmConfig,
        groups: tuple[Tensors, Tensors, Tensors],
        decay: Decay,
    ) -> None:
        """The `groups` are the cotangents, the inputs that both passes read, and those that only the first reads."""

    def scan(
        self,
        step: Program,
        outputs: Tensors,
        inputs: Tensors,
        ends: Tensors,
        starts: Tensors,
        numbers: Numbers,
        reverse: bool = False,
    ) -> None:
        """Runs `step` along each series, one position after another. The inputs have the outputs' shape.

        `starts` and `ends` hold the first and the last carry. In place of time, each of their tensors has a last
        dimension with an equal share of the carried values.
        """

    def quantiles(self, output: Tensor, form: Quantiles, x: Tensor, windows: Windows, numbers: Numbers) -> None:
        """The output has one more dimension, for the quantiles in `windows.parameters`."""

    def quantile_gradient(
        self, output: Tensor, form: Quantiles, grad: Tensor, x: Tensor, windows: Windows, numbers: Numbers
    ) -> None:
        """Credits the values that were selected."""

    def ranks(self, output: Tensor, form: Ranks, x: Tensor, windows: Windows, numbers: Numbers) -> None:
        """Ranks each output's current value within its window."""

    def direct(
        self, output: Tensor, formula: Formula, x: Tensor, weights: Tensors, windows: Windows, sides: Tensors = ()
    ) -> None:
        """Loops over each window's values."""

    def direct_gradient(
        self, outputs: Tensors, statistic: Differentiable, grad: Tensor, x: Tensor, weights: Tensors, windows: Windows
    ) -> None:
        """The gradient by x, and by the weights if there is an output for them."""

    def sorted_windows(self, output: Tensor, name: str, inputs: Tensors, windows: Windows) -> None:
        """Sorts each window's values."""

    def sorted_windows_gradient(self, output: Tensor, name: str, grad: Tensor, x: Tensor, windows: Windows) -> None:
        """Adds up each window's slopes."""


def backend_for_tensor(x: Tensor) -> Backend:
    return eager if backend_of(x) == "tensor" else compiled
