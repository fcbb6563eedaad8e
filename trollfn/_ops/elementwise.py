"""Runs an elementwise program as one kernel of a compiled backend. Requires that autograd and transforms are off."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import backend_of, kernels_for
from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import Program
from trollfn._ir.tracer import trace
from trollfn._runtime.guards import may_be_differentiated

Tensors = Sequence[Tensor]
_FLOATS = torch.float32, torch.float64
_THREADED_IN_TORCH = 2**15  # elements


def write(outputs: Tensors, program: Program, inputs: Tensors, numbers: Sequence[float]) -> None:
    """The program has the groups "inputs" and "numbers". The inputs broadcast to the outputs' shape.

    An output may be the same tensor as an input.
    """
    outputs, inputs = (
        [each.view(torch.uint8) if each.dtype == torch.bool else each for each in group] for group in (outputs, inputs)
    )
    kernels_for(outputs[0], "kernels.elementwise").write(outputs, program, inputs, numbers)


@functools.cache
def _program_of(formula: Callable[[Tensors], Tensors], dtypes: Dtypes) -> Program:
    return trace(lambda inputs, numbers: formula(inputs), dtypes[0], inputs=dtypes, numbers=[])


def applied(formula: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
    """Returns `formula(inputs)`, for float32 or float64 inputs that broadcast. It is one kernel where it can be."""
    if may_be_differentiated(inputs) or backend_of(inputs[0]) == "tensor":
        return formula(inputs)
    like, program = torch.broadcast_tensors(*inputs)[0], _program_of(formula, tuple([each.dtype for each in inputs]))
    outputs = [torch.empty_like(like, dtype=dtype) for dtype in program.dtypes]
    if like.numel():
        write(outputs, program, inputs, ())
    return outputs


def copied(x: Tensor) -> Tensor:
    """Returns a dense copy. After a large copy of torch's own, its threads spin and take cores from the next kernel."""
    if may_be_differentiated([x]) or not (x.is_cpu and x.dtype in _FLOATS and x.numel() >= _THREADED_IN_TORCH):
        return x.clone()
    return applied(_dense, [x])[0]


def _dense(inputs: Tensors) -> Tensors:
    return [inputs[0].clone()]
