"""The private names of torch's that trollfn relies on. Importing this makes sure that they are there."""

import pkgutil

import torch

NAMES = [
    "torch._C._AutoDispatchBelowAutograd",
    "torch._C._EnableTorchFunction",
    "torch._C._SetExcludeDispatchKeyGuard",
    "torch._C._autograd._top_saved_tensors_default_hooks",
    "torch._C._dispatch_keys",
    "torch._C._dispatch_tls_is_dispatch_key_excluded",
    "torch._C._dispatch_tls_local_include_set",
    "torch._C._functorch.TransformType.Grad",
    "torch._C._functorch.TransformType.Jvp",
    "torch._C._functorch.TransformType.Vmap",
    "torch._C._functorch.CJvpInterpreterPtr.lift",
    "torch._C._functorch.get_interpreter_stack",
    *(f"torch._C._functorch.{name}" for name in ("_add_batch_dim", "_unwrap_batched", "unwrap_if_dead")),
    *(f"torch._C._functorch.{name}" for name in ("_unwrap_for_grad", "_wrap_for_grad", "CGradInterpreterPtr.lift")),
    "torch._C._are_functorch_transforms_active",
    "torch._C._dispatch_tls_local_exclude_set",
    *(f"torch._C._dynamo.guards._{name}" for name in ("empty_strided_cpu", "empty_strided_cuda", "reinterpret_tensor")),
    "torch._C._is_any_autocast_enabled",
    "torch._C.DisableTorchFunction",
    "torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter",
    "torch._functorch.utils.enable_single_level_autograd_function",
    "torch._subclasses.fake_tensor.FakeTensorMode",
    "torch.utils._python_dispatch.TorchDispatchMode",
    "torch.utils._pytree._register_namedtuple",
    "torch.Tensor._version",
    "torch._make_dual",
    "torch._unpack_dual",
    "torch._C._is_fwd_grad_enabled",
    "torch.autograd.forward_ad._set_fwd_grad_enabled",
    "torch.autograd.forward_ad._current_level",
    "torch.autograd.function._SingleLevelFunction",
    "torch.autograd.profiler._is_profiler_enabled",
    *(f"torch.utils._pytree.tree_{name}" for name in ("flatten", "leaves", "map", "map_only", "unflatten")),
    "torch.utils._pytree.tree_flatten_with_path",
    "torch.utils._pytree.keystr",
    *(f"torch.DispatchKey.FuncTorch{name}" for name in ("Batched", "GradWrapper")),
    *(f"torch.DispatchKey.FuncTorchDynamicLayer{name}Mode" for name in ("Front", "Back")),
    "torch.DispatchKeySet.raw_repr",
]

for _name in NAMES:
    try:
        pkgutil.resolve_name(f"torch:{_name.removeprefix('torch.')}")
    except AttributeError:
        raise ImportError(
            f"trollfn needs {_name}, which torch {torch.__version__} does not have."
            " Upgrade trollfn, or install a torch that its README lists."
        ) from None
