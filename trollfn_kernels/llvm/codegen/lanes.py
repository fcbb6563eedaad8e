"""Assigns each vector lane of a task to one *stretch*: a range of consecutive time steps of one series.

Stretches are numbered with the series index varying fastest, so that when time is the outer axis, a vector's lanes are
adjacent in memory.
"""

from collections.abc import Sequence

import torch

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.llvm.codegen import formats
from trollfn_kernels.llvm.codegen.builder import CACHE_LINE, Kernel, Operand, Row
from trollfn_kernels.llvm.codegen.functions import Array, Variable
from trollfn_kernels.llvm.codegen.tiles import TileCopy, staging_bytes, tile_copier
from trollfn_kernels.llvm.codegen.values import Like, Value, where
from trollfn_kernels.llvm.runtime.launching import TASKS


class Lanes:
    """The lanes of one task, with the tile loads and stores for their stretches.

    Stretches start at `origin` and every `stretch` steps after it. Unused lanes start beyond the end of their series.
    The operands have the kernel's length, unless `length` is given.
    """

    def __init__(
        self, code: Kernel, task: Value, stretch: Value, origin: Like = 0, length: Value | None = None
    ) -> None:
        self._length = code.length if length is None else length
        self._code, self._staging = code, code.reserve(staging_bytes(code.lanes))
        self._starts = code.array(code.lanes, torch.int64)
        self._addresses = [code.array(code.lanes, torch.int64) for group in code.groups for _ in group]
        for lane in code.range(0, code.lanes):
            number = task * code.lanes + lane
            self._starts[lane] = number // code.series * stretch + origin
            rows = [row for group in code.rows(number % code.series) for row in group]
            for addresses, row in zip(self._addresses, rows, strict=True):
                addresses[lane] = row.address
        self.series = (task * code.lanes + code.iota()) % code.series
        self.starts = code.load(self._starts.address, torch.int64, code.lanes)

    def tile(self, operand: Operand, steps: int) -> Array:
        code = self._code
        return code.array(cdiv(steps, code.lanes) * code.lanes, formats.held(operand.dtype), code.lanes)

    def prefetch(self, operands: Sequence[Operand], offset: Value) -> None:
        """Prefetches one step's share of memory. If every step calls this, tile loads and stores seldom wait."""
        code = self._code
        for each in operands:
            size = each.dtype.itemsize
            lane = offset & where(each.stride.eq(size), code.integer(code.lanes - 1), 0)  # Lanes take turns.
            address = self._addresses[each.number][lane] + (self._starts[lane] + offset - lane) * each.stride
            for line in range(0, code.lanes * size, CACHE_LINE):
                code.prefetch(address + line)

    def first_row(self, operand: Operand) -> Row:
        """Returns the first lane's series."""
        return Row(self._code, operand.dtype, self._addresses[operand.number][0], operand.stride)

    def _located(self, operand: Operand, positions: Value) -> tuple[Value, Value]:
        """Returns the address of each lane's position, and whether those are adjacent in memory."""
        code = self._code
        rows = code.load(self._addresses[operand.number].address, torch.int64, code.lanes)
        addresses = rows + positions * operand.stride
        return addresses, addresses.eq(addresses.lane(0) + code.iota() * operand.dtype.itemsize).reduced("and")

    def gather(self, operand: Operand, positions: Value) -> Value:
        """Loads one value for each lane. Every position must lie within the series."""
        code, raw, (addresses, are_adjacent) = self._code, formats.raw(operand.dtype), self._located(operand, positions)
        are_one, stored = addresses.eq(addresses.lane(0)).reduced("and"), Variable(code, code.filled(0, raw))
        with code.when(are_adjacent):
            stored.value = code.load(addresses.lane(0), raw, code.lanes)
        with code.when(are_one):
            stored.value = code.load(addresses.lane(0), raw)
        with code.when(~are_adjacent & ~are_one):
            stored.value = code.load(addresses, raw)
        return formats.decoded(stored.value, operand.dtype)

    def scatter(self, operand: Operand, positions: Value, values: Value, is_wanted: Value) -> None:
        """Stores one value for each lane that `is_wanted`. The other lanes write to scratch."""
        code, (addresses, are_adjacent) = self._code, self._located(operand, positions)
        stored = formats.encoded(values.spread(code.lanes), operand.dtype)
        is_quick = are_adjacent & is_wanted.reduced("and")
        with code.when(is_quick):
            code.store(addresses.lane(0), stored)
        with code.when(~is_quick):
            code.store(where(is_wanted, addresses, self._staging), stored)

    def _move(
        self, operand: Operand, tile: Array, offset: Value, steps: Value, shift: Like, padding: float
    ) -> TileCopy:
        code = self._code
        bits = code.constant(padding if operand.dtype.is_floating_point else 0, torch.float64).view(torch.int64)
        places = tile.address, self._addresses[operand.number].address, self._starts.address, code.integer(shift)
        return TileCopy(*places, operand.stride, offset, steps, self._length, bits, self._staging)

    def load(self, operands: Sequence[Operand], most: int, offset: Value, steps: Value, padding: float) -> list[Array]:
        """Loads a tile with room for `most` steps per operand. Outside the series, floats are `padding` and ints 0."""
        return self.load_into([self.tile(each, most) for each in operands], operands, offset, steps, padding)

    def load_into(
        self, tiles: list[Array], operands: Sequence[Operand], offset: Value, steps: Value, padding: float
    ) -> list[Array]:
        for each, tile in zip(operands, tiles, strict=True):
            move = self._move(each, tile, offset, steps, 0, padding)
            self._code.call_shared(tile_copier(self._code.target, each.dtype, stores=False), *move)
        return tiles

    def store(
        self, operands: Sequence[Operand], tiles: Sequence[Array], offset: Value, steps: Value, shift: Like = 0
    ) -> None:
        """Stores each tile to its operand, whose address is first moved by `shift` bytes."""
        for each, tile in zip(operands, tiles, strict=True):
            move = self._move(each, tile, offset, steps, shift, 0)
            self._code.call_shared(tile_copier(self._code.target, each.dtype, stores=True), *move)


def stretch_for(series: int, length: int, lanes: int, warm_up: int) -> int:
    """Returns a stretch length that is long compared with a lane's `warm_up` steps, unless that leaves lanes idle."""
    parts = max(1, lanes // series, min(cdiv(TASKS * lanes, series), length // (8 * warm_up + 256)))
    return min(cdiv(length, parts * lanes) * lanes, length)
