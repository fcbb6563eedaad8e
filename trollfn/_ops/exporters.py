"""What to tell someone who exports in a way that cannot work."""

import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
_REMEDY = (
    "Use torch.export.export. To run the program without trollfn, or to pass it to torch.onnx.export,"
    " first call program.run_decompositions(trollfn.decompositions())"
)


def _is_called_by_onnx() -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith("torch.onnx.") for name in modules)


def refuse_onnx() -> None:
    """Raise if this thread is exporting to ONNX. Torch's own flag is set while any thread of the process is."""
    # Importing torch.onnx would take a while, and nothing can be exporting until it has been imported.
    if "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export() and _is_called_by_onnx():
        raise RuntimeError(f"trollfn: ONNX has none of its ops. {_REMEDY}")


def while_tracing(function: str, work: Callable[[], Any]) -> Any:
    """`torch.jit.trace` can record only some calls: it turns sizes into tensors, and cannot follow a stream."""
    try:
        return work()
    except (AssertionError, RuntimeError, TypeError) as error:
        raise RuntimeError(f"{function}: torch.jit.trace cannot record this call. {_REMEDY}") from error
