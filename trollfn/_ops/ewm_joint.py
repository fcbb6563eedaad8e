"""The op behind the exponential fits, the means that have a starting value, and the statistics of large integers.

Any alpha is the first input.
"""

import torch
from torch import Tensor

from trollfn._eager.basics import widest
from trollfn._ir.options import Decay
from trollfn._ops import ewm, wide_fits
from trollfn._ops.backend import backend_of
from trollfn._ops.continued import carry_links_on
from trollfn._ops.lists import Optionals, Tensors, define_of_lists, or_scratch, or_zeros
from trollfn._ops.registration import Op
from trollfn._stats.ewm.lowering import derived_gradient_of
from trollfn._stats.ewm.registry import count_of_outputs
from trollfn._stats.regression.wide_fits import is_wide, pairwise_name
from trollfn._stats.stream_format import links_of


def _split(inputs: Tensors, has_alpha: bool) -> tuple[Tensors, Tensor | None]:
    return inputs[has_alpha:], inputs[0] if has_alpha else None


def _wide(name: str, has_alpha: bool, decay: Decay) -> wide_fits.Wide:
    def continued(pairs: Tensors, carried: Tensors, decay: Decay) -> tuple[Tensors, Tensors]:
        sides, alpha = _split(pairs, has_alpha)
        x, size = sides[0], len(links_of(pairwise_name(name), len(sides)))
        links = carried[0] if carried else x.new_zeros((*x.shape[:-1], size), dtype=widest(x.device))
        *outputs, links = carry_links_on(sides, alpha, links, pairwise_name(name), decay)
        return outputs, [links]

    def whole(pairs: Tensors, decay: Decay) -> Tensors:
        return ewm_joint_op(pairs, pairwise_name(name), has_alpha, decay)  # type: ignore[no-any-return]

    return wide_fits.Wide(name, has_alpha, decay, whole, continued)


def _allocate(inputs: Tensors, name: str, has_alpha: bool, decay: Decay) -> Tensors:
    return [torch.empty_like(inputs[has_alpha]) for _ in range(count_of_outputs(name, len(inputs) - has_alpha))]


def _write(outputs: Tensors, inputs: Tensors, name: str, has_alpha: bool, decay: Decay) -> None:
    if is_wide(name, len(inputs) - has_alpha):
        wide_fits.write(outputs, _wide(name, has_alpha, decay), inputs)
    else:
        ewm.write_all(outputs, *_split(inputs, has_alpha), name, decay)


def _composite(inputs: Tensors, name: str, has_alpha: bool, decay: Decay) -> Tensors:
    if is_wide(name, len(inputs) - has_alpha):
        return wide_fits.composite(_wide(name, has_alpha, decay), inputs)
    return ewm.composite_of_all(*_split(inputs, has_alpha), name, decay)


def _write_gradient(
    gradients: Optionals, grads: Optionals, inputs: Tensors, name: str, has_alpha: bool, decay: Decay
) -> None:
    (series, alpha), cotangents = _split(inputs, has_alpha), or_zeros(grads, inputs[has_alpha])
    if is_wide(name, len(series)):
        wide_fits.write_gradients(or_scratch(gradients, inputs), _wide(name, has_alpha, decay), cotangents, inputs)
        return
    learns = has_alpha and gradients[0] is not None
    setting, first = ewm.setting_for(backend_of(series[0]), series, alpha, name, decay), has_alpha and not learns
    if learns:  # A derived gradient by alpha subtracts terms of the size of the data's level.
        setting = setting._replace(real=widest(inputs[0].device), alpha=widest(inputs[0].device), is_watched=False)
    outputs = or_scratch(gradients[first:], inputs[first:])
    ewm.write_gradients(outputs, lambda each: derived_gradient_of(each, learns), setting, cotangents, inputs, (), decay)


ewm_joint_op: Op = define_of_lists(
    "ewm_joint",
    f"Tensor? segments, str name, bool has_alpha, float rate, ScalarType acc_dtype, {ewm.RULES}",
    record=Decay,
    allocate=_allocate,
    write=_write,
    composite=_composite,
    write_gradient=_write_gradient,
)
