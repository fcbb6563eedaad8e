"""A statistic of your own: the volume-weighted soft maximum of a window's prices. Its sharpness is then learned."""

from typing import NamedTuple

import torch
from torch import Tensor

import trollfn
from trollfn.testing import assert_lawful


class Tilted(NamedTuple):
    """Each price weighs its volume times exp(sharpness * price). The total is a logarithm, so it cannot overflow."""

    log_weight: Tensor
    mean: Tensor


def lift(price: Tensor, volume: Tensor, sharpness: Tensor) -> Tilted:
    return Tilted(volume.log() + sharpness * price, price)


def merge(old: Tilted, new: Tilted) -> Tilted:
    share = (new.log_weight - old.log_weight).sigmoid()
    return Tilted(torch.logaddexp(old.log_weight, new.log_weight), old.mean + share * (new.mean - old.mean))


soft_maximum = trollfn.Statistic(lift, merge, lambda state: state.mean, commutes=True)

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
price = torch.randn(16, 500, device=device).cumsum(-1)
price[torch.rand_like(price) < 0.05] = torch.nan
volume = torch.randn_like(price).exp()


def feature(sharpness: Tensor) -> Tensor:
    """A sharpness of 0 gives the volume-weighted mean, and a large one the maximum."""
    return trollfn.rolling_statistic(soft_maximum, (price, volume, sharpness), 20, min_periods=5, fill_value=0.0)


known = torch.tensor(0.7, device=device)
assert_lawful(soft_maximum, (price, volume, known))
target = feature(known)

sharpness = torch.zeros((), device=device, requires_grad=True)
optimiser = torch.optim.LBFGS([sharpness], max_iter=30, line_search_fn="strong_wolfe")


def loss() -> Tensor:
    optimiser.zero_grad()
    error = (feature(sharpness) - target).square().mean()
    error.backward()
    return error


optimiser.step(loss)
print(f"sharpness {sharpness.item():.2f}")
