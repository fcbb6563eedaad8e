"""Who has an interest in an op on some tensors. Where nobody has, the dispatcher would only cost time."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C import _dispatch_keys, _dispatch_tls_local_include_set
from torch._C import _dispatch_tls_is_dispatch_key_excluded as is_excluded
from torch.autograd import forward_ad, profiler

_INERT = ("CPU", "CUDA", "AutogradCPU", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView", "BackendSelect")
_INERT_KEYS = functools.reduce(
    operator.or_, (torch.DispatchKeySet(getattr(torch.DispatchKey, name)).raw_repr() for name in _INERT)
)
AUTOGRAD = torch.DispatchKey.AutogradFunctionality


def _is_bare(tensors: Sequence[Tensor]) -> bool:
    """Whether no transform, mode, subclass, tracer or profiler has an interest in an op on `tensors`."""
    keys = _dispatch_tls_local_include_set().raw_repr()
    for each in tensors:
        keys |= _dispatch_keys(each).raw_repr()
    return not (keys & ~_INERT_KEYS or forward_ad._current_level >= 0 or profiler._is_profiler_enabled)


def is_recorded(tensors: Sequence[Tensor]) -> bool:
    """Whether reverse mode has an interest in an op on `tensors`."""
    for each in tensors:
        if each.requires_grad:
            return torch.is_grad_enabled() and not is_excluded(AUTOGRAD)
    return False


def is_unobserved(tensors: Sequence[Tensor]) -> bool:
    return not is_recorded(tensors) and _is_bare(tensors)


def may_be_differentiated(tensors: Sequence[Tensor]) -> bool:
    return torch.compiler.is_compiling() or not is_unobserved(tensors)


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether reverse mode, at most, has an interest in an op on `tensors`. Ask only outside torch.compile."""
    return not torch.overrides.has_torch_function(tensors) and _is_bare(tensors)


def may_skip_dispatch(tensors: Sequence[Tensor]) -> bool:
    """Whether a kernel may run on `tensors` with no op around it. Ask only outside torch.compile."""
    return not is_recorded(tensors) and is_plain(tensors)
