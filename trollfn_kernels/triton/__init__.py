"""The Triton backend, which runs on GPUs.

`reduce`, `recurrence` and `select` choose among the algorithms in `kernels`. Every statistic arrives as a traced
program, which `codegen` turns into Triton code. `runtime` chooses tile shapes and launches the kernels.
"""

from triton import __version__ as _VERSION

# Triton 3.4 has no comprehensions, and 3.5 loses a constant that lies inside a tuple.
if tuple(map(int, _VERSION.split(".")[:2])) < (3, 6):
    raise RuntimeError(
        f"trollfn's kernels need Triton 3.6 or newer, got {_VERSION}."
        " Upgrade to torch 2.10, or run pip install --no-deps triton==3.6.0"
    )
