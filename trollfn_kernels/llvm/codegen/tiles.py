"""Moving steps between a tensor and a *tile*, whose row k holds step k of every lane.

There is one pair of functions for each dtype, which all kernels call. They take any strides, and touch no position
outside the series.
"""

import functools
from typing import NamedTuple

import torch

from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.functions import Array, Function, Variable
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine


class TileCopy(NamedTuple):
    """A mover's arguments. It moves the `steps` from `offset` on, counted from each lane's start."""

    tile: Value  # with room for a whole number of squares
    addresses: Value  # of an array: each lane's position 0
    starts: Value  # of an array
    shift: Value  # bytes to add to each address
    stride: Value
    offset: Value
    steps: Value
    length: Value
    padding: Value  # the bits of a float64, which stands for what lies outside the series
    staging: Value  # of `staging_bytes`


def staging_bytes(lanes: int) -> int:
    return 8 * lanes * (lanes + 4)


def _transposed(rows: list[Value]) -> list[Value]:
    """Each round swaps the two blocks off the diagonal of every square of one size."""
    size = len(rows)
    for half in (1 << level for level in range(size.bit_length() - 1)):
        upper = [size + k - half if k & half else k for k in range(size)]
        lower = [size + k if k & half else k + half for k in range(size)]
        rows = [
            rows[k - half].shuffled(rows[k], lower) if k & half else rows[k].shuffled(rows[k + half], upper)
            for k in range(size)
        ]
    return rows


class _Mover(Function):
    """It goes a *square* at a time: as many steps as there are lanes.

    A lane whose steps are not neighbours in memory, or do not all exist, is copied by way of a staging row.
    """

    def __init__(self, lanes: int, dtype: torch.dtype) -> None:
        super().__init__(len(TileCopy._fields), lanes)
        self.dtype, self.raw, self.held = dtype, formats.raw(dtype), formats.held(dtype)
        self.move = move = TileCopy(*self.arguments)
        self.tile = Array(self, move.tile, self.held, lanes)
        addresses = self.load(move.addresses, torch.int64, lanes) + move.shift
        self.starts = self.load(move.starts, torch.int64, lanes) + move.offset
        self.firsts = addresses + self.starts * move.stride
        in_line = addresses.eq(addresses.lane(0) + self.iota() * dtype.itemsize) & self.starts.eq(self.starts.lane(0))
        self.lanes_are_neighbours = in_line.reduced("and")
        self.steps_are_neighbours = move.stride.eq(dtype.itemsize)
        self.rows, self.lows, self.highs = (Array(self, move.staging + 8 * lanes * k, torch.int64) for k in range(3))
        self.spare_row = move.staging + 8 * lanes * 3

    def staged(self, lane: Value) -> Value:
        return self.spare_row + (lane + 1) * (8 * self.lanes)

    def blocks(self) -> list[tuple[range, int]]:
        """Lanes, and the first of as many steps, that fill registers."""
        side = self.lanes * 4 // self.held.itemsize
        corners = range(0, self.lanes, side)
        return [(range(lane, lane + side), step) for lane in corners for step in corners]

    def in_tile(self, step: Value, lane: int) -> Value:
        return self.move.tile + (step * self.lanes + lane) * self.held.itemsize

    def place_square(self, step: Value, stop: Value) -> Value:
        """Writes down each lane's row, and the steps of it that exist. Gives whether any row is staged."""
        position = self.starts + step
        low, high = (-position).clamp(0, self.lanes), (stop - position).clamp(0, self.lanes)
        is_direct = (high - low).eq(self.lanes) & self.steps_are_neighbours
        is_staged = ~is_direct & (low < high)
        rows = where(is_staged, self.staged(self.iota()), self.spare_row)
        self.store(self.rows.address, where(is_direct, self.firsts + step * self.move.stride, rows))
        self.store(self.lows.address, low)
        self.store(self.highs.address, where(is_staged, high, low))
        return is_staged.reduced("or")

    def in_tensor(self, lane: Value, step: Value) -> Value:
        move = self.move
        position = Array(self, move.starts, torch.int64)[lane] + move.offset + step
        return Array(self, move.addresses, torch.int64)[lane] + move.shift + position * move.stride


def _loader(lanes: int, dtype: torch.dtype) -> Function:
    code = _Mover(lanes, dtype)
    move = code.move
    padding = formats.encoded(move.padding.view(torch.float64), dtype).spread(lanes)
    lanes_are_one = (code.firsts.eq(code.firsts.lane(0)) & code.starts.eq(code.starts.lane(0))).reduced("and")
    for condition, width in ((code.lanes_are_neighbours, lanes), (lanes_are_one, 0)):
        with code.when(condition):
            for step in code.range(0, move.steps):
                row = Variable(code, padding)
                with code.when((code.starts.lane(0) + step).indexes(move.length)):
                    row.value = code.load(code.firsts.lane(0) + step * move.stride, code.raw, width)
                code.tile[step] = formats.decoded(row.value, dtype)
    with code.when(~code.lanes_are_neighbours & ~lanes_are_one):
        code.store(code.spare_row, padding)
        for step in code.range(0, move.steps, lanes):
            with code.when(code.place_square(step, move.length)):
                for lane in code.range(0, lanes):
                    code.store(code.staged(lane), padding)
                    staged, first = Array(code, code.staged(lane), code.raw), code.in_tensor(lane, step)
                    for k in code.range(code.lows[lane], code.highs[lane]):
                        staged[k] = code.load(first + k * move.stride, code.raw)
            for block, corner in code.blocks():
                rows = [code.load(code.rows[each] + corner * dtype.itemsize, code.raw, len(block)) for each in block]
                for later, column in enumerate(_transposed([formats.decoded(row, dtype) for row in rows]), corner):
                    code.store(code.in_tile(step + later, block[0]), column)
    return code


def _storer(lanes: int, dtype: torch.dtype) -> Function:
    """No lane starts before its series does."""
    code = _Mover(lanes, dtype)
    move = code.move
    stop = (code.starts + move.steps).at_most(move.length)
    with code.when(code.lanes_are_neighbours):
        for step in code.range(0, (stop - code.starts).lane(0)):
            code.store(code.firsts.lane(0) + step * move.stride, formats.encoded(code.tile[step], dtype))
    with code.when(~code.lanes_are_neighbours):
        for step in code.range(0, move.steps, lanes):
            any_staged = code.place_square(step, stop)
            for block, corner in code.blocks():
                places = [code.in_tile(step + corner + later, block[0]) for later in range(len(block))]
                rows = _transposed([code.load(each, code.held, len(block)) for each in places])
                for each, row in zip(block, rows, strict=True):
                    code.store(code.rows[each] + corner * dtype.itemsize, formats.encoded(row, dtype))
            with code.when(any_staged):
                for lane in code.range(0, lanes):
                    staged, first = Array(code, code.staged(lane), code.raw), code.in_tensor(lane, step)
                    for k in code.range(0, code.highs[lane]):
                        code.store(first + k * move.stride, staged[k])
    return code


_KEPT: list[machine.Code] = []  # Two threads may compile the same mover, and kernels hold the address of each.


@functools.cache
def tile_copier(target: machine.Target, dtype: torch.dtype, stores: bool) -> int:
    _KEPT.append(code := machine.compiled(target, [(_storer if stores else _loader)(target.lanes, dtype)]))
    return code.addresses[0]
