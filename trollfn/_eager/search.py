"""A binary search that counts the time steps before each query, using a program as the comparison."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._eager.basics import taken
from trollfn._eager.interpreter import Interpreter
from trollfn._ir.program import Program


def search(program: Program, steps: Sequence[Tensor], queries: Sequence[Tensor]) -> Tensor:
    run, length = Interpreter(steps[0].device, (), differentiable=False), steps[0].shape[-1]
    count = torch.zeros_like(torch.broadcast_tensors(*queries)[0], dtype=torch.int64)
    for bit in reversed(range(length.bit_length())):
        more = (count + (1 << bit)).clamp(max=length)
        count = more.where(run(program, [taken(each, more - 1) for each in steps], queries)[0], count)
    return count
