"""Computes a step's alpha from the time since the previous step. Each function takes float64 symbols or tensors."""

import functools
import math

import torch
from torch import Tensor

# These are the fewest and the most half-lives that one step can count as. The clamp is invisible in float64. It keeps
# every weight above 0, so the variance of two values is the same however close together or far apart they are.
HALVINGS = (2.0**-60, 52.0)


def _expm1(x: Tensor) -> Tensor:
    """Returns exp(x) - 1 for negative `x`.

    A kernel's own expm1 takes a logarithm and a division, and would cost more than the statistic.
    """
    if isinstance(x, Tensor):
        return x.expm1()
    series = functools.reduce(lambda rest, power: (rest + 1 / math.factorial(power)) * x, range(12, 0, -1), 0)
    return torch.where(x > -0.25, series, x.exp() - 1)


def alpha_of(halved: Tensor) -> Tensor:
    return -_expm1(halved.clamp(*HALVINGS) * -math.log(2))


def alpha_of_gap(gap: Tensor, halflife: float) -> Tensor:
    return alpha_of(gap / halflife)
