"""Which positions each output covers, and so which engine serves it."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from trollfn_kernels.engines.ranges import reduce_ranges
from trollfn_kernels.engines.scan import Options
from trollfn_kernels.engines.window import reduce_windows, together
from trollfn_kernels.launching import exactly, replay_or
from trollfn_kernels.static import Formulas, in_segments


class Cover(NamedTuple):
    """Output t covers [t - before, t + after], narrowed by `limits`, which have the outputs' shape.

    One limit numbers the segments, from 0, so that an output's own has the greatest number in its window.
    Two limits are bounds, and output t covers [low[t], high[t]). Neither ever moves back.
    """

    before: int
    after: int
    limits: Sequence[Tensor] = ()

    def reduce(
        self,
        formulas: Formulas,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        sides: Sequence[Tensor],
        options: Options,
    ) -> None:
        if len(self.limits) == 2:
            edges = formulas.output_edges
            for index, formula in enumerate(formulas.each):
                reduce_ranges(formula, outputs[edges[index] : edges[index + 1]], inputs, sides, self.limits, options)
            return
        if self.limits:
            formulas = together(*map(in_segments, formulas.each))
        replay_or(
            lambda: reduce_windows(formulas, outputs, [*inputs, *self.limits], sides, self.before, self.after, options),
            [*outputs, *inputs, *self.limits, *sides],
            (formulas, len(inputs), len(sides), self.before, self.after, exactly(options)),
        )
