"""A stable counting sort of small integer keys. Each *stretch* (chunk) of a series has a counter for every key."""

import triton
import triton.language as tl
from torch import Tensor

from trollfn_kernels.layouts import cdiv
from trollfn_kernels.triton.codegen import registers, tiles
from trollfn_kernels.triton.codegen.static import Tile
from trollfn_kernels.triton.runtime import plans, tuning
from trollfn_kernels.triton.runtime.launching import Group, Launch, Plan

STRETCHES = 2048  # enough to hide a counter's latency
_TILE = Tile(1, tuning.WARP, 1, False, tl.float32, tl.int32)


@triton.jit(do_not_specialize=["width", "band", "parts", "length", "stretch", "kinds"])
def counting_kernel(
    inputs: tl.tuple,
    counters: tl.tuple,
    places: tl.tuple,
    program: tl.tensor,
    outer_sizes: tl.tuple,
    width: tl.tensor,
    band: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    stretch: tl.tensor,
    kinds: tl.tensor,
    INVERTS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    LANES: tl.constexpr = TILE.lanes
    place, part = tiles.locate(program, outer_sizes, width, band, parts, TILE)
    lane, start = registers.unvectorised(tiles.lane_of_thread(TILE)), part * stretch
    stop, least = tl.minimum(start + stretch, length), tiles.load_one(inputs[1], place, lane, True, TILE)
    ids = tiles.load_one(inputs[0], place, start + lane, start + lane < stop, TILE)
    while start < stop:
        exists = start + lane < stop
        counter = tl.where(exists, part * kinds + (ids - least).to(tl.int32), -1)
        following = start + TILE.span + lane
        ids = tiles.load_one(inputs[0], place, following, following < stop, TILE)
        if len(places) == 0:
            tiles.add_one(counters[0], place, counter, tl.full(lane.shape, 1, tl.int32), exists, TILE)
        else:
            first, earlier, equal = tiles.load_one(counters[0], place, counter, exists, TILE), lane * 0, lane * 0
            for other in tl.static_range(LANES):
                is_equal = tiles.from_lane([counter], lane * 0 + other, TILE)[0] == counter
                earlier, equal = earlier + (is_equal & (lane > other)).to(tl.int32), equal + is_equal.to(tl.int32)
            if INVERTS:
                tiles.store_one(places[0], place, first + earlier, start + lane, exists, TILE)
            else:
                tiles.store_one(places[0], place, start + lane, first + earlier, exists, TILE)
            tiles.store_one(counters[0], place, counter, first + equal, exists & (earlier == 0), TILE)
            tl.debug_barrier()
        start += TILE.span


def count(
    counters: Tensor, ids: Tensor, least: Tensor, stretch: int, places: Tensor | None = None, inverts: bool = False
) -> None:
    """Adds 1 for each id to the counter of its stretch and its key, `id - least`.

    `places`, if given, receives the value that each id's counter had just before. If it `inverts`, that value is
    instead the index in `places` that receives the id's position.
    """
    length = ids.shape[-1]
    parts = cdiv(length, stretch)

    def plan(*groups: Group) -> Plan:
        yield Launch(counting_kernel, _TILE, parts, groups, (length, stretch, counters.shape[-1] // parts, inverts))

    groups = [ids, least.expand(ids.shape)], [counters], [] if places is None else [places]
    plans.run(plan, groups, (counting_kernel, stretch, counters.shape, inverts))


def write_sorted(ordered: Tensor, least: Tensor, starts: Tensor, stops: Tensor) -> None:
    """Writes the sorted ids: `least + key` from `starts[key]` up to `stops[key]`.

    They rise by one wherever a key's steps end. Scattering them would take several times as long as this cumsum.
    """
    rises, length = stops.long(), ordered.shape[-1]
    ordered.zero_()[..., 0] = least
    ordered.scatter_add_(-1, rises.clamp(max=length - 1), (rises < length).long()).cumsum_(-1)
