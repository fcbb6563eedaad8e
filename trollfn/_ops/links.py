"""How the op `recurrence` works out an exponentially weighted statistic. Its name is a key of `_stats.ewm.registry`."""

import functools

import torch
from torch import Tensor

from trollfn._backends.interface import backend_for_tensor
from trollfn._eager.basics import given, widest
from trollfn._eager.recurrence import Recurrences
from trollfn._eager.segments import cuts_of
from trollfn._ir.options import Decay
from trollfn._ops.affine import affine
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, or_scratch, or_zeros
from trollfn._stats.ewm import lowering
from trollfn._stats.ewm.formulas import STATISTICS
from trollfn._stats.ewm.registry import count_of_outputs


def split(inputs: Tensors, decay: Decay) -> tuple[Tensors, Tensor | None]:
    """The series, and any tensor of alphas."""
    return (inputs[:-1], inputs[-1]) if decay.has_alpha else (inputs, None)


def allocate(inputs: Tensors, names: Names, decay: Decay) -> Tensors:
    return [torch.empty_like(inputs[0]) for _ in range(count_of_outputs(names[0], len(inputs) - decay.has_alpha))]


def write(outputs: Tensors, inputs: Tensors, names: Names, decay: Decay) -> None:
    (series, alpha), backend = split(inputs, decay), backend_for_tensor(inputs[0])
    backend.recurrence(outputs, backend.recurrence_config(series, alpha, names[0], decay), series, alpha, decay)


def composite(inputs: Tensors, names: Names, decay: Decay) -> Tensors:
    (series, alpha), x = split(inputs, decay), inputs[0]
    cuts = None if decay.segments is None else cuts_of(decay.segments)
    chain = lowering.of_values(lowering.in_the_widest_float(series, alpha, names[0], decay))
    results = Recurrences(x.device, lowering.numbers_of(decay), True, affine, cuts).outputs(
        chain, given(alpha, *series)
    )
    return [each.expand(x.shape).to(x.dtype) for each in results]


def write_gradient(gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, decay: Decay) -> None:
    (series, alpha), x, backend = split(inputs, decay), inputs[0], backend_for_tensor(inputs[0])
    config, by_alpha = (
        backend.recurrence_config(series, alpha, names[0], decay),
        gradients[-1] if decay.has_alpha else None,
    )
    learns, by_series = by_alpha is not None, or_scratch(gradients[: len(series)], series)
    # The kernels write alpha's gradient at every step. Alpha may broadcast, so that is added up afterwards.
    by_step = [torch.empty_like(x, dtype=decay.acc_dtype)] if learns else []
    if names[0] in STATISTICS:  # These have a gradient in closed form.
        form = functools.partial(lowering.gradient_of, learns=learns)
        backend.recurrence_gradient(
            [*by_series, *by_step], form, config, (or_zeros(grads), given(alpha), series), decay
        )
    else:
        if learns:  # A derived gradient by alpha subtracts terms of the size of the data's level.
            config = config._replace(real=widest(x.device), alpha=widest(x.device), is_watched=False)
        form = functools.partial(lowering.derived_gradient_of, learns=learns)
        shared = [each.expand(x.shape) for each in given(alpha, *series)]
        backend.recurrence_gradient([*by_step, *by_series], form, config, (or_zeros(grads), shared, ()), decay)
    if by_alpha is not None:
        by_alpha.copy_(by_step[0].sum_to_size(by_alpha.shape))


def _in_forward_mode(config: lowering.EwmConfig, tangents: Optionals, is_wide: bool) -> lowering.EwmConfig:
    """A tangent has no fallback, so one that could leave float32's range is computed in the widest float."""
    wide = widest(given(*tangents)[0].device)
    if is_wide or config.is_watched:
        config = config._replace(real=wide, alpha=config.alpha and wide, is_watched=False)
    return config._replace(moving=tuple([each is not None for each in tangents]))


def _alpha_first(tensors: Optionals, decay: Decay) -> Optionals:
    return [tensors[-1], *tensors[:-1]] if decay.has_alpha else tensors


def write_tangent(outputs: Tensors, tangents: Optionals, inputs: Tensors, names: Names, decay: Decay) -> None:
    (series, alpha), x, backend = split(inputs, decay), inputs[0], backend_for_tensor(inputs[0])
    # A tangent from alpha subtracts terms of the size of the data's level.
    tangents, is_wide = _alpha_first(tangents, decay), decay.has_alpha and tangents[-1] is not None
    config = _in_forward_mode(backend.recurrence_config(series, alpha, names[0], decay), tangents, is_wide)
    backend.recurrence(outputs, config, [*series, *[each.expand(x.shape) for each in given(*tangents)]], alpha, decay)


def write_gradient_tangent(
    gradients: Optionals,
    grads: Optionals,
    grad_tangents: Optionals,
    tangents: Optionals,
    inputs: Tensors,
    names: Names,
    decay: Decay,
) -> None:
    (series, alpha), x, backend = split(inputs, decay), inputs[0], backend_for_tensor(inputs[0])
    tangents, by_alpha = _alpha_first(tangents, decay), gradients[-1] if decay.has_alpha else None
    config = _in_forward_mode(backend.recurrence_config(series, alpha, names[0], decay), tangents, is_wide=True)
    by_step = [] if by_alpha is None else [torch.empty_like(x, dtype=decay.acc_dtype)]
    outputs = [*by_step, *or_scratch(gradients[: len(series)], series)]
    form = functools.partial(lowering.derived_gradient_of, learns=by_alpha is not None)
    shared = [each.expand(x.shape) for each in given(alpha, *series, *tangents)]
    backend.recurrence_gradient(outputs, form, config, (or_zeros([*grads, *grad_tangents]), shared, ()), decay)
    if by_alpha is not None:
        by_alpha.copy_(by_step[0].sum_to_size(by_alpha.shape))


IMPLEMENTATION = Implementation(allocate, write, composite, write_gradient, write_tangent, write_gradient_tangent)
