"""Compile the kernels behind benchmark rows for an H100, with no GPU, and print their registers and instructions."""

import argparse
import collections
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from bench.tables import gpu_rows
from trollfn._backends import choice as backend

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def compile_instead_of_running(target: str, on_kernel: Callable[[Any, float], None]) -> None:
    """From now on trollfn sends CPU tensors to Triton, which compiles each new kernel and launches nothing."""

    class Driver:
        def get_current_device(self) -> int:
            return 0

        def get_current_stream(self, device: int) -> int:
            return 0

        def get_current_target(self) -> GPUTarget:
            return TARGETS[target]

    run, seen = triton.JITFunction.run, set()

    def compile_only(self: Any, *arguments: Any, warmup: bool, **options: Any) -> None:
        start = time.perf_counter()
        kernel = run(self, *arguments, warmup=True, **options)
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            on_kernel(kernel, time.perf_counter() - start)

    def zeroed(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        """What a kernel would have written may be used as positions."""
        return lambda *arguments, **options: allocate(*arguments, **options).zero_()

    torch.empty_like, torch.empty_strided = zeroed(torch.empty_like), zeroed(torch.empty_strided)
    torch.Tensor.new_empty = zeroed(torch.Tensor.new_empty)
    triton.runtime.driver.set_active(Driver())
    triton.JITFunction.run = compile_only
    backend.backend_for = lambda device: "triton"


def _describe(kernel: Any, seconds: float) -> None:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        text = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-sass", "-res-usage", file.name], text=True
        )
    counts = collections.Counter(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d\s+)?([A-Z0-9]+)", text))
    del counts["NOP"]
    commonest = " ".join(f"{name}:{count}" for name, count in counts.most_common(10))
    print(
        f"  {kernel.name} {seconds:.1f} s", *re.findall(r"(?:REG|STACK):\d+", text), f"all:{counts.total()}", commonest
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compiled", description=__doc__)
    parser.add_argument("only", help="a regular expression for 'table function window data along'")
    only = parser.parse_args().only
    compile_instead_of_running("sm_90", _describe)
    for row in gpu_rows():
        if re.search(only, label := f"{row.table} {row.function} {row.window} {row.data} {row.along} {row.asks}"):
            print(label)
            x = torch.empty(row.data.shape, dtype=getattr(torch, row.data.dtype), requires_grad=row.backward)
            others = [x.detach()[0].clone() if row.name == "ols" else x] * (row.series - 1)
            result = row.call(x, *others, dim=row.data.dim, **row.labels("cpu"))
            if row.backward:
                torch.autograd.grad(result, x, torch.empty_like(result))


if __name__ == "__main__":
    main()
