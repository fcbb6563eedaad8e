"""The private names of torch's that trollfn relies on. This file imports no trollfn, so it runs when that cannot."""

import pkgutil
import re
from pathlib import Path

import pytest
import torch

NAMES = [
    "torch._C._AutoDispatchBelowAutograd",
    "torch._C._dispatch_keys",
    "torch._C._dispatch_tls_local_include_set",
    "torch._C._functorch.TransformType.Grad",
    "torch._C._functorch.TransformType.Vmap",
    "torch._C._functorch.get_interpreter_stack",
    "torch._dynamo",
    "torch._unpack_dual",
    "torch.autograd.forward_ad._current_level",
    "torch.autograd.profiler._is_profiler_enabled",
    "torch.utils._pytree.tree_flatten",
    "torch.DispatchKey.FuncTorchBatchedDecomposition",
    "torch.DispatchKey.FuncTorchDynamicLayerFrontMode",
    "torch.DispatchKeySet.raw_repr",
]


@pytest.mark.parametrize("name", NAMES)
def test_torch_still_has(name):
    try:
        pkgutil.resolve_name(name)
    except (AttributeError, ImportError):
        pytest.fail(f"torch {torch.__version__} has no {name}. Find what replaced it, and mend trollfn's use of it.")


def test_the_list_is_whole():
    source = "".join(path.read_text() for path in (Path(__file__).parents[1] / "trollfn").rglob("*.py"))
    imported = " ".join(re.findall(r"^from torch\S* import .*", source, re.MULTILINE))
    dotted = " ".join(re.findall(r"\b(?:torch|forward_ad|profiler)\.[\w.]+", source))
    used = set(re.findall(r"\b_[a-zA-Z]\w*", f"{imported} {dotted}"))
    assert used == {part for name in NAMES for part in name.split(".") if part.startswith("_")}
