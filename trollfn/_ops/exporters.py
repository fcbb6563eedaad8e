"""What to tell someone who exports in a way that cannot work."""

import sys
from collections.abc import Callable
from typing import Any

import torch

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
_REMEDY = (
    "Use torch.export.export. To run the program without trollfn, or to pass it to torch.onnx.export,"
    " first call program.run_decompositions(trollfn.decompositions())"
)


def refuse_onnx() -> None:
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export():  # Importing it would take a while.
        raise RuntimeError(f"trollfn: ONNX has none of its ops. {_REMEDY}")


def while_tracing(function: str, work: Callable[[], Any]) -> Any:
    """`torch.jit.trace` can record only some calls: it takes no list of strings, and turns sizes into tensors."""
    try:
        return work()
    except (RuntimeError, TypeError) as error:
        raise RuntimeError(f"{function}: torch.jit.trace cannot record this call. {_REMEDY}") from error
