"""Whether Triton works on a card at all."""

import torch
import triton
import triton.language as tl


@triton.jit
def _add_one(total: tl.tensor) -> None:
    tl.atomic_add(total, 1, sem="relaxed")  # A card that is too old for Triton lacks this.


def compile_for(device: torch.device) -> None:
    with torch.cuda.device(device):
        _add_one.warmup(torch.int32, grid=(1,), num_warps=1)
