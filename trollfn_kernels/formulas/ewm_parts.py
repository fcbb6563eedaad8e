"""Exponentially weighted moments of a series that is cut into parts, in two dry runs where the chain needs three.

Once the weights are known, so is the share that a stretch of values has at its end. The stretch is summarised as if
nothing came before it, and then enters the chain as one value that has a spread of its own. So a thread's run enters
its part, and a part enters its series.

A summary lists how far each series' last value lies above its mean, the co-moments, and P.
"""

import triton
import triton.language as tl

from trollfn_kernels.arithmetic import first_valid
from trollfn_kernels.engines.recurrence import advance
from trollfn_kernels.engines.states import backwards
from trollfn_kernels.formulas.ewm import changes_of, shares, weight_links


@triton.jit
def _entering(
    p: tl.tuple,
    q: tl.tuple,
    own: tl.tuple,
    changes: tl.tuple,
    carries: tl.tuple,
    SELF: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tuple:
    """A link for each field of a summary, where each step has its `own`, and moves the last values by `changes`."""
    PRODUCTS: tl.constexpr = SELF.details.products
    gaps, links = [], []
    for i in tl.static_range(len(changes)):
        link = advance(p, q, [q[k] * own[i][k] + p[k] * changes[i][k] for k in TILE.steps], carries[i], SELF, TILE)
        gaps, links = gaps + [[changes[i][k] - own[i][k] + link[0][k] for k in TILE.steps]], links + [link]
    for index in tl.static_range(len(PRODUCTS)):
        dx, dy, inner = gaps[PRODUCTS[index][0]], gaps[PRODUCTS[index][1]], own[len(links)]
        gain = [q[k] * inner[k] + p[k] * q[k] * dx[k] * dy[k] for k in TILE.steps]
        links = links + [advance(p, q, gain, carries[len(links)], SELF, TILE)]
    squares, rest = [each * each for each in p], [q[k] * (1 + p[k]) for k in TILE.steps]
    gain = [q[k] * (q[k] * own[-1][k] + 2 * p[k]) for k in TILE.steps]
    return links + [advance(squares, rest, gain, carries[-1], SELF, TILE)]


@triton.jit
def _weights_at_end(p: tl.tuple, q: tl.tuple) -> tl.tuple:
    """The run's p and q as one step, and each value's part in that q."""
    kept, share, weights = p[-1], q[-1], [q[-1]]
    for k in tl.static_range(len(p) - 2, -1, -1):
        weights = [q[k] * kept] + weights
        kept, share = kept * p[k], share + weights[0]
    inverse = tl.where(share > 0, 1 / share, 0.0)
    return kept, share, [weight * inverse for weight in weights]


@triton.jit
def _dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    total = a[0] * b[0]
    for k in tl.static_range(1, len(a)):
        total += a[k] * b[k]
    return total


@triton.jit
def _of_run(series: tl.tuple, valid: tl.tuple, weights: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr) -> tl.tuple:
    """Each series' last value, and the run's summary."""
    PRODUCTS: tl.constexpr = SELF.details.products
    lasts, own, deviations = [], [], []
    for i in tl.static_range(len(series)):
        last = first_valid(backwards([[valid[k], series[i][k]] for k in TILE.steps], TILE), 1)[0]
        below = [tl.where(valid[k], last - series[i][k], 0.0) for k in TILE.steps]
        lasts, own = lasts + [last], own + [_dot(weights, below)]
        deviations = deviations + [[own[i] - each for each in below]]
    for index in tl.static_range(len(PRODUCTS)):
        dx, dy = deviations[PRODUCTS[index][0]], deviations[PRODUCTS[index][1]]
        own = own + [_dot([weights[k] * dx[k] for k in TILE.steps], dy)]
    earlier = [tl.zeros_like(weights[0])]
    for k in tl.static_range(len(weights) - 1):
        earlier = earlier + [earlier[k] + weights[k]]
    return lasts, own + [2 * _dot(weights, earlier)]


@triton.jit
def summary(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """The last link is the part's share so far, which serves its own moments as their weight."""
    SERIES: tl.constexpr = SELF.details.series
    RUNS: tl.constexpr = TILE.of_runs
    valid, _, _, p, q, new = weight_links(inputs, carries, options, SELF, TILE)
    kept, share, weights = _weights_at_end(p, q)
    lasts, own = _of_run(inputs[1 : 1 + SERIES], valid, weights, SELF, TILE)
    occupied = valid[0]
    for k in tl.static_range(1, len(valid)):
        occupied |= valid[k]
    changes = []
    for i in tl.static_range(SERIES):
        change, carry = changes_of([lasts[i]], [occupied], carries[len(new)], SELF, RUNS)
        changes, new = changes + [change], new + [carry]
    so_far, _, last = advance([kept], [share], [share], carries[-1], SELF, RUNS)
    own_p, own_q = shares(so_far[0], [kept, kept, share, share], occupied)
    links = _entering([own_p], [own_q], [[each] for each in own], changes, carries[len(new) : -1], SELF, RUNS)
    return [], new + [link[2] for link in links] + [last]


@triton.jit
def combination(
    inputs: tl.tuple, where: tl.tuple, carries: tl.tuple, options: tl.tuple, SELF: tl.constexpr, TILE: tl.constexpr
) -> tl.tuple:
    """One step for each part. The inputs are p, q, its summary, and each series' last value after it and before."""
    p, q, own, lasts = inputs[0], inputs[1], inputs[2 : 2 + len(carries)], inputs[2 + len(carries) :]
    changes = []
    for i in tl.static_range(0, len(lasts), 2):
        changes = changes + [[lasts[i][k] - lasts[i + 1][k] for k in TILE.steps]]
    links = _entering(p, q, own, changes, carries, SELF, TILE)
    return [link[1] for link in links], [link[2] for link in links]
