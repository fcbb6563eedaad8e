"""Decides whether a call can bypass torch's dispatcher, which takes a third of a small call's time."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C import _dispatch_keys, _dispatch_tls_local_include_set
from torch._C import _dispatch_tls_is_dispatch_key_excluded as is_excluded
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad, profiler
from torch.overrides import has_torch_function

from trollfn._runtime.recorder import ACTIVE


def _keys(names: str) -> int:
    return functools.reduce(
        operator.or_, [torch.DispatchKeySet(getattr(torch.DispatchKey, each)).raw_repr() for each in names.split()]
    )


_PLAIN_KEYS = _keys("CPU CUDA AutogradCPU AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect")
_TRANSFORM_KEYS = _PLAIN_KEYS | _keys(
    "FuncTorchBatched FuncTorchGradWrapper FuncTorchDynamicLayerFrontMode FuncTorchDynamicLayerBackMode"
)
_FUSED = TransformType.Vmap, TransformType.Grad, TransformType.Jvp
AUTOGRAD = torch.DispatchKey.AutogradFunctionality


def _has_only(allowed: int, tensors: Sequence[Tensor], may_profile: bool = False) -> bool:
    if has_torch_function(tensors) and ACTIVE.get() is None:  # The launch cache's mode does not count.
        return False
    keys = _dispatch_tls_local_include_set().raw_repr()
    for each in tensors:
        keys |= _dispatch_keys(each).raw_repr()
    return not (
        keys & ~allowed or forward_ad._current_level >= 0 or (profiler._is_profiler_enabled and not may_profile)
    )


def is_plain(tensors: Sequence[Tensor], may_profile: bool = False) -> bool:
    """Whether no transform, mode, subclass, tracer or profiler is active. Reverse-mode autograd may be.

    So may a profiler, with `may_profile`.

    torch.compile cannot follow this function, so callers ask `torch.compiler.is_compiling` first.
    """
    return _has_only(_PLAIN_KEYS, tensors, may_profile)


def have_rules() -> bool:
    """Whether ops have a rule for every active transform. The only other, `functionalize`, needs their composites."""
    return all(each.key() in _FUSED for each in get_interpreter_stack() or ())


def is_jvp_nested() -> bool:
    return sum(each.key() == TransformType.Jvp for each in get_interpreter_stack() or ()) > 1


def is_only_transformed(tensors: Sequence[Tensor]) -> bool:
    """As `is_plain`, but for `vmap` or `torch.func.grad`, of which at least one is active."""
    return _has_only(_TRANSFORM_KEYS, tensors) and torch._C._are_functorch_transforms_active() and have_rules()


def needs_grad(tensors: Sequence[Tensor]) -> bool:
    """Whether reverse-mode autograd would record an op on `tensors`."""
    for each in tensors:
        if each.requires_grad:
            return torch.is_grad_enabled() and not is_excluded(AUTOGRAD)
    return False


def is_saving_hooked() -> bool:
    """Whether autograd passes what it saves through hooks, as it does under `checkpoint` and `save_on_cpu`."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def may_be_differentiated(tensors: Sequence[Tensor]) -> bool:
    """If not, a kernel may run on `tensors` with no op around it."""
    return torch.compiler.is_compiling() or needs_grad(tensors) or not is_plain(tensors)
