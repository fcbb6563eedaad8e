"""Tests whether an operation is elementwise by running it on small random tensors, called probes.

A probe has two axes of positions. A function may add axes of its own, as in `torch.stack([a, b]).amax(0)`, so a tensor
counts as *positional* if it has those two axes side by side, or both flattened into one.
"""

import math
import random
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# Probes cannot run while torch compiles, so a statistic that is made there may use only operations known by name.
KNOWN_BY_NAME = frozenset(
    [
        *"""
        acos acosh addcdiv addcmul arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh
        bitwise_left_shift bitwise_right_shift ceil celu copysign cosh deg2rad digamma elu erf erfc erfinv exp2 fix
        float_power fmax fmin fmod frac gcd gelu hardshrink hardsigmoid hardswish hardtanh heaviside hypot i0 isclose
        isneginf isposinf lcm ldexp leaky_relu lerp lgamma log10 log2 log_sigmoid logaddexp2 logit mish nan_to_num
        nextafter rad2deg relu relu6 round selu sgn signbit silu sinc sinh softplus softshrink softsign tan tanhshrink
        trunc xlogy special_entr special_erf special_erfc special_erfcx special_erfinv special_expit special_gammaln
        special_log_ndtr special_logit special_ndtr special_ndtri special_xlog1py special_xlogy << >>
        """.split(),  # noqa: SIM905
        "pow of integers",
        "div with rounding_mode='trunc'",
    ]
)


class Probes:
    """Makes and runs probes. `shape` has unusual sizes, so a function's own axes are not mistaken for positions."""

    def __init__(self, shape: tuple[int, int], device: torch.device) -> None:
        self.shape, self.device, self._count = shape, device, math.prod(shape)
        self._random = random.Random(0)  # Drawing from torch's generator would change the user's random numbers.

    def _place(self, x: Tensor) -> tuple[int, int] | None:
        """Returns the first and the last axis of positions in `x`, or None if it has none."""
        sizes = tuple(x.shape)
        for axis, size in enumerate(sizes):
            if size == self._count or sizes[axis : axis + 2] == self.shape:
                return axis, axis + (size != self._count)
        return None

    def is_positional(self, x: Tensor) -> bool:
        return self._place(x) is not None

    def _rows(self, x: Tensor) -> Tensor:
        """A copy of `x` with a row for each position."""
        place = self._place(x)
        assert place is not None
        return x.flatten(*place).movedim(place[0], 0).reshape(self._count, -1).to(self.device, copy=True)

    def _from_rows(self, rows: Tensor, like: Tensor) -> Tensor:
        place = self._place(like)
        assert place is not None
        sizes = self._count, *like.shape[: place[0]], *like.shape[place[1] + 1 :]
        return rows.reshape(sizes).movedim(0, place[0]).reshape(like.shape).clone(memory_format=torch.contiguous_format)

    def _drawn(self, like: Tensor, least: int) -> Tensor:
        """Returns random rows. Integers are `least` or `least + 1`, so that they can serve as indices or divisors."""
        drawn = torch.tensor([self._random.uniform(-1, 1) for _ in range(like.numel())], device=self.device)
        if not (like.is_floating_point() or like.is_complex()):
            drawn = drawn > 0 if like.dtype == torch.bool else (drawn > 0) + least
        return drawn.to(like.dtype).reshape(self._count, -1)

    def are_alone(self, function: Callable[[list[Tensor]], list[Tensor]], like: Sequence[Tensor], least: int) -> bool:
        """Whether a position's results depend on its own inputs only: not on other positions, nor on where it lies.

        The positions of two random inputs are mixed and shuffled. The results then have to move in the same way.
        """

        def results_of(inputs: Sequence[Tensor]) -> list[Tensor]:
            results = function([self._from_rows(*pair) for pair in zip(inputs, like, strict=True)])
            return [self._rows(each) for each in results if self.is_positional(each)]

        first, second = ([self._drawn(each, least) for each in like] for _ in range(2))
        picks = torch.tensor(self._random.sample(range(2 * self._count), self._count), device=self.device)

        def mixed(a: Sequence[Tensor], b: Sequence[Tensor]) -> list[Tensor]:
            return [torch.cat(pair)[picks] for pair in zip(a, b, strict=True)]

        pairs = zip(results_of(mixed(first, second)), mixed(results_of(first), results_of(second)), strict=True)
        return all(_are_close(*pair) for pair in pairs)


def _are_close(a: Tensor, b: Tensor) -> bool:
    """Compares with a tolerance, because torch may round a tensor's last few elements differently from the rest."""
    if not (a.is_floating_point() or a.is_complex()):
        return torch.equal(a, b)
    tolerance = math.sqrt(torch.finfo(a.dtype).eps)
    return torch.allclose(a, b, tolerance, tolerance, equal_nan=True)
