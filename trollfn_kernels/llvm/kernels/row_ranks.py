"""Ranks every value of a row within that row, or within its group there.

Each lane takes one row, and one sorting network sorts them all, by group and then by value. The network is a bitonic
merge sort in which every comparison is ascending. So the slots beyond a row's end, which count as greatest, never move
and need no memory. A pass over the slots keeps eight of them in registers, and takes them through three stages.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Dtypes
from trollfn._ir.program import LAYOUTS
from trollfn._ir.selections import Ranks
from trollfn._ir.vectors import exchanges
from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Table, Variable, Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.lanes import Lanes
from trollfn_kernels.llvm.codegen.values import Value, choose, where
from trollfn_kernels.llvm.kernels.sorting import ordered
from trollfn_kernels.llvm.kernels.window import CHUNK
from trollfn_kernels.llvm.runtime import machine
from trollfn_kernels.llvm.runtime.launching import Compiled, compiled, dtypes_of, launch
from trollfn_kernels.llvm.runtime.memory import Group

LONGEST = 2**14  # A thread's scratch is then about 6 MB, and a position fits an int16.
_HELD = 8  # slots in registers
_BITONIC = [(low, low + distance) for distance in (4, 2, 1) for low in range(_HELD) if not low & distance]
_MIRRORED = [*[(low, _HELD - 1 - low) for low in range(4)], *_BITONIC[4:]]  # the first stages of a merge
_COUNTS = [torch.int16] * 3


class _Settings(NamedTuple):
    capacity: int  # rows in each table of scratch


def suits(form: Ranks, length: int) -> bool:
    return length <= LONGEST


def _entry_dtypes(form: Ranks, has_groups: bool) -> list[torch.dtype]:
    """An entry holds a position, its value as an integer of the same order, and any group."""
    return [torch.int16, LAYOUTS[form.real][0], *[torch.int16] * has_groups]


def _in_order(a: Sequence[Value], b: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    swaps = b[1] < a[1] if len(a) == 2 else (b[2] < a[2]) | (b[2].eq(a[2]) & (b[1] < a[1]))
    return choose(swaps, b, a), choose(swaps, a, b)


def _compare(code: Kernel, entries: Table, slots: Sequence[Value], pairs: Iterable[tuple[int, int]]) -> None:
    slots = [each.at_most(code.length) for each in slots]  # One greatest entry stands for all beyond the end.
    held = [entries[each] for each in slots]
    for low, high in pairs:
        held[low], held[high] = _in_order(held[low], held[high])
    for slot, entry in zip(slots, held, strict=True):
        entries[slot] = entry


def _merge_pass(code: Kernel, entries: Table, stride: Value, is_first: bool) -> None:
    """Takes each block of `_HELD * stride` slots through three stages of a merge."""
    for block in code.range(0, code.length, _HELD * stride):
        for offset in code.range(0, stride.at_most(code.length - block)):
            upper = stride - 1 - offset if is_first else offset
            slots = [block + index * stride + (offset if index < _HELD // 2 else upper) for index in range(_HELD)]
            _compare(code, entries, slots, _MIRRORED if is_first else _BITONIC)


def _sort(code: Kernel, entries: Table) -> None:
    for block in code.range(0, code.length, _HELD):
        _compare(code, entries, [block + index for index in range(_HELD)], exchanges(_HELD))
    size = Variable(code, code.constant(_HELD))
    with code.as_long_as(lambda: size.value < code.length):
        code.return_if_cancelled()
        size.value *= 2
        stride = Variable(code, size.value // _HELD)
        _merge_pass(code, entries, stride.value, True)
        with code.as_long_as(lambda: stride.value > 1):
            stride.value = (stride.value // _HELD).at_least(1)  # Stages that have been done already change nothing.
            _merge_pass(code, entries, stride.value, False)


def _load(code: Kernel, lanes: Lanes, form: Ranks, entries: Table) -> None:
    greatest = [code.constant(torch.iinfo(each).max, each) for each in entries.dtypes]
    for offset in code.range(0, code.length, CHUNK):
        count = (code.length - offset).at_most(CHUNK)
        values, *ids = lanes.load(code.groups[1], CHUNK, offset, count, math.nan)
        for row in code.range(0, count):
            (key,) = written(code, form.key, [values[row]], code.numbers)
            integer = ordered((key + 0.0).view(entries.dtypes[1]))  # Adding 0 makes -0 tie with 0.
            entries[offset + row] = [
                offset + row,
                where(key.eq(key), integer, greatest[1]),
                *[each[row] for each in ids],
            ]
    entries[code.length] = greatest


def _rank(code: Kernel, form: Ranks, entries: Table, counts: Table, results: Array) -> None:
    """Counts what lies before each sorted slot in one pass, and finds where its ties and its group end in another."""
    zero = code.filled(0, torch.int16)

    def own_key(slot: Value) -> Value:
        return ordered(entries[slot][1]).view(form.real)

    def differs(slot: Value, other: Value) -> tuple[Value, Value]:
        """Returns whether `other` is of another group than `slot`, and whether it is no tie."""
        (_, value, *group), (_, other_value, *other_group) = entries[slot], entries[other.at_least(0)]
        is_outside = ~other.indexes(code.length)
        is_apart = is_outside | group[0].ne(other_group[0]) if group else is_outside
        return is_apart, is_apart | value.ne(other_value)

    so_far = Variables(code, [zero] * 3)
    for slot in code.range(0, code.length):
        (is_first, is_new), (less, valid, size) = differs(slot, slot - 1), so_far.values
        valid, size = choose(is_first, [zero, zero], [valid, size])
        is_valid = own_key(slot).eq(own_key(slot)).to(torch.int16)
        counts[slot] = so_far.values = [where(is_new, size, less), valid + is_valid, size + 1]
    ends, scattered = Variables(code, [zero] * 3), Array(code, results.address, results.dtype)
    for slot in code.backwards(0, code.length):
        (is_last, is_last_tie), (less, valid, size) = differs(slot, slot + 1), counts[slot]
        ends.values = [where(is_last_tie, size, ends.values[0]), *choose(is_last, [valid, size], ends.values[1:])]
        not_more, *window = ends.values
        least = code.numbers[0].to(form.index)
        (rank,) = written(code, form.finish, [*window, least], [less, not_more], [own_key(slot)], code.numbers)
        scattered[entries[slot][0].to(torch.int32) * code.lanes + code.iota(torch.int32)] = rank


@functools.cache
def _kernel(target: machine.Target, form: Ranks, numbers: int, *groups: Dtypes) -> Compiled:
    code = Kernel(target, _Settings, groups, numbers=numbers)
    entries = Table(code, code.spare, _entry_dtypes(form, len(groups[1]) > 1), code.lanes)
    counts = Table(code, entries.address + code.settings.capacity * entries.row_bytes, _COUNTS, code.lanes)
    results = Array(code, counts.address + code.settings.capacity * counts.row_bytes, groups[0][0], code.lanes)
    for task in code.tasks():
        lanes = Lanes(code, task, code.length)
        _load(code, lanes, form, entries)
        _sort(code, entries)
        _rank(code, form, entries, counts, results)
        lanes.store(code.groups[0], [results], code.constant(0), code.length)
    return compiled(code)[0]


def write(output: Tensor, form: Ranks, x: Tensor, ids: Group, numbers: Sequence[float]) -> None:
    """`ids` is empty, or holds the group of each value as an int16."""
    target, inputs = machine.host(), [x, *ids]
    capacity = cdiv(x.shape[-1] + 1, target.lanes) * target.lanes
    spare = capacity * Table.bytes_of_row([*_entry_dtypes(form, bool(ids)), *_COUNTS, output.dtype], target.lanes)
    kernel = _kernel(target, form, len(numbers), (output.dtype,), dtypes_of(inputs))
    tasks = cdiv(x.shape[:-1].numel(), target.lanes)
    launch(kernel, tasks, _Settings(capacity), [output, *inputs], (), numbers, effort=4, spare=spare)
