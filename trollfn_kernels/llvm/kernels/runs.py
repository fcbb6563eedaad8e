"""Kernels that look at the runs of equal ids in a series. Each does in one pass what takes torch several."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variable, Variables
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, launch

DTYPES = (torch.int8, torch.int16, torch.int32, torch.int64)
STRETCH = 16384  # ids in a task


class Survey(NamedTuple):
    least: int
    greatest: int
    rises: int  # how many ids are greater than the one before
    falls: int


class _Settings(NamedTuple):
    length: int


@functools.cache
def _survey_kernel(target: machine.Target, dtype: torch.dtype) -> Compiled:
    code = Kernel(target, _Settings, [(torch.int64,) * len(Survey._fields), (dtype,)])
    for task in code.tasks():
        (outputs, (ids,)), start = code.rows(code.constant(0)), task * STRETCH
        stop, own = (start + STRETCH).at_most(code.settings.length), ids.load(start).spread(code.lanes)
        found = Variables(code, [own, own, *[code.filled(0, torch.int32)] * 2])
        for first in code.range(start, stop, code.lanes):
            positions = first + code.iota()
            # Past the end a lane reads the last id twice, which neither rises nor falls.
            now, before = (ids.load_run(each.clamp(0, stop - 1)) for each in (positions, positions - 1))
            least, greatest, rises, falls = found.values
            counts = rises + (now > before).to(torch.int32), falls + (now < before).to(torch.int32)
            found.values = [least.at_most(now), greatest.at_least(now), *counts]
        least, greatest, rises, falls = found.values
        totals = least.reduced("smin"), greatest.reduced("smax"), rises.total(), falls.total()
        for output, value in zip(outputs, totals, strict=True):
            output.store(task, value)
    return compiled(code)[0]


def survey(ids: Tensor) -> Survey:
    """Returns the range of a one-dimensional tensor of ids, and how often they change. It must not be empty."""
    parts, kernel = cdiv(len(ids), STRETCH), _survey_kernel(machine.host(), ids.dtype)
    found = ids.new_empty((len(Survey._fields), parts), dtype=torch.int64)
    launch(kernel, parts, _Settings(len(ids)), [*found, ids], effort=STRETCH)
    least, greatest, rises, falls = found.tolist()
    return Survey(min(least), max(greatest), sum(rises), sum(falls))


@functools.cache
def _marking_kernel(target: machine.Target, output: torch.dtype, dtype: torch.dtype) -> Compiled:
    code = Kernel(target, _Settings, [(output,), (dtype,)])
    for series in code.tasks():
        (marks,), (ids,) = code.rows(series)
        so_far, last = Variable(code, code.constant(0)), code.settings.length - 1
        for first in code.long_range(0, last + 1, code.lanes):
            positions = (first + code.iota()).at_most(last)
            changes = ids.load_run(positions).ne(ids.load_run((positions - 1).at_least(0)))
            if output == torch.bool:
                marks.store_run(positions, changes)
                continue
            with code.when(~changes.reduced("or")):  # Runs are mostly longer than a vector.
                marks.store_run(positions, so_far.value)
            with code.when(changes.reduced("or")):
                for position in code.range(first, (first + code.lanes).at_most(last + 1)):
                    so_far.value += ids.load(position).ne(ids.load((position - 1).at_least(0))).to(torch.int64)
                    marks.store(position, so_far.value)
    return compiled(code)[0]


def marked(ids: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the number of each position's run, from 0, or as bools, where a later run starts. Time is last."""
    marks, kernel = torch.empty_like(ids, dtype=dtype), _marking_kernel(machine.host(), dtype, ids.dtype)
    launch(kernel, ids.shape[:-1].numel(), _Settings(ids.shape[-1]), [marks, ids])
    return marks
