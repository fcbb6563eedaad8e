"""What the quantile and rank kernels share: their printed programs, each output's window, and writing results.

A *key* is a value as it is compared, with NaN for a missing one. Its *ordinal* is an integer that sorts the same way.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from trollfn._ir.selections import OrderSearch, Ranks, Selection
from trollfn._ir.windows import WindowSpec
from trollfn_kernels.triton.codegen.printing import printed
from trollfn_kernels.triton.codegen.static import DTYPES, Jitted, Static
from trollfn_kernels.triton.runtime.launching import Group

GEOMETRY = ["length", "skip", "count", "before", "after", "longest"]  # No kernel is specialised on these.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Key(Static):
    """The key function. An index depends on nothing else, so quantiles and ranks share the kernels that build it."""

    of: Jitted


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Select(Static):
    """A printed `Quantiles`, a printed `OrderSearch` if it has a `start`, or else a printed `Ranks` if `ends` is 0."""

    key: Key
    finish: Jitted
    index: tl.dtype
    ends: int = 0
    places: Jitted | None = None
    pull: Jitted | None = None
    start: Jitted | None = None
    advance: Jitted | None = None


_key_of = functools.cache(Key)


@functools.cache
def select_of(form: Selection) -> Select:
    shared = _key_of(printed(form.key)), printed(form.finish, exact=True), DTYPES[form.index]
    if isinstance(form, Ranks):
        return Select(*shared)
    if isinstance(form, OrderSearch):
        return Select(*shared, 2, printed(form.places), None, printed(form.start), printed(form.advance))
    return Select(*shared, form.ends, printed(form.places), printed(form.pull))


class QueryRanges(NamedTuple):
    """Each thread's output and window. Threads past the end repeat the last output, so that no load needs a mask."""

    row: tl.tensor
    output: tl.tensor
    is_first: tl.tensor  # whether this is the first of the threads with this output
    low: tl.tensor
    high: tl.tensor
    ranked: tl.tensor  # the position of the value to rank
    least: tl.tensor


@triton.jit
def flip(bits: tl.tensor) -> tl.tensor:
    """Maps a float's bits to an integer that sorts as the float does. The map is its own inverse."""
    if bits.dtype == tl.int64:
        return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)
    else:
        return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def ordinal_of(key: tl.tensor) -> tl.tensor:
    """Returns an integer that sorts as `key` does, or the greatest integer for NaN."""
    if key.dtype == tl.float64:
        return tl.where(key == key, flip(key.to(tl.int64, bitcast=True)), 0x7FFFFFFFFFFFFFFF)
    else:
        return tl.where(key == key, flip(key.to(tl.int32, bitcast=True)), 0x7FFFFFFF)


@triton.jit
def key_of(ordinal: tl.tensor) -> tl.tensor:
    return flip(ordinal).to(tl.float64 if ordinal.dtype == tl.int64 else tl.float32, bitcast=True)


def operand_of(rows: Tensor) -> tuple[Any, ...]:
    """Returns a [series, time] tensor's operand. The series stride is encoded so Triton cannot specialise on it."""
    return rows, rows.stride(0) << 2 | 3, rows.stride(1) if rows.shape[1] > 1 else 1


class Geometry(NamedTuple):
    """The outputs from `skip` to `count` are wanted."""

    length: int
    skip: int
    count: int  # type: ignore[assignment]
    before: int
    after: int
    longest: int


def geometry_of(length: int, spec: WindowSpec) -> Geometry:
    if spec.has_queries:
        return Geometry(length, 0, spec.limits[0].shape[-1], 0, 0, max(spec.longest, 1))
    before, after = (max(-length, min(each, length)) for each in (spec.before, spec.after))
    longest = max(min(before + after + 1, length), 1)
    return Geometry(length, min(spec.skip, length - 1), length, before, after, longest)


def as_rows(tensors: Group) -> list[Tensor]:
    """Reshapes tensors to [series, time]. Outputs are dense, so for them this gives views."""
    return [each.reshape(-1, each.shape[-1]) for each in tensors]


def operands_of(rows: Group) -> tuple[tuple[Any, ...], ...]:
    return tuple(map(operand_of, rows))


@triton.jit
def address(operand: tl.tuple, row: tl.tensor, position: tl.tensor) -> tl.tensor:
    return operand[0] + row * (operand[1] >> 2) + position.to(tl.int64) * operand[2]


@triton.jit
def launch_query(
    limits: tl.tuple,
    row: tl.tensor,
    wanted: tl.tensor,
    writes: tl.tensor,
    geometry: tl.tuple,
    numbers: tl.tuple,
    SELECT: tl.constexpr,
) -> QueryRanges:
    """Returns the window of output `wanted`. `limits` is empty for sliding windows, or holds bounds or queries."""
    INDEX: tl.constexpr = SELECT.index
    length, _, count, before, after, longest = geometry
    output = tl.minimum(wanted, count - 1)
    given = [tl.load(address(limit, row, output)).to(INDEX) for limit in limits]
    if len(limits) > 0:
        low = tl.minimum(tl.maximum(given[0], 0), length)
        high = tl.minimum(given[1], low + tl.minimum(longest, length - low))
    else:
        low, high = tl.minimum(tl.maximum(output - before, 0), length), tl.minimum(output + after + 1, length)
    high = tl.maximum(high, low)
    own = given[2] if len(limits) > 2 else output
    least = given[3] if len(limits) > 3 else tl.full(output.shape, numbers[0], INDEX)
    return QueryRanges(
        row, output, (wanted < count) & writes, low, high, tl.maximum(tl.minimum(own, high - 1), 0), least
    )


@triton.jit
def window_of(asked: QueryRanges, count: tl.tensor) -> tl.tuple:
    return [count, asked.high - asked.low, asked.least]


@triton.jit
def write(output: tl.tuple, asked: QueryRanges, result: tl.tensor) -> None:
    tl.store(address(output, asked.row, asked.output), result, asked.is_first)


@triton.jit
def write_shares(
    outputs: tl.tuple,
    grad: tl.tuple,
    asked: QueryRanges,
    found: tl.tuple,
    positions: tl.tuple,
    numbers: tl.tuple,
    SELECT: tl.constexpr,
) -> None:
    """Writes a quantile's gradient. `found` holds the window and the values at the quantile's two places.

    Given one output, this adds to it atomically, in no fixed order. Given two outputs for each end, it writes that
    end's positions and shares of the gradient instead.
    """
    shares = SELECT.pull(found[0], found[1], [tl.load(address(grad, asked.row, asked.output))], numbers)
    for end in tl.static_range(len(positions)):
        is_used = asked.is_first & (shares[end] != 0)
        if len(outputs) == 1:
            tl.atomic_add(address(outputs[0], asked.row, positions[end]), shares[end], is_used, "relaxed")
        else:
            write(outputs[2 * end], asked, tl.where(is_used, positions[end], 0))
            write(outputs[2 * end + 1], asked, shares[end])


@triton.jit
def write_selected(
    outputs: tl.tuple, asked: QueryRanges, found: tl.tuple, positions: tl.tuple, numbers: tl.tuple, SELECT: tl.constexpr
) -> None:
    """Writes each end's position, or -1 if it has no share of the gradient, and then any second end's share."""
    shares = SELECT.pull(found[0], found[1], [tl.zeros_like(found[1][0]) + 1], numbers)
    for end in tl.static_range(len(positions)):
        write(outputs[end], asked, tl.where(shares[end] != 0, positions[end], -1))
    if len(positions) == 2:
        write(outputs[2], asked, shares[1])
