"""Making Triton's interpreter quick: it spares repeated work, and reshapes the tiles."""

import dataclasses
import warnings

import numpy as np
from triton.language import core
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter


def prepare():
    np.seterr(all="ignore")
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")
    _patch_the_language_once()
    _build_each_type_once()
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)  # Its result is never read.
    _keep_comparisons_boolean()
    _widen_the_tiles()


def _keep_comparisons_boolean():
    """The interpreter broadcasts a comparison of two integers as integers, which Triton 3.9 then refuses as a mask."""
    splat = interpreter.InterpreterBuilder.create_splat

    def create_splat(self, kind, value):
        return splat(self, kind, interpreter.TensorHandle(value.data, core.int1) if value.data.dtype == bool else value)

    interpreter.InterpreterBuilder.create_splat = create_splat


def _patch_the_language_once():
    """A launch patches it for our kernels, and what the first call into one of Triton's own modules patches stays."""
    call, patched = interpreter.InterpretedFunction.__call__, set()

    def call_without_patching_again(self, *args, **kwargs):
        module = self.fn.__module__
        if module.startswith("trollfn_kernels") or module in patched:
            return self.rewrite()(*args, **kwargs)
        patched.add(module)
        return call(self, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_without_patching_again


def _cached_by_name(function):
    """For a function of types, which have unique names, but not always a hash."""
    results = {}

    def cached(*types):
        names = tuple([each.name for each in types])
        if names not in results:
            results[names] = function(*types)
        return results[names]

    return cached


def _build_each_type_once():
    """Otherwise half the time goes on rebuilding types and shapes."""
    interpreter._get_np_dtype = _cached_by_name(interpreter._get_np_dtype)
    core.block_type.with_element_ty = _cached_by_name(core.block_type.with_element_ty)
    core.block_type.to_ir = lambda self, builder: self
    start, broadcast = core.tensor.__init__, TritonSemantic.broadcast_impl_value

    @_cached_by_name
    def fields_of(kind):
        start(blank := object.__new__(core.tensor), None, kind)
        return vars(blank)

    def broadcast_unless_alike(self, left, right):
        return (left, right) if left.type.name == right.type.name else broadcast(self, left, right)

    core.tensor.__init__ = lambda self, handle, type: vars(self).update(fields_of(type), handle=handle)
    TritonSemantic.broadcast_impl_value = broadcast_unless_alike


def _widen_the_tiles():
    """The interpreter's time goes by the steps of a run and the number of programs, and hardly by their width."""
    from trollfn_kernels.triton.runtime import tuning

    tuning.WARP = 128
    tuning.run_for = lambda engine, words: 2
    tuning.SHORT_WALK = 2
    tuning.few_states = lambda length: 64
