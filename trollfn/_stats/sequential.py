"""Traces one step of an expanding or exponential statistic, from a stream's saved state to its next state.

`_ir/scans.py` describes such a step. With `has_cuts`, the last input says whether a segment starts at this position.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._ir.monoids import Dtypes, Reduction, Values
from trollfn._ir.program import Program, Step
from trollfn._ir.recurrences import LINKS, LinearRecurrence, after_step
from trollfn._ir.tracer import trace
from trollfn._stats.stream_format import Saving, resumed_links, saved_links


@functools.lru_cache(maxsize=1024)
def of_reduction(reduction: Reduction, saving: Saving, dtypes: Dtypes, has_cuts: bool) -> Program:
    def step(inputs: Values, carried: Values, numbers: Values) -> Values:
        position, values, state = carried[0] + 1, inputs[: len(reduction.inputs)], saving.resume(carried[1:])
        if has_cuts:
            state = [each.where(~inputs[-1], nothing) for each, nothing in zip(state, reduction.empty, strict=True)]
        item = reduction.read(values, [position == position, position], numbers)
        state = reduction.merge(state, reduction.alone(item, numbers), numbers)
        return [*reduction.finish(state, values, (), [position], numbers), position, *saving.save(state)]

    inputs = reduction.inputs + (torch.bool,) * has_cuts
    return trace(step, reduction.real, inputs=inputs, carried=dtypes, numbers=[reduction.real] * reduction.numbers)


@functools.cache
def of_chain(chain: LinearRecurrence, links: tuple[str, ...], inputs: int, numbers: int, has_cuts: bool) -> Program:
    """Traces one step of a linear recurrence, entirely in float64."""

    def step(inputs: Values, carried: Sequence[Any], numbers: Values) -> Values:
        values, given = resumed_links(links, carried), {"inputs": inputs, "numbers": numbers}
        befores: dict[int, Tensor] = {}

        def visit(step: Step, operands: list[Any]) -> Any:
            if step.operation == "argument":
                return given[step.detail[0]][step.detail[1]].to(step.dtype)
            if step.operation == "before":
                return befores[operands[0].index]
            if step.operation not in LINKS:
                return carried[0].tape.record(step.operation, step.dtype, operands, step.detail)
            before: Tensor = values[step.detail].where(~inputs[-1], 0) if has_cuts else values[step.detail]
            after = after_step(step, before, operands)
            values[step.detail], befores[after.index] = after, before
            return after

        return [*chain.program.walk(visit), *saved_links(values)]

    real = torch.float64
    dtypes = [real] * inputs + [torch.bool] * has_cuts
    return trace(step, real, inputs=dtypes, carried=[real] * len(links), numbers=[real] * numbers)
