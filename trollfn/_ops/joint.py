"""The op behind the rolling and expanding fits, and the statistics under sample weights or of large integers.

Any weights come first.
"""

import functools

from torch import Tensor

from trollfn._eager.basics import is_capturing
from trollfn._eager.windows import extent_of
from trollfn._ir.monoids import Reduction, index_dtype
from trollfn._ir.options import Windows
from trollfn._ops import reducing, statistics, wide_fits
from trollfn._ops.continued import carry_on, running_of_joint
from trollfn._ops.fallback import fallback_for
from trollfn._ops.lists import Optionals, Tensors, define_of_lists, or_scratch, or_zeros
from trollfn._ops.registration import Op, given
from trollfn._ops.windows import JOINT, LIMITS, compact, define_twins, new_output
from trollfn._stats.definitions import Definition
from trollfn._stats.lowering import ReduceConfig, gradients_of, numbers_of, of_values
from trollfn._stats.moments.large_integers import EXACT, without_remainders
from trollfn._stats.registry import REGRESSION, STATISTICS, joint_named
from trollfn._stats.regression.least_squares import PAIRWISE, count_of_outputs
from trollfn._stats.regression.wide_fits import is_wide, pairwise_name

_gradient = functools.cache(gradients_of)


@functools.cache
def _reduction(definition: Definition, setting: ReduceConfig) -> Reduction:
    return of_values([definition], setting)


def _prepared(
    inputs: Tensors, name: str, has_weights: bool, windows: Windows, is_composite: bool = False
) -> tuple[Definition, ReduceConfig]:
    real, index = windows.acc_dtype, index_dtype(inputs[0].shape[-1])
    fallback = fallback_for(inputs[0], real, is_composite)
    setting = ReduceConfig((real,) * len(inputs), real, index, windows.propagate, fallback=fallback)
    return joint_named(name, len(inputs), has_weights, real), setting


def _wide(x: Tensor, name: str, has_weights: bool, windows: Windows) -> wide_fits.Wide:
    def continued(pairs: Tensors, carried: Tensors, windows: Windows) -> tuple[Tensors, Tensors]:
        outputs = carry_on(running_of_joint(pairs, pairwise_name(name), has_weights, windows), pairs, carried, windows)
        return outputs[: count_of_outputs(PAIRWISE, 1)], outputs[count_of_outputs(PAIRWISE, 1) :]

    def whole(pairs: Tensors, windows: Windows) -> Tensors:
        return joint_op(pairs, pairwise_name(name), has_weights, windows)  # type: ignore[no-any-return]

    is_expanding = windows.low is None and windows.after == 0 and windows.before >= x.shape[-1]
    reach = None if is_expanding or windows.own is not None else extent_of(compact(windows))[:2]
    return wide_fits.Wide(name, has_weights, windows._replace(skip=0), whole, continued, reach)


def _allocate(inputs: Tensors, name: str, has_weights: bool, windows: Windows) -> Tensors:
    count = joint_named(name, len(inputs), has_weights, windows.acc_dtype).outputs
    return [new_output(inputs[has_weights], windows) for _ in range(count)]


def _write(outputs: Tensors, inputs: Tensors, name: str, has_weights: bool, windows: Windows) -> None:
    if is_wide(name, len(inputs) - has_weights):
        wide_fits.write(outputs, _wide(inputs[0], name, has_weights, windows), inputs)
        return
    reduction = _reduction(*_prepared(inputs, name, has_weights, windows))
    reducing.write(outputs, (reduction,), inputs, windows, numbers_of(windows))


def _composite(inputs: Tensors, name: str, has_weights: bool, windows: Windows) -> Tensors:
    if is_wide(name, len(inputs) - has_weights):
        return wide_fits.composite(_wide(inputs[0], name, has_weights, windows), inputs)
    reduction = _reduction(*_prepared(inputs, name, has_weights, windows, True))
    results = reducing.composite([reduction], inputs, windows, numbers_of(windows))
    return [each.to(inputs[-1].dtype) for each in results]


def _write_exact_gradient(
    outputs: Tensors, grads: Tensors, inputs: Tensors, name: str, has_weights: bool, windows: Windows
) -> None:
    """The closed forms know no remainders, but most integers have none. A remainder's own gradient is never wanted."""
    plain, series = without_remainders(name, len(inputs) - has_weights)
    results, rounded, remainders = outputs[:-series], inputs[:-series], inputs[-series:]
    if is_capturing(inputs[0]) or any(each.any() for each in remainders):
        reduction = _reduction(*_prepared(inputs, name, has_weights, windows, True))
        reducing.write_by_autograd(outputs, reduction, grads, inputs, windows, numbers_of(windows))
    elif has_weights or plain not in (*STATISTICS, "linregress"):
        _write_gradient(results, grads, rounded, plain, has_weights, windows)
    else:
        x, y, names = rounded[0], rounded[1] if series > 1 else None, REGRESSION if plain == "linregress" else [plain]
        parts = [statistics.gradient_op(grad, x, y, each, windows) for grad, each in zip(grads, names, strict=True)]
        for result, terms in zip(results, zip(*parts, strict=True), strict=False):
            result.copy_(sum(terms[1:], terms[0]))


def _write_gradient(
    gradients: Optionals, grads: Optionals, inputs: Tensors, name: str, has_weights: bool, windows: Windows
) -> None:
    outputs, cotangents = or_scratch(gradients, inputs), or_zeros(grads, given(*grads)[0])
    if is_wide(name, len(inputs) - has_weights):
        wide_fits.write_gradients(outputs, _wide(inputs[0], name, has_weights, windows), cotangents, inputs)
        return
    if name.startswith(EXACT):
        _write_exact_gradient(outputs, cotangents, inputs, name, has_weights, windows)
        return
    form = _gradient(*_prepared(inputs, name, has_weights, windows), reducing.are_scattered(windows))
    reducing.write_gradients(outputs, form, cotangents, inputs, windows, numbers_of(windows))


joint_op: Op = define_of_lists(
    "window_joint",
    f"{LIMITS}, {JOINT}",
    record=Windows,
    define=define_twins,
    allocate=_allocate,
    write=_write,
    composite=_composite,
    write_gradient=_write_gradient,
)
