"""The gradient of each series' own loss, from one batched pass."""

import torch
from torch import Tensor
from torch.func import grad, vmap

import trollfn


def loss(parameters: dict[str, Tensor], prices: Tensor) -> Tensor:
    """Of one series: predict the next return from three features."""
    returns = trollfn.pct_change(prices, fill_value=0.0)
    # An absent output gets the fill value and passes no gradient back, so the warm-up needs no mask.
    features = torch.stack(
        [
            trollfn.ewm_mean(returns, span=parameters["span"]),
            trollfn.rolling_std(returns, 20, fill_value=0.0),
            trollfn.rolling_median(returns, 20, fill_value=0.0),
        ]
    )
    return (parameters["weights"] @ features[:, :-1] - returns[1:]).square().mean()


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
prices = (0.01 * torch.randn(64, 500, device=device)).cumsum(-1).exp()
parameters = {"weights": torch.tensor([0.5, 0.1, -0.2], device=device), "span": torch.tensor(10.0, device=device)}

each = vmap(grad(loss), in_dims=(None, 0))(parameters, prices)
torch.testing.assert_close(each["span"][7], grad(loss)(parameters, prices[7])["span"], rtol=1e-3, atol=0)
print({name: tuple(gradient.shape) for name, gradient in each.items()})
