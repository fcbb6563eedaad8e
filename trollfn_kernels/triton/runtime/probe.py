"""Checks whether Triton works on a GPU at all, and makes its first launches safe on several threads."""

import tempfile
import threading
from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def _add_one(total: tl.tensor) -> None:
    tl.atomic_add(total, 1, sem="relaxed")  # A GPU that is too old for Triton lacks this instruction.


def load_launchers_in_turn(driver: Any) -> None:
    """Triton 3.6 loads every launcher under one module name. Two threads that do so at once may swap launchers."""
    load, lock = driver.launcher_cls, threading.Lock()

    def in_turn(*arguments: Any) -> Any:
        with lock:
            return load(*arguments)

    driver.launcher_cls = in_turn


def compile_for(device: torch.device) -> None:
    """Raises unless Triton can compile a kernel for the device, and build the launcher that would start it."""
    with torch.cuda.device(device):
        kernel = _add_one.warmup(torch.int32, grid=(1,), num_warps=1)
        load_launchers_in_turn(triton.runtime.driver.active)
        # Triton 3.6 builds a launcher with the C compiler for each new signature. A launcher found in the cache would
        # say nothing about the next one, so this one is built in an empty cache.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty, triton.knobs.cache.scope():
            triton.knobs.cache.dir = empty
            triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)
