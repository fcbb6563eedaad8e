"""Discounted returns of a batch of rollouts in which episodes end."""

import torch

import trollfn

device = "cuda" if torch.cuda.is_available() else "cpu"
rewards = torch.tensor([[1.0, 0.0, 2.0, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0, 4.0]], device=device)
done = torch.tensor([[False, False, True, False, False], [False, False, False, False, True]], device=device)
value_after = torch.tensor([8.0, 8.0], device=device)  # The critic's estimate after the last step.

# G[t] = reward[t] + discount * G[t+1], and a factor of 0 stops a return at the end of its episode.
returns = trollfn.affine_scan(0.5 * ~done, rewards, initial=value_after, reverse=True)
print(returns.tolist())
