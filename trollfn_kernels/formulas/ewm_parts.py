"""Exponentially weighted moments of a series that is cut into parts, in two dry runs where the chain needs three.

Once the weights are known, so is the share that a part's values have at its end. The part is summarised as if
nothing came before it, and then enters the chain as one value that has a spread of its own.
"""

import triton
import triton.language as tl

from trollfn_kernels.engines.recurrence import advance
from trollfn_kernels.formulas.ewm import moment_links, shares, weight_links


@triton.jit
def summary(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The last link is the part's share so far, which serves its own moments as their weight."""
    valid, _, _, p, q, first = weight_links(inputs, carries, options, SELF, TILE)
    share, _, last = advance(p, q, q, carries[-1], SELF, TILE)
    own = [shares(share[k], [p[k], p[k], q[k], q[k]], valid[k]) for k in TILE.steps]
    links = moment_links(inputs, valid, [each[0] for each in own], [each[1] for each in own], carries[2:], SELF, TILE)
    return [], first + links[3] + [last]


@triton.jit
def combination(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """One step for each part: how far each series' last value lies above its mean, the co-moments, and P."""
    SERIES: tl.constexpr = SELF.details.series
    PRODUCTS: tl.constexpr = SELF.details.products
    LINKS: tl.constexpr = SELF.links
    p, own, q = inputs[0], inputs[1 : 1 + LINKS], inputs[1 + LINKS]
    last, previous = inputs[4 + LINKS :], inputs[6 + LINKS + SERIES :]  # Each follows the count and the weight.
    gaps, results, new = [], [], []
    for i in tl.static_range(SERIES):
        change = [last[i][k] - previous[i][k] for k in TILE.steps]
        link = advance(p, q, [q[k] * own[i][k] + p[k] * change[k] for k in TILE.steps], carries[i], SELF, TILE)
        gaps = gaps + [[change[k] - own[i][k] + link[0][k] for k in TILE.steps]]
        results, new = results + [link[1]], new + [link[2]]
    for index in tl.static_range(len(PRODUCTS)):
        dx, dy, inner = gaps[PRODUCTS[index][0]], gaps[PRODUCTS[index][1]], own[len(new)]
        gain = [q[k] * inner[k] + p[k] * q[k] * dx[k] * dy[k] for k in TILE.steps]
        link = advance(p, q, gain, carries[len(new)], SELF, TILE)
        results, new = results + [link[1]], new + [link[2]]
    squares, rest = [each * each for each in p], [q[k] * (1 + p[k]) for k in TILE.steps]
    link = advance(squares, rest, [q[k] * (q[k] * own[-1][k] + 2 * p[k]) for k in TILE.steps], carries[-1], SELF, TILE)
    return results + [link[1]], new + [link[2]]
