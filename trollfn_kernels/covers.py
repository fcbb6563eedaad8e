"""Which positions each output covers, and so which engine serves it."""

from typing import NamedTuple

from trollfn_kernels.engines.ranges import reduce_ranges
from trollfn_kernels.engines.scan import Options
from trollfn_kernels.engines.window import reduce_windows, together
from trollfn_kernels.launching import Group, Plan
from trollfn_kernels.static import Formulas, in_segments


class Cover(NamedTuple):
    """Output t covers [t - before, t + after], narrowed by `limits`, which have the outputs' shape.

    One limit numbers the segments, from 0, so that an output's own has the greatest number in its window.
    Two limits are bounds, and output t covers [low[t], high[t]). Neither ever moves back.
    """

    before: int
    after: int
    limits: Group = ()

    def within(self, limits: Group) -> "Cover":
        return Cover(self.before, self.after, limits)

    def reduce(self, formulas: Formulas, outputs: Group, inputs: Group, sides: Group, options: Options) -> Plan:
        if len(self.limits) == 2:
            edges = formulas.output_edges
            for index, formula in enumerate(formulas.each):
                own = outputs[edges[index] : edges[index + 1]]
                yield from reduce_ranges(formula, own, inputs, sides, self.limits, options)
            return
        if self.limits:
            formulas = together(*map(in_segments, formulas.each))
        yield from reduce_windows(formulas, outputs, [*inputs, *self.limits], sides, self.before, self.after, options)
