"""Defines the monoids that add polynomials, for the gradients that have a closed form.

Each polynomial is expanded about a point, its *anchor*. A sum keeps the anchor of its steepest term, which would lose
the most digits by being moved. An anchor may be a position, so that positions are subtracted as integers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._ir.monoids import Monoid, choose
from trollfn._stats.arithmetic import added, invert_power_of_two


class Line(NamedTuple):
    anchor: Tensor
    level: Tensor
    slope: Tensor

    def at(self, x: Tensor) -> Tensor:
        return self.level + self.slope * (x - self.anchor).to(self.level.dtype)


def _add_lines(a: Line, b: Line) -> Line:
    anchor = torch.where(a.slope.abs() >= b.slope.abs(), a.anchor, b.anchor)
    return Line(anchor, a.at(anchor) + b.at(anchor), a.slope + b.slope)


def taylor_shift(coefficients: Sequence[Tensor], shift: Tensor, stretch: Tensor | float = 1) -> tuple[Tensor, ...]:
    """Returns the coefficients of u -> polynomial(stretch * u + shift), lowest power first."""
    moved = list(coefficients)
    for lowest in range(len(moved) - 1):
        for power in reversed(range(lowest, len(moved) - 1)):
            moved[power] = moved[power] + shift * moved[power + 1]
    return moved[0], *(each * stretch**power for power, each in enumerate(moved[1:], 1))


class Cubic(NamedTuple):
    anchor: Tensor
    scale: Tensor  # a power of two
    coefficients: tuple[Tensor, ...]  # of (x - anchor) * scale, lowest first

    def at(self, x: Tensor) -> Tensor:
        return taylor_shift(self.coefficients, (x - self.anchor) * self.scale)[0]


def _add_cubics(a: Cubic, b: Cubic) -> Cubic:
    steep, flat = choose(a.scale >= b.scale, (a, b), (b, a))
    shift, stretch = (steep.anchor - flat.anchor) * flat.scale, flat.scale * invert_power_of_two(steep.scale)
    return Cubic(steep.anchor, steep.scale, added(steep.coefficients, taylor_shift(flat.coefficients, shift, stretch)))


class Plane(NamedTuple):
    """The gradients with respect to x and y, as linear functions: their levels at the anchors, and their slopes."""

    anchor_x: Tensor
    anchor_y: Tensor
    level_x: Tensor
    level_y: Tensor
    xx: Tensor
    yy: Tensor
    xy: Tensor

    def at(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        dx, dy = x - self.anchor_x, (y - self.anchor_y).to(x.dtype)
        return self.level_x + self.xx * dx + self.xy * dy, self.level_y + self.yy * dy + self.xy * dx


def _add_planes(a: Plane, b: Plane) -> Plane:
    x = torch.where(a.xx.abs() + a.xy.abs() >= b.xx.abs() + b.xy.abs(), a.anchor_x, b.anchor_x)
    y = torch.where(a.yy.abs() + a.xy.abs() >= b.yy.abs() + b.xy.abs(), a.anchor_y, b.anchor_y)
    level_x, level_y = added(a.at(x, y), b.at(x, y))
    return Plane(x, y, level_x, level_y, a.xx + b.xx, a.yy + b.yy, a.xy + b.xy)


LINES = Monoid(Line, _add_lines, commutes=True)
CUBICS = Monoid(lambda anchor, scale, *coefficients: Cubic(anchor, scale, coefficients), _add_cubics, commutes=True)
PLANES = Monoid(Plane, _add_planes, commutes=True)
