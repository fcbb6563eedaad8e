"""How the op `reduce` works out statistics at several windows. The names are `[MULTI_WINDOW, *statistics]`.

`sizes` holds `before`, `after` and `min_periods` for each window in turn. The windows lie along a last dimension of
each output, but outermost in memory. Each window is a launch of its own: one kernel for all would read the input once,
but its arithmetic makes it the slower.
"""

import functools

import torch

from trollfn._ir.options import Windows
from trollfn._ops import monoids
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, write_sum

MULTI_WINDOW = "windows"  # Exported programs store this.


def _each(windows: Windows) -> list[Windows]:
    triples = zip(windows.sizes[::3], windows.sizes[1::3], windows.sizes[2::3], strict=True)
    return [
        windows._replace(before=before, after=after, min_periods=least, sizes=()) for before, after, least in triples
    ]


def _allocate(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    x, dtypes = inputs[0], monoids.output_dtypes(inputs, names[1:], windows)
    order = (x.ndim, *sorted(range(x.ndim), key=lambda axis: -(x.stride()[axis] or x.numel())))
    shape = (*x.shape, len(windows.sizes) // 3)
    return [torch.empty_permuted(shape, order, dtype=dtype, device=x.device) for dtype in dtypes]


def _write(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> None:
    for index, each in enumerate(_each(windows)):
        monoids.write([output[..., index] for output in outputs], inputs, names[1:], each)


def _composite(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    results = [monoids.composite(inputs, names[1:], each) for each in _each(windows)]
    return [torch.stack(each, -1) for each in zip(*results, strict=True)]


def _at(tensors: Optionals, index: int) -> Optionals:
    return [None if each is None else each[..., index] for each in tensors]


def _write_gradient(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, windows: Windows) -> None:
    def write_one(index: int, each: Windows, targets: Optionals) -> None:
        monoids.write_gradient(targets, _at(grads, index), inputs, names[1:], each)

    write_sum(gradients, [functools.partial(write_one, *pair) for pair in enumerate(_each(windows))])


def _write_tangent(outputs: Tensors, tangents: Optionals, inputs: Tensors, names: Names, windows: Windows) -> None:
    for index, each in enumerate(_each(windows)):
        monoids.write_tangent([output[..., index] for output in outputs], tangents, inputs, names[1:], each)


def _write_gradient_tangent(
    gradients: Optionals,
    grads: Optionals,
    grad_tangents: Optionals,
    tangents: Optionals,
    inputs: Tensors,
    names: Names,
    windows: Windows,
) -> None:
    def write_one(index: int, each: Windows, targets: Optionals) -> None:
        own = _at(grads, index), _at(grad_tangents, index)
        monoids.write_gradient_tangent(targets, *own, tangents, inputs, names[1:], each)

    write_sum(gradients, [functools.partial(write_one, *pair) for pair in enumerate(_each(windows))])


IMPLEMENTATION = Implementation(_allocate, _write, _composite, _write_gradient, _write_tangent, _write_gradient_tangent)
