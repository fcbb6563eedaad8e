"""Time `scan` on EGARCH, beside JAX on a GPU and a parallel numba loop on a CPU, and a complex `affine_scan`."""

import argparse
import functools
import importlib.metadata
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import trollfn
from bench.measure import peak_memory, side_by_side, with_backward
from bench.setting import add_device, setting

SHAPES = {"cuda": [(10_000, 10_000), (500, 2500)], "cpu": [(2000, 2520), (1, 1_000_000)]}
PEERS = {"cuda": "jax", "cpu": "numba"}
MEAN_SIZE = math.sqrt(2 / math.pi)  # of a standard normal variable
Calls = dict[str, Callable[[], Any]]


def egarch(omega: Any, alpha: Any, gamma: Any, beta: Any, exp: Any = torch.exp) -> Callable[[Any, Any], Any]:
    def step(log_variance: Any, x: Any) -> Any:
        z = x * exp(-0.5 * log_variance)
        return omega + alpha * (abs(z) - MEAN_SIZE) + gamma * z + beta * log_variance, log_variance

    return step


@functools.cache
def _numba_loop() -> Any:
    import numba
    import numpy as np

    @numba.njit(parallel=True)
    def loop(x: Any, omega: Any, alpha: Any, gamma: Any, beta: Any) -> Any:
        result = np.empty_like(x)
        for row in numba.prange(x.shape[0]):
            y, w, a, g, b = np.float32(0), omega[row], alpha[row], gamma[row], beta[row]
            for t in range(x.shape[1]):
                result[row, t] = y
                z = x[row, t] * np.exp(np.float32(-0.5) * y)
                y = w + a * (abs(z) - np.float32(MEAN_SIZE)) + g * z + b * y
        return result

    numba.set_num_threads(torch.get_num_threads())
    return loop


def _by_numba(x: Tensor, parameters: list[Tensor], want: Tensor) -> Calls:
    call = functools.partial(_numba_loop(), x.numpy(), *[each[:, 0].numpy() for each in parameters])
    torch.testing.assert_close(torch.from_numpy(call()), want, rtol=0, atol=1e-3)
    return {"peer": call}


def _by_jax(x: Tensor, parameters: list[Tensor], want: Tensor) -> Calls:
    """JAX scans the first axis, and gets its data laid out for that."""
    import jax

    def forward(x: Any, *parameters: Any) -> Any:
        return jax.lax.scan(egarch(*parameters, exp=jax.numpy.exp), jax.numpy.zeros(x.shape[1]), x, unroll=16)[1]

    arrays = [jax.numpy.from_dlpack(each.contiguous()) for each in (x.T, *[each[:, 0] for each in parameters])]
    alone, both = jax.jit(forward), jax.jit(lambda *arrays: jax.vjp(forward, *arrays)[1](arrays[0]))
    torch.testing.assert_close(torch.from_dlpack(alone(*arrays).block_until_ready()).T, want, rtol=0, atol=1e-3)
    return {
        "peer": lambda: alone(*arrays).block_until_ready(),
        "peer, with backward": lambda: jax.block_until_ready(both(*arrays)),
    }


def _ours(x: Tensor, parameters: list[Tensor], dim: int) -> Calls:
    tensors = [each if dim else each.T.contiguous() for each in (x, *parameters)]
    learned = [each.detach().requires_grad_() for each in tensors]

    def forward(x: Tensor, *parameters: Tensor) -> Tensor:
        return trollfn.scan(egarch(*parameters), 0.0, x, dim=dim)[1]

    name = "time last" if dim else "time first"
    backward = with_backward(lambda: forward(*learned), learned, tensors[0])
    fused = trollfn.fuse(forward)  # This traces the step once, where a plain call does each time.
    return {
        name: lambda: forward(*tensors),
        f"{name}, under fuse": lambda: fused(*tensors),
        f"{name}, with backward": backward,
    }


def _of_egarch(shape: tuple[int, int], device: str) -> dict[str, Any]:
    x = torch.randn(shape, device=device)
    parameters = [each + 0.01 * torch.rand(shape[0], 1, device=device) for each in (0.0, 0.1, -0.05, 0.95)]
    calls = _ours(x, parameters, 1) | (_ours(x, parameters, 0) if shape[0] > 1 else {})
    want = calls["time last"]()
    torch.testing.assert_close(calls["time last, under fuse"](), want)
    if shape[0] > 1:
        torch.testing.assert_close(calls["time first"]().T, want, rtol=0, atol=1e-4)
    memory = peak_memory(calls["time last, with backward"], x)
    calls |= (_by_jax if device == "cuda" else _by_numba)(x, parameters, want)
    return {"shape": shape, "seconds": side_by_side(calls, device), "memory with backward": memory}


def _of_complex(shape: tuple[int, int], device: str) -> dict[str, float]:
    b = torch.randn(shape, dtype=torch.complex64, device=device)
    a, first, target = 0.99 * b[:, :1].sgn(), b.T.contiguous(), torch.empty_like(b)
    y = trollfn.affine_scan(a, b)
    torch.testing.assert_close(y[:, 1:], a * y[:, :-1] + b[:, 1:], rtol=0, atol=1e-4)
    learned = [each.detach().requires_grad_() for each in (a, b)]
    calls = {
        "time last": lambda: trollfn.affine_scan(a, b),
        "time first": lambda: trollfn.affine_scan(a.T, first, dim=0),
        "time last, with backward": with_backward(lambda: trollfn.affine_scan(*learned), learned, b),
        "copy": lambda: target.copy_(b),
    }
    return side_by_side(calls, device)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.recurrences", description=__doc__)
    add_device(parser)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    options = parser.parse_args()
    device = options.device
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of the card.
    torch.manual_seed(0)
    report = setting(device, []) | {"peer": PEERS[device]}
    report["versions"][PEERS[device]] = importlib.metadata.version(PEERS[device])
    report["complex"] = {"shape": SHAPES[device][0], "seconds": _of_complex(SHAPES[device][0], device)}
    report["egarch"] = [_of_egarch(shape, device) for shape in SHAPES[device]]
    print(text := json.dumps(report, indent=1))
    if options.save:
        options.save.write_text(text + "\n")


if __name__ == "__main__":
    main()
