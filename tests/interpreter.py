"""Making Triton's interpreter usable: it mends one crash, spares repeated work, and reshapes the tiles."""

import dataclasses
import warnings

import numpy as np


def prepare():
    from triton.runtime import interpreter

    from trollfn_kernels import tuning

    np.seterr(all="ignore")
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")
    patch_tensor = interpreter._patch_lang_tensor

    def patch_tensor_and_index(tensor, scope):
        patch_tensor(tensor, scope)
        # NumPy 2.4 no longer turns an array of one element into an int, which `range` needs here.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_tensor_and_index
    call = interpreter.InterpretedFunction.__call__

    def call_without_patching_again(self, *args, **kwargs):
        if self.fn.__module__.startswith("trollfn_kernels"):
            return self.rewrite()(*args, **kwargs)  # The launch has patched the language already.
        return call(self, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_without_patching_again
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)  # Its result is never read.
    # Its time goes by the steps of a run and the number of programs, and hardly by their width.
    tuning.WARP = 128
    tuning.run_for = lambda engine, words: 2
    tuning.SHORT_WALK = 2
    tuning.few_states = lambda length: 64
