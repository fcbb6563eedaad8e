"""A stable radix sort of float keys, each with its position."""

import torch

from trollfn._ir.program import LAYOUTS
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Array, Table, Variable
from trollfn_kernels.llvm.codegen.values import Value, where

_DIGITS = 256


def ordered(bits: Value) -> Value:
    """Maps a float's bits to an integer that sorts as the float does, with -0 below 0. The map is its own inverse."""
    return bits ^ ((bits >> 8 * bits.dtype.itemsize - 1) & torch.iinfo(bits.dtype).max)


def _digit(key: Value, byte: Value) -> Value:
    integer = LAYOUTS[key.dtype][0]
    unsigned = ordered(key.view(integer)) ^ torch.iinfo(integer).min
    return ((unsigned >> (8 * byte).to(integer)) & _DIGITS - 1).to(torch.int64)


def sort(code: Kernel, entries: Table, spare: Table, count: Value) -> Table:
    """Sorts `count` rows of (key, position), where no key is NaN. Returns whichever table holds the sorted rows."""
    real, index = entries.dtypes
    tallies = code.array(real.itemsize * _DIGITS, index)
    for row in code.range(0, real.itemsize * _DIGITS // code.lanes):
        Array(code, tallies.address, index, code.lanes)[row] = code.constant(0, index)
    for row in code.range_in_strips(0, count):
        key = entries[row][0]
        for each in range(real.itemsize):
            tallies[each * _DIGITS + _digit(key, code.constant(each))] += 1
    sorted_so_far = Variable(code, entries.address)
    for byte in code.range(0, where(count > 1, code.constant(real.itemsize), 0)):
        source, places = Table(code, sorted_so_far.value, entries.dtypes), tallies.from_row(byte * _DIGITS)
        target = Table(code, entries.address + spare.address - source.address, entries.dtypes)
        with code.when(places[_digit(source[0][0], byte)] < count.to(index)):  # Close values share their first bytes.
            total = Variable(code, code.constant(0, index))
            for digit in code.range(0, _DIGITS):
                places[digit], total.value = total.value, total.value + places[digit]
            for row in code.range_in_strips(0, count):
                entry = source[row]
                digit = _digit(entry[0], byte)
                place = places[digit]
                target[place], places[digit] = entry, place + 1
            sorted_so_far.value = target.address
    return Table(code, sorted_so_far.value, entries.dtypes)
