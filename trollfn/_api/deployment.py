"""Programs that run without trollfn."""

from collections.abc import Callable
from typing import Any

from trollfn._ops.registration import COMPOSITES


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A table for `ExportedProgram.run_decompositions`, which leaves the program with only torch's own operations.

    It then runs where trollfn is not installed, and `torch.onnx.export` takes it. The batch may be dynamic, but not
    the length in time. Such a program does not check that times are in order.
    """
    return dict(COMPOSITES)
