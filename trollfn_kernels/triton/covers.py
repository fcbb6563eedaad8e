"""Which positions each output covers, and so which engine serves it."""

from typing import NamedTuple

from trollfn_kernels.triton.engines.ranges import reduce_ranges
from trollfn_kernels.triton.engines.window import reduce_windows
from trollfn_kernels.triton.launching import Group, Plan
from trollfn_kernels.triton.static import Formulas, in_segments, together


class Cover(NamedTuple):
    """Output t covers [t - before, t + after], narrowed by `limits`, which have the outputs' shape.

    One limit numbers the segments, from 0, so that an output's own has the greatest number in its window.
    Two limits are bounds, and output t covers [low[t], high[t]). Neither ever moves back.
    """

    before: int
    after: int
    limits: Group = ()

    @property
    def has_bounds(self) -> bool:
        return len(self.limits) == 2

    def within(self, limits: Group) -> "Cover":
        return Cover(self.before, self.after, limits)

    def reduce(self, formulas: Formulas, outputs: Group, inputs: Group, sides: Group) -> Plan:
        if self.has_bounds:
            edges = formulas.output_edges
            for index, formula in enumerate(formulas.each):
                own = outputs[edges[index] : edges[index + 1]]
                yield from reduce_ranges(formula, own, inputs, sides, self.limits)
            return
        if self.limits:
            formulas = together(*map(in_segments, formulas.each))
        yield from reduce_windows(formulas, outputs, [*inputs, *self.limits], sides, self.before, self.after)
