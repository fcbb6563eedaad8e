"""Runs the robust statistics of windows that are too long for a sorting network. See `_stats.long_robust`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trollfn._backends.choice import kernels_for
from trollfn._backends.passes import add_up_gradient, launch_direct
from trollfn._backends.specs import in_chunks_with
from trollfn._ir.direct import Operands
from trollfn._ir.options import Windows
from trollfn._ir.selections import OrderSearch
from trollfn._ir.windows import WindowSpec
from trollfn._stats import long_robust, robust

Tensors = Sequence[Tensor]
_GPU_CHUNK = 2**25  # elements. What a search finds takes a few times as much memory.


def takes(name: str, x: Tensor, spec: WindowSpec) -> bool:
    return name != "spearman" or spec.longest <= kernels_for(x, "kernels.rank_sums").LONGEST


def _numbers(x: Tensor, windows: Windows) -> Sequence[float]:
    return robust.numbers_of(windows._replace(min_periods=min(windows.min_periods, x.shape[-1] + 1)))


def _search(outputs: Tensors, form: OrderSearch, x: Tensor, spec: WindowSpec, windows: Windows) -> None:
    keys = x if torch.promote_types(x.dtype, torch.float32) == form.real else x.to(form.real)
    kernels_for(x, "select").search(outputs, form, keys, spec, _numbers(x, windows))


def _found(like: Tensor, form: OrderSearch, x: Tensor, spec: WindowSpec, windows: Windows) -> Tensors:
    planes = [like.new_empty(like.shape, dtype=dtype) for dtype in form.finish.dtypes]
    _search(planes, form, x, spec, windows)
    return planes


def write(output: Tensor, name: str, inputs: Tensors, spec: WindowSpec, windows: Windows) -> None:
    x, config = inputs[0], robust.config_for(inputs[0], windows)
    if name == "trimmed_mean":
        for (series, chunk), its_spec in in_chunks_with([x, output], spec, _GPU_CHUNK):
            operands = Operands([series], _found(chunk, long_robust.trimmed_ends(config), series, its_spec, windows))
            launch_direct(long_robust.trimmed_mean(windows.propagate).value, [chunk], operands, its_spec, windows)
        return
    dense = output if output.is_contiguous() else output.new_empty(output.shape)  # A GPU's kernels write whole rows.
    if name == "spearman":
        form = long_robust.spearman(config)
        kernels_for(x, "kernels.rank_sums").write(dense, form, inputs, spec, _numbers(x, windows))
    else:
        _search([dense], long_robust.median_deviation(config, False), x, spec, windows)
    output.copy_(dense)


def write_gradient(output: Tensor, name: str, grad: Tensor, x: Tensor, spec: WindowSpec, windows: Windows) -> None:
    config, is_mean = robust.config_for(x, windows), name == "trimmed_mean"
    form = long_robust.trimmed_ends(config) if is_mean else long_robust.median_deviation(config, True)
    statistic = (long_robust.trimmed_mean if is_mean else long_robust.median_deviation_gradient)(windows.propagate)
    for (series, cotangent, chunk), its_spec in in_chunks_with([x, grad, output], spec._replace(skip=0), _GPU_CHUNK):
        sides = [cotangent, *_found(cotangent, form, series, its_spec, windows)]
        add_up_gradient(chunk, statistic, Operands([series], sides), its_spec, windows)
