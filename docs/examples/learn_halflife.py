"""Recover a known half-life by gradient descent."""

import torch

import trollfn

torch.manual_seed(0)
x = torch.randn(32, 1000, device="cuda" if torch.cuda.is_available() else "cpu")
x[torch.rand_like(x) < 0.05] = torch.nan

# With fewer than 20 values there is no answer. Filling those places with 0 on both sides keeps NaN out of the loss.
warm_up = {"min_periods": 20, "fill_value": 0.0}
target = trollfn.ewm_std(x, halflife=12.0, **warm_up)

log_halflife = torch.zeros((), device=x.device, requires_grad=True)
optimiser = torch.optim.LBFGS([log_halflife], max_iter=30, line_search_fn="strong_wolfe")


def loss() -> torch.Tensor:
    optimiser.zero_grad()
    error = (trollfn.ewm_std(x, halflife=log_halflife.exp(), **warm_up) - target).square().mean()
    error.backward()
    return error


optimiser.step(loss)
print(f"half-life {log_halflife.exp().item():.2f}")
