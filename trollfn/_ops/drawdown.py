"""How the op `reduce` works out a relative drawdown.

Merging gets it right for a series that stays positive. Elsewhere it takes each window's running peak: see
`_stats.drawdown`.
"""

import math

import torch
from torch import Tensor

from trollfn._backends.eager import by_autograd, recording_gradients
from trollfn._eager import scans
from trollfn._eager.basics import is_capturing, taken
from trollfn._eager.sorted_windows import GatheredWindows, in_turn
from trollfn._eager.windows import covered_by
from trollfn._ir.intrinsics import is_finite
from trollfn._ir.options import Windows
from trollfn._ops import monoids
from trollfn._ops.algebras import Implementation, Names, Tensors
from trollfn._ops.transforms import jvp
from trollfn._stats.drawdown import share_of_peak

NAME = "relative_max_drawdown"


def _needs_running_peaks(x: Tensor, for_gradient: bool) -> bool:
    """Every peak gives a fall to exactly 0 the same share, but not the same gradient. This syncs the device."""
    return is_capturing(x) or bool((x <= 0 if for_gradient else x < 0).any())


def _ends_of_largest_fall(x: Tensor, held: GatheredWindows, propagate: bool) -> tuple[Tensor, Tensor]:
    """For each window, the positions of the earliest deepest trough and of its oldest peak."""
    values = held.of(x.detach()).movedim(0, -1)
    counts = values == values if propagate else is_finite(values)
    (peaks,) = scans.scan("max", [values.where(counts, -math.inf)])
    trough = share_of_peak(peaks, values.where(counts, math.inf)).argmax(-1, keepdim=True)
    peak = (peaks == peaks.gather(-1, trough)).int().argmax(-1, keepdim=True)
    return taken(held.positions, peak)[..., 0], taken(held.positions, trough)[..., 0]


def _composite(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    """A rolling window's cost grows with its size."""
    (x,), absent = inputs, -1.0
    if windows.low is None and windows.after == 0 and windows.before >= x.shape[-1]:
        peaks = monoids.composite(inputs, ["peak"], windows._replace(min_periods=0))
        return monoids.composite([x, *peaks], ["drawdown_below_peaks"], windows)
    x = x.to(windows.acc_dtype)
    (rough,) = monoids.composite([x], names, windows._replace(fill_value=absent))
    ends = [_ends_of_largest_fall(x, held, windows.propagate) for held in in_turn(x, covered_by(x, windows))]
    reaches_zero = (rough >= 1) & (rough < math.inf)
    peak, trough = (taken(x, torch.cat(each, -1)).where(reaches_zero, 1) for each in zip(*ends, strict=True))
    exact = share_of_peak(peak, trough).where(reaches_zero, rough)
    return [exact.where(rough != absent, windows.fill_value).to(inputs[0].dtype)]


def _write(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    monoids.write(outputs, inputs, names, windows)
    if _needs_running_peaks(inputs[0], for_gradient=False):
        (exact,) = _composite(inputs, names, windows)
        outputs[0].copy_(exact.where(exact > 1, outputs[0]))


def _write_gradient(gradients: Tensors, grads: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    if _needs_running_peaks(inputs[0], for_gradient=True):
        gradients[0].copy_(by_autograd(lambda each: _composite(each, names, windows), grads, inputs)[0])
    else:
        monoids.write_gradient(gradients, grads, inputs, names, windows)


def _write_tangent(outputs: Tensors, tangents: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    if _needs_running_peaks(inputs[0], for_gradient=True):
        with recording_gradients():
            (found,) = jvp(lambda each: _composite(each, names, windows), [tangents[0].detach()], [inputs[0].detach()])
        outputs[0].copy_(found)
    else:
        monoids.write_tangent(outputs, tangents, inputs, names, windows)


IMPLEMENTATION = Implementation(monoids.allocate, _write, _composite, _write_gradient, _write_tangent)
