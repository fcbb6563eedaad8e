"""Lowers a mergeable statistic to the programs of forward mode: its tangent, and the tangent of its gradient.

`moving` says which inputs have a tangent. Those tangents follow the inputs, as further series.
"""

from collections.abc import Sequence

from trollfn._ir import duals
from trollfn._ir.duals import Flags
from trollfn._ir.monoids import Derived, Place, Reduction, Scattered, TwoPasses, Values
from trollfn._ir.program import SafeRange
from trollfn._stats import lowering
from trollfn._stats.definitions import Definition, Divided, Gradient, Polynomial
from trollfn._stats.float32_range import any_outside, peaks
from trollfn._stats.lowering import ReduceConfig
from trollfn._stats.paired import Pair, paired


def _tangents_of(base: Reduction, moving: Flags, fallback: Reduction | None = None) -> Reduction:
    return duals.of_reduction(base, moving, duals.tangent_slots(duals.are_floats(base.outputs)), fallback=fallback)


def _fallback(wide: Reduction, safe: SafeRange, narrow: Reduction) -> Reduction:
    """Returns a reduction that redoes the float32 tangents of windows where a value or a tangent is not `safe`."""

    def finish(view: Pair, place: Place) -> Values:
        pairs = zip(wide.outputs_for(view.main, place._replace(sides=())), place.sides, strict=True)
        return [new.float().where(any_outside(view.extra, safe), old) for new, old in pairs]

    return Reduction(
        paired(wide.monoid, peaks(len(wide.inputs))),
        wide.inputs,
        wide.real,
        wide.index,
        lambda inside, values: wide.read(values, [inside, inside], ())[0],
        finish,
        sides=narrow.outputs,
        numbers=wide.numbers,
        still=wide.still,
    )


def grouped(
    definitions: Sequence[Definition], config: ReduceConfig, moving: Flags
) -> tuple[tuple[Reduction, ...], list[int]]:
    """As `lowering.grouped`, for the tangents. The order counts only the float outputs."""
    bases, order = lowering.grouped(definitions, config)
    wides = lowering.grouped(definitions, config.in_float64)[0] if config.fallback else bases
    reductions = []
    for base, wide in zip(bases, wides, strict=True):
        fallback = base.watched and _fallback(_tangents_of(wide, moving), base.watched, base)
        reductions.append(_tangents_of(base, moving, fallback))
    dtypes = [dtype for base in bases for dtype in base.outputs]
    floats = [index for index, dtype in zip(order, dtypes, strict=True) if dtype.is_floating_point]
    return tuple(reductions), [sorted(floats).index(index) for index in floats]


def is_piecewise_linear(definition: Definition) -> bool:
    """If so, the tangent of the gradient is just the gradient for the cotangents' tangents."""
    return isinstance(definition.gradient, Divided) or definition.gradient is Gradient.SELECTED


def gradients_of(
    definition: Definition, config: ReduceConfig, of_queries: bool, moving: Flags
) -> tuple[Derived | TwoPasses, ...]:
    """As `lowering.gradients_of`, for the tangent of the gradient. The statistic must not be piecewise linear."""
    is_derived = of_queries or (isinstance(definition.gradient, Polynomial) and not definition.gradient.is_smooth)
    forms = lowering.gradients_of(definition, config, is_derived)
    return tuple([duals.of_gradient(form, moving) for form in forms if not isinstance(form, Scattered)])
