"""The `Backend` of compiled kernels: Triton's on a GPU and LLVM's on a CPU, which have the same entry points.

It turns an op's `Windows` into the kernels' `WindowSpec`, and leaves to `eager` the few cases that have no kernel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from trollfn._backends import eager, fallback, long_windows, queries, specs
from trollfn._backends.choice import backend_of, kernels_for
from trollfn._backends.passes import add_up_gradient, launch_direct
from trollfn._eager.basics import unexpanded
from trollfn._ir.direct import Formula, Operands
from trollfn._ir.monoids import Backward, Derived, Reduction, TwoPasses
from trollfn._ir.options import Decay, Windows
from trollfn._ir.program import Program
from trollfn._ir.recurrences import RecurrenceGradient
from trollfn._ir.scans import without_unread_inputs
from trollfn._ir.selections import Quantiles, Ranks
from trollfn._ir.windows import WindowSpec
from trollfn._stats import robust
from trollfn._stats.direct import Differentiable
from trollfn._stats.ewm import lowering as ewm
from trollfn._stats.ewm.formulas import STATISTICS
from trollfn._stats.ewm.lowering import EwmConfig
from trollfn._stats.float32_range import Fallback

Tensors = Sequence[Tensor]
Numbers = Sequence[float]

# The longest window for a sorting network, whose cost grows faster than its window does. Longer ones are searched.
MOST_SORTED = {"llvm": 32, "triton": 64}


def _has_synced(windows: Windows) -> bool:
    """A call with times has waited for the device already, to check them."""
    return windows.low is not None and windows.own is None


def _must_avoid_atomics(x: Tensor) -> bool:
    """A GPU's threads add in any order, which rounds differently each time."""
    return backend_of(x) == "triton" and torch.are_deterministic_algorithms_enabled()


def reduce(
    outputs: Tensors, reductions: tuple[Reduction, ...], inputs: Tensors, windows: Windows, numbers: Numbers
) -> None:
    if windows.own is not None:
        launch = queries.launcher(inputs, windows, numbers)
    else:
        kernels, spec = kernels_for(inputs[0], "reduce"), specs.for_reductions(inputs[0], windows)

        def launch(outputs: Tensors, reductions: tuple[Reduction, ...], sides: Tensors, /) -> None:
            kernels.write(outputs, reductions, inputs, spec, numbers, sides)

    fallback.write(launch, outputs, reductions, _has_synced(windows))


def reduce_gradient(
    outputs: Tensors, forms: Sequence[Backward], grads: Tensors, inputs: Tensors, windows: Windows, numbers: Numbers
) -> None:
    x, is_derived = inputs[0], isinstance(forms[0], Derived)
    grads, windows = queries.without_a_stride(grads, x, windows)
    if windows.own is not None:
        spec = specs.of_queries(x, windows)
    else:
        spec = (specs.tightest if is_derived and backend_of(x) == "llvm" else specs.for_reductions)(x, windows)
    if is_derived and len(spec.limits) > 1 and _must_avoid_atomics(x):
        eager.reduce_gradient(outputs, forms[-1:], grads, inputs, windows, numbers)
    elif spec.has_queries:
        queries.write_gradient(outputs, queries.suited_gradient(forms[0], windows), grads, inputs, spec, numbers)
    else:
        transposed = specs.for_reductions(x, windows, transposed=True) if isinstance(forms[0], TwoPasses) else spec
        write = kernels_for(x, "reduce").write_gradients
        launches = [functools.partial(write, outputs, each, grads, inputs, spec, transposed, numbers) for each in forms]
        fallback.run(x, launches, may_sync=_has_synced(windows))


def recurrence_config(series: Tensors, alpha: Tensor | None, name: str, decay: Decay) -> EwmConfig:
    wide, real = ewm.in_the_widest_float(series, alpha, name, decay), decay.acc_dtype
    if backend_of(series[0]) != "triton":
        return wide
    # The usual options have kernels of their own, with a fifth less to do. All others share theirs.
    flags = (True, False, None) if decay.adjust and not decay.ignore_na else (None,) * 3
    config = wide._replace(
        real=real, alpha=None if alpha is None else torch.promote_types(alpha.dtype, real), flags=flags
    )
    way = fallback.fallback_for(series[0], real) if config.statistic.products else None
    return ewm.in_float64(config) if way is Fallback.ALWAYS else config._replace(is_watched=way is not None)


def _cuts(x: Tensor, decay: Decay) -> list[Tensor]:
    if decay.segments is None:
        return []
    segments = unexpanded(decay.segments)
    if backend_of(x) != "triton":
        return [specs.cuts(segments).view(torch.uint8).expand(x.shape)]
    cuts = torch.empty_like(segments, dtype=torch.uint8)
    kernels_for(x, "kernels.neighbours").write_cuts(cuts, segments)
    return [cuts.expand(x.shape)]


def recurrence(outputs: Tensors, config: EwmConfig, series: Tensors, alpha: Tensor | None, decay: Decay) -> None:
    x, write = series[0], kernels_for(series[0], "recurrence").write
    inputs = series if alpha is None else [alpha.expand(x.shape), *series]
    launch = functools.partial(write, outputs, cuts=_cuts(x, decay), numbers=ewm.numbers_of(decay))
    launches = [functools.partial(launch, ewm.of_values(config), inputs, real=config.real)]
    if config.is_watched:
        again = ewm.fallback_of(config, len(outputs))
        launches.append(functools.partial(launch, again, [*inputs, *outputs], real=torch.float64))
    fallback.run(x, launches)


def recurrence_gradient(
    outputs: Tensors,
    form: Callable[[EwmConfig], RecurrenceGradient],
    config: EwmConfig,
    groups: tuple[Tensors, Tensors, Tensors],
    decay: Decay,
) -> None:
    like, (grads, shared, series) = outputs[0], groups
    inputs = [each.expand(like.shape) for each in shared], series, _cuts(like, decay)
    write, numbers = kernels_for(like, "recurrence").write_gradients, ewm.numbers_of(decay)
    launches = [functools.partial(write, outputs, form(config), grads, *inputs, config.real, numbers)]
    if config.is_watched:
        wide = ewm.in_float64(config)._replace(mends=config.name in STATISTICS)
        earlier = [*grads, *(outputs if wide.mends else ())]
        launches.append(functools.partial(write, outputs, form(wide), earlier, *inputs, wide.real, numbers))
    fallback.run(like, launches)


def _as_bytes(tensors: Tensors) -> list[Tensor]:
    return [each.view(torch.uint8) if each.dtype == torch.bool else each for each in tensors]


def scan(
    step: Program,
    outputs: Tensors,
    inputs: Tensors,
    ends: Tensors,
    starts: Tensors,
    numbers: Numbers,
    reverse: bool = False,
) -> None:
    step, read = without_unread_inputs(step)
    inputs, kernels = [inputs[index] for index in read], kernels_for(inputs[0], "kernels.sequential")
    kernels.scan(step, _as_bytes(outputs), _as_bytes(inputs), ends, starts, numbers, reverse)


def quantiles(output: Tensor, form: Quantiles, x: Tensor, windows: Windows, numbers: Numbers) -> None:
    kernels_for(x, "select").quantiles(output, form, x, specs.for_selection(x, windows), numbers, windows.parameters)


def quantile_gradient(
    output: Tensor, form: Quantiles, grad: Tensor, x: Tensor, windows: Windows, numbers: Numbers
) -> None:
    spec = specs.for_selection(x, windows)
    kernels_for(x, "select").quantile_gradient(output, form, grad, x, spec, numbers, windows.parameters)


def ranks(output: Tensor, form: Ranks, x: Tensor, windows: Windows, numbers: Numbers) -> None:
    kernels_for(x, "select").ranks(output, form, x, specs.for_selection(x, windows), numbers)


def direct(
    output: Tensor, formula: Formula, x: Tensor, weights: Tensors, windows: Windows, sides: Tensors = ()
) -> None:
    launch_direct(formula, [output], Operands([x], sides, weights), specs.for_whole_windows(x, windows), windows)


def direct_gradient(
    outputs: Tensors, statistic: Differentiable, grad: Tensor, x: Tensor, weights: Tensors, windows: Windows
) -> None:
    if windows.own is not None and _must_avoid_atomics(x):
        eager.direct_gradient(outputs, statistic, grad, x, weights, windows)
        return
    real, count = windows.acc_dtype, len(weights)
    by_weights = [x.new_zeros((*x.shape[:-1], each.shape[-1]), dtype=real) for each in outputs[1:]]
    tensors = [outputs[0], x, grad, *weights, *by_weights]
    chunks = specs.in_chunks_with(tensors, specs.for_whole_windows(x, windows), x.numel())
    for (chunk, series, cotangent, *rest), spec in chunks:
        add_up_gradient(chunk, statistic, Operands([series], [cotangent], rest[:count], rest[count:]), spec, windows)
    for output, total in zip(outputs[1:], by_weights, strict=True):
        output.copy_(total.sum_to_size(output.shape))


def _sorting_form(name: str, x: Tensor, windows: Windows, spec: WindowSpec, is_gradient: bool) -> Any:
    slots = max(spec.longest, 1)
    slots += -slots % (4 if slots <= 32 else 8)  # Windows of about one size share a kernel.
    config = robust.config_for(x, windows)
    return robust.for_kernels(name, config, slots, is_gradient, spec.has_least)


def sorted_windows(output: Tensor, name: str, inputs: Tensors, windows: Windows) -> None:
    x, spec = inputs[0], specs.for_whole_windows(inputs[0], windows)
    if spec.longest <= MOST_SORTED[backend_of(x)]:
        form = _sorting_form(name, x, windows, spec, False)
        kernels_for(x, "kernels.sorted_windows").write(output, form, inputs, spec, robust.numbers_of(windows))
    elif long_windows.takes(name, x, spec):
        long_windows.write(output, name, inputs, spec, windows)
    else:
        eager.sorted_windows(output, name, inputs, windows)


def sorted_windows_gradient(output: Tensor, name: str, grad: Tensor, x: Tensor, windows: Windows) -> None:
    spec = specs.for_whole_windows(x, windows)
    if _must_avoid_atomics(x) and spec.has_queries:
        eager.sorted_windows_gradient(output, name, grad, x, windows)
    elif _must_avoid_atomics(x) or spec.longest > MOST_SORTED[backend_of(x)]:
        long_windows.write_gradient(output, name, grad, x, spec, windows)
    else:
        form = _sorting_form(name, x, windows, spec, True)
        kernels_for(x, "kernels.sorted_windows").write_gradient(output, form, grad, x, spec, robust.numbers_of(windows))
