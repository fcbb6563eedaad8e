"""Whether Triton works on a card at all."""

import subprocess

import torch
import triton
import triton.language as tl


@triton.jit
def _nothing() -> None:
    tl.program_id(0)


def obstacle(device: torch.device) -> str | None:
    """Why not even an empty kernel compiles for `device`, or None if it does."""
    try:
        with torch.cuda.device(device):
            _nothing.warmup(grid=(1,))
    except (triton.TritonError, RuntimeError, subprocess.CalledProcessError) as error:
        return f"Triton cannot compile for {device}: {error}"
    return None
