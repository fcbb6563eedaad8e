"""How the op `reduce` works out statistics that have a mergeable state: the built-in ones, and a user's own.

A built-in statistic's name is a key of `_stats.registry`. A user's has the names `[CUSTOM, text]`, where the text is
that of `_ir.serialize`. Its inputs are the series and then the captured tensors, and its numbers are the `parameters`.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from trollfn._backends import eager, queries, selected
from trollfn._backends.cross import WholeGroups
from trollfn._backends.fallback import fallback_for
from trollfn._backends.interface import Reducer, backend_for_tensor
from trollfn._eager.basics import given, is_capturing, unexpanded
from trollfn._ir import serialize
from trollfn._ir.custom.undefined import with_undefined_as_nan
from trollfn._ir.monoids import Derived, Reduction, index_dtype
from trollfn._ir.options import Windows
from trollfn._ir.program import Program
from trollfn._ops.algebras import Implementation, Names, Optionals, Tensors, new_output, or_scratch, or_zeros, write_sum
from trollfn._stats import lowering
from trollfn._stats import tangents as forward_mode
from trollfn._stats.custom import definition_of, numbers_in
from trollfn._stats.definitions import Definition, Gradient
from trollfn._stats.lowering import NUMBERS, ReduceConfig
from trollfn._stats.means import MEAN, SHORT_MEAN, longest_split
from trollfn._stats.moments.large_integers import EXACT, without_remainders
from trollfn._stats.registry import definitions_of

CUSTOM = "custom"  # Exported programs store this.
_LEAST_SHARING = 64  # If so many series share their windows, finding the longest one costs little.

_grouped = functools.lru_cache(maxsize=1024)(lowering.grouped)
_with_positions = functools.lru_cache(maxsize=1024)(lowering.with_positions)
_gradients_of = functools.lru_cache(maxsize=1024)(lowering.gradients_of)
_grouped_tangents = functools.lru_cache(maxsize=1024)(forward_mode.grouped)
_gradient_tangents_of = functools.lru_cache(maxsize=1024)(forward_mode.gradients_of)


class _Custom(NamedTuple):
    stored: serialize.StoredStatistic
    definition: Definition
    numbers: int


@functools.lru_cache(maxsize=1024)
def _loaded(text: str) -> _Custom:
    stored = serialize.read(text)
    if stored.skips_missing:  # A combine's integer results have no NaN, so one that divides them is never fused.
        stored = with_undefined_as_nan(stored)
    return _Custom(stored, definition_of(stored), numbers_in(stored))


def _custom(inputs: Tensors, text: str, windows: Windows) -> _Custom:
    """Checks that the text fits the other arguments, since all of them may come from a file."""
    custom = _loaded(text)
    floats = [dtype.is_floating_point for dtype in custom.stored.series + custom.stored.captured]
    if floats != [each.is_floating_point() for each in inputs] or len(windows.parameters) < custom.numbers:
        raise ValueError("trollfn: the program of a statistic is malformed: it does not fit its inputs and numbers")
    if any(each.shape != inputs[0].shape for each in inputs[1:]):
        raise ValueError("trollfn: the inputs of a statistic's program must have one shape")
    return custom


def definitions_for(inputs: Tensors, names: Names, windows: Windows) -> tuple[Definition, ...]:
    if names[0] == CUSTOM:
        return (_custom(inputs, names[1], windows).definition,)
    options = len(inputs), windows.has_weights, windows.acc_dtype
    return tuple([each for name in names for each in definitions_of(name, *options)])


def config_for(
    inputs: Tensors, names: Names, windows: Windows, is_composite: bool = False, is_across: bool = False
) -> ReduceConfig:
    x, real, index = inputs[0], windows.acc_dtype, index_dtype(inputs[0].shape[-1])
    if names[0] == CUSTOM:
        stored, _, numbers = _loaded(names[1])
        return ReduceConfig(stored.series + stored.captured, stored.real, index, windows.propagate, NUMBERS + numbers)
    is_folded = not is_composite and len(inputs) <= 2 and (is_across or queries.is_folded(x, windows))
    fallback = fallback_for(x, real, is_composite, is_folded)
    return ReduceConfig(lowering.inputs_of(inputs, real), real, index, windows.propagate, fallback=fallback)


def numbers_for(config: ReduceConfig, windows: Windows) -> Sequence[float]:
    return [*lowering.numbers_of(windows), *windows.parameters][: config.numbers]


def reductions_for(inputs: Tensors, names: Names, windows: Windows) -> tuple[Reduction, ...]:
    return _grouped(definitions_for(inputs, names, windows), config_for(inputs, names, windows))[0]


def output_dtypes(inputs: Tensors, names: Names, windows: Windows) -> list[torch.dtype]:
    if names[0] == CUSTOM:  # Its float outputs have the dtype of its widest float series.
        stored = _custom(inputs, names[1], windows).stored
        floats = [each.dtype for each in inputs[: len(stored.series)] if each.is_floating_point()] or [stored.real]
        dtype = functools.reduce(torch.promote_types, floats)
        return [dtype if each.is_floating_point else each for each in stored.finish.dtypes]
    dtype = inputs[windows.has_weights].dtype
    of_counts, definitions = torch.promote_types(dtype, torch.float32), definitions_for(inputs, names, windows)
    return [of_counts if each.gradient is Gradient.ZERO else dtype for each in definitions for _ in range(each.outputs)]


def allocate(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    return [new_output(inputs[windows.has_weights], windows, each) for each in output_dtypes(inputs, names, windows)]


@functools.lru_cache(maxsize=1024)
def _with_epilogues(
    definitions: tuple[Definition, ...], epilogues: tuple[Program | None, ...]
) -> tuple[Definition, ...]:
    """Each epilogue's run-time scalars follow those of the one before."""
    changed, first = [], NUMBERS
    for definition, epilogue in zip(definitions, epilogues, strict=True):
        changed.append(definition._replace(epilogue=epilogue and epilogue.with_numbers_from(first)))
        first += 0 if epilogue is None else epilogue.count_of_numbers
    return tuple(changed)


def _are_short(x: Tensor, windows: Windows) -> bool:
    """Whether `SHORT_MEAN` serves every window. Shared times are cheap to read, and their call has synced already."""
    most, low, high = longest_split(windows.acc_dtype), windows.low, windows.high
    if min(windows.before + windows.after + 1, x.shape[-1]) <= most:
        return True
    if low is None or high is None or windows.own is not None or x.is_cpu or is_capturing(x):
        return False
    low, high = unexpanded(low), unexpanded(high)
    return _LEAST_SHARING * max(low.numel(), high.numel()) <= x.numel() and not (high - low > most).any()


def write(
    outputs: Tensors,
    inputs: Tensors,
    names: Names,
    windows: Windows,
    backend: Reducer | None = None,
    epilogues: Sequence[Program | None] = (),
) -> None:
    """With `epilogues`, which are as in `Definition`, the `parameters` are their run-time scalars."""
    # Nothing differentiates these outputs, so a definition with the same values and no derivatives will do.
    definitions = definitions_for(inputs, names, windows)
    is_short = any(each is MEAN for each in definitions) and _are_short(inputs[0], windows)
    quickest = tuple([SHORT_MEAN if each is MEAN and is_short else each.quicker or each for each in definitions])
    config = config_for(inputs, names, windows, is_across=isinstance(backend, WholeGroups))
    if epilogues:
        quickest = _with_epilogues(quickest, tuple(epilogues))
        config = config._replace(numbers=NUMBERS + len(windows.parameters))
    reductions, order = _grouped(quickest, config)
    outputs, numbers = [outputs[index] for index in order], numbers_for(config, windows)
    (backend or backend_for_tensor(inputs[0])).reduce(outputs, reductions, inputs, windows, numbers)


def write_selected(outputs: Tensors, inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    (definition, *others), (x, *rest) = definitions_for(inputs, names, windows), inputs
    if others or rest or definition.gradient is not Gradient.SELECTED or not selected.are_saved(x):
        return ()
    config, positions = config_for(inputs, names, windows), selected.new_positions(outputs[0], x)
    reductions, numbers = (_with_positions(definition, config),), numbers_for(config, windows)
    backend_for_tensor(x).reduce([outputs[0], positions], reductions, inputs, windows, numbers)
    return [positions]


def composite(inputs: Tensors, names: Names, windows: Windows) -> Tensors:
    config = config_for(inputs, names, windows, is_composite=True)
    reductions, order = _grouped(definitions_for(inputs, names, windows), config)
    results = eager.reduce_differentiably(reductions, inputs, windows, numbers_for(config, windows))
    return [results[order.index(index)].to(each) for index, each in enumerate(output_dtypes(inputs, names, windows))]


def _differentiable(inputs: Tensors, names: Names, windows: Windows) -> Iterator[tuple[Definition, list[int]]]:
    """Yields each definition whose derivative is not 0, and the indices of its float outputs."""
    is_float, start = [each.is_floating_point for each in output_dtypes(inputs, names, windows)], 0
    for definition in definitions_for(inputs, names, windows):
        if definition.gradient is not Gradient.ZERO:
            yield definition, [at for at in range(start, start + definition.outputs) if is_float[at]]
        start += definition.outputs


def _are_scattered(windows: Windows) -> bool:
    return windows.own is not None and not windows.stride


def write_gradient(
    gradients: Optionals,
    grads: Optionals,
    inputs: Tensors,
    names: Names,
    windows: Windows,
    backend: Reducer | None = None,
) -> None:
    if names[0].startswith(EXACT):
        _write_exact_gradient(gradients, grads, inputs, names, windows)
        return
    config, backend = config_for(inputs, names, windows), backend or backend_for_tensor(inputs[0])

    def write_one(definition: Definition, cotangents: Tensors, targets: Optionals) -> None:
        forms, numbers = _gradients_of(definition, config, _are_scattered(windows)), numbers_for(config, windows)
        backend.reduce_gradient(or_scratch(targets, inputs), forms, cotangents, inputs, windows, numbers)

    writers = []
    for definition, places in _differentiable(inputs, names, windows):
        if given(*(own := [grads[at] for at in places])):
            writers.append(functools.partial(write_one, definition, or_zeros(own)))
    write_sum(gradients, writers)


def _write_exact_gradient(
    gradients: Optionals, grads: Optionals, inputs: Tensors, names: Names, windows: Windows
) -> None:
    """The closed forms know no remainders, but most integers have none. A remainder's own gradient is never wanted."""
    plain, series = without_remainders(names[0], len(inputs) - windows.has_weights)
    if not (is_capturing(inputs[0]) or any(each.any() for each in inputs[-series:])):
        write_gradient(gradients[:-series], grads, inputs[:-series], [plain], windows)
        return
    config = config_for(inputs, names, windows, is_composite=True)
    forms = _gradients_of(definitions_for(inputs, names, windows)[0], config, True)
    outputs, numbers = or_scratch(gradients, inputs), numbers_for(config, windows)
    eager.reduce_gradient(outputs, forms, or_zeros(grads), inputs, windows, numbers)


def write_tangent(outputs: Tensors, tangents: Optionals, inputs: Tensors, names: Names, windows: Windows) -> None:
    config, moving = config_for(inputs, names, windows), tuple([each is not None for each in tangents])
    definitions, targets = [], []
    for definition, places in _differentiable(inputs, names, windows):
        definitions.append(definition)
        targets += [outputs[at] for at in places]
    for output in outputs:
        if not any(output is each for each in targets):
            output.zero_()
    if targets:
        reductions, order = _grouped_tangents(tuple(definitions), config, moving)
        ordered, series = [targets[index] for index in order], [*inputs, *given(*tangents)]
        backend_for_tensor(inputs[0]).reduce(ordered, reductions, series, windows, numbers_for(config, windows))


def write_gradient_tangent(
    gradients: Optionals,
    grads: Optionals,
    grad_tangents: Optionals,
    tangents: Optionals,
    inputs: Tensors,
    names: Names,
    windows: Windows,
) -> None:
    config, backend = config_for(inputs, names, windows), backend_for_tensor(inputs[0])
    moving, numbers = tuple([each is not None for each in tangents]), numbers_for(config, windows)

    def write_linear(definition: Definition, cotangents: Tensors, targets: Optionals) -> None:
        forms = _gradients_of(definition, config, _are_scattered(windows))
        backend.reduce_gradient(or_scratch(targets, inputs), forms, cotangents, inputs, windows, numbers)

    def write_curved(definition: Definition, cotangents: Tensors, targets: Optionals) -> None:
        forms, outputs = (
            _gradient_tangents_of(definition, config, _are_scattered(windows), moving),
            or_scratch(targets, inputs),
        )
        unused = [torch.empty_like(outputs[0]) for _ in given(*tangents)] if isinstance(forms[0], Derived) else []
        backend.reduce_gradient([*outputs, *unused], forms, cotangents, [*inputs, *given(*tangents)], windows, numbers)

    writers = []
    for definition, places in _differentiable(inputs, names, windows):
        own, changes = [grads[at] for at in places], [grad_tangents[at] for at in places]
        if forward_mode.is_piecewise_linear(definition):
            writers += [functools.partial(write_linear, definition, or_zeros(changes))] if given(*changes) else []
        elif given(*own):
            writers.append(functools.partial(write_curved, definition, or_zeros([*own, *changes])))
    write_sum(gradients, writers)


IMPLEMENTATION = Implementation(
    allocate, write, composite, write_gradient, write_tangent, write_gradient_tangent, write_selected
)
# The closed forms of the gradient know no remainders.
WITH_REMAINDERS = IMPLEMENTATION._replace(write_gradient_tangent=None)
