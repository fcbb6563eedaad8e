"""The kernels of a counting sort, a stable sort of small integer keys. Each stretch has a counter for every key."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch

STRETCHES = 16  # More would only add counters to sum up.


class _Settings(NamedTuple):
    parts: int
    stretch: int
    kinds: int


@functools.cache
def _kernel(target: machine.Target, inverts: bool, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups)
    parts, stretch, kinds = code.settings
    for task in code.tasks():
        places, (ids, least), (counters,) = code.rows(task // parts)
        start = task % parts * stretch
        origin = task % parts * kinds - least.load(start)
        for position in code.range_in_strips(start, (start + stretch).at_most(code.length)):
            counter = origin + ids.load(position).to(torch.int64)
            so_far = counters.load(counter)
            counters.store(counter, so_far + 1)
            for each in places:
                each.store(*((so_far.to(torch.int64), position) if inverts else (position, so_far)))
    return compiled(code)[0]


def count(
    counters: Tensor, ids: Tensor, least: Tensor, stretch: int, places: Tensor | None = None, inverts: bool = False
) -> None:
    """Adds 1 for each id to the counter of its stretch and key, `id - least`. `places` gets each count before that.

    If it `inverts`, `places` instead gets the id's position at that count.
    """
    groups = [] if places is None else [places], [ids, least.expand(ids.shape)], [counters]
    kernel, parts = _kernel(machine.host(), inverts, *map(dtypes_of, groups)), cdiv(ids.shape[-1], stretch)
    settings, tensors = (
        _Settings(parts, stretch, counters.shape[-1] // parts),
        [each for group in groups for each in group],
    )
    launch(kernel, ids.numel() // ids.shape[-1] * parts, settings, tensors)


@functools.cache
def _runs_kernel(target: machine.Target, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups)
    parts, stretch, kinds = code.settings
    for task in code.tasks():
        (ordered,), (least, starts, stops) = code.rows(task // parts)
        first = task % parts * stretch
        for key in code.range_in_strips(first, (first + stretch).at_most(kinds)):
            value = least.load(key) + key
            for position in code.range_in_strips(starts.load(key), stops.load(key)):
                ordered.store(position, value)
    return compiled(code)[0]


def write_sorted(ordered: Tensor, least: Tensor, starts: Tensor, stops: Tensor) -> None:
    """Writes the sorted ids: `least + key` from `starts[key]` up to `stops[key]`."""
    inputs, kinds = [least.expand(stops.shape), starts, stops], stops.shape[-1]
    kernel, stretch = _runs_kernel(machine.host(), (ordered.dtype,), dtypes_of(inputs)), cdiv(kinds, STRETCHES)
    parts = cdiv(kinds, stretch)
    launch(kernel, stops.shape[:-1].numel() * parts, _Settings(parts, stretch, kinds), [ordered, *inputs])
