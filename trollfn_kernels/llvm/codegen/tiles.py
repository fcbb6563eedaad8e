"""Tile loads and stores. A *tile* is a scratch array whose row k holds time step k of every lane.

Each dtype has one load function and one store function, which all kernels call. They accept any strides, and never
access a position outside the series.
"""

import functools
from typing import NamedTuple

import torch

from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.functions import Array, Function, Variable
from trollfn_kernels.llvm.codegen.values import Value, where
from trollfn_kernels.llvm.runtime import machine


class TileCopy(NamedTuple):
    """The arguments of a tile load or store, which copies `steps` steps from `offset` after each lane's start."""

    tile: Value  # the tile's address; it has room for a whole number of squares (see `_Mover`)
    addresses: Value  # points to an array with the address of each lane's position 0
    starts: Value  # points to an array with each lane's start position
    shift: Value  # bytes to add to each address
    stride: Value
    offset: Value
    steps: Value
    length: Value
    padding: Value  # the bits of a float64, which stands for what lies outside the series
    staging: Value  # points to `staging_bytes` bytes of scratch


def staging_bytes(lanes: int) -> int:
    return 8 * lanes * (lanes + 4)


def _transposed(rows: list[Value]) -> list[Value]:
    """Transposes a square of vectors. Each round swaps the two off-diagonal blocks of every sub-square of one size."""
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
    """The code that tile loads and stores share. They copy a *square* at a time: as many steps as there are lanes.

    A lane whose steps are not contiguous in memory, or not all in bounds, is copied through a staging row.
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
        """Splits a square into blocks whose rows fill a register. Returns each block's lanes and first step."""
        side = self.lanes * 4 // self.held.itemsize
        corners = range(0, self.lanes, side)
        return [(range(lane, lane + side), step) for lane in corners for step in corners]

    def in_tile(self, step: Value, lane: int) -> Value:
        return self.move.tile + (step * self.lanes + lane) * self.held.itemsize

    def place_square(self, step: Value, stop: Value) -> Value:
        """Records each lane's row address and which of its steps are in bounds. Returns whether any row is staged."""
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
    """Builds the tile store. No lane may start before the start of its series."""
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


@functools.cache
def tile_copier(target: machine.Target, dtype: torch.dtype, stores: bool) -> str:
    return machine.shared(target, (_storer if stores else _loader)(target.lanes, dtype))
