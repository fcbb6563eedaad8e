"""The op `reduce`: every rolling or expanding statistic that is made of mergeable states."""

from trollfn._eager.windows import compact, extent_of
from trollfn._ir.options import Windows
from trollfn._ops import carrying, drawdown, monoids, multi_window, pairs, wide_fits
from trollfn._ops.algebras import Implementation, Names, Tensors, define_algebra
from trollfn._stats.moments.large_integers import EXACT
from trollfn._stats.regression.least_squares import PAIRWISE, count_of_outputs
from trollfn._stats.regression.wide_fits import is_wide, pairwise_name


def _wide(inputs: Tensors, names: Names, windows: Windows) -> wide_fits.Wide:
    pairwise, count = [pairwise_name(names[0])], count_of_outputs(PAIRWISE, 1)

    def carried_on(sides: Tensors, carried: Tensors, windows: Windows) -> tuple[Tensors, Tensors]:
        outputs = carrying.carry_on(carrying.running_of(sides, pairwise, windows), sides, carried, windows)
        return outputs[:count], outputs[count:]

    def whole(sides: Tensors, windows: Windows) -> Tensors:
        return reduce_op(sides, pairwise, windows)

    is_expanding = windows.low is None and windows.after == 0 and windows.before >= inputs[0].shape[-1]
    reach = None if is_expanding or windows.own is not None else extent_of(compact(windows))[:2]
    return wide_fits.Wide(names[0], windows.has_weights, windows._replace(skip=0), whole, carried_on, reduce_op, reach)


_WIDE_FIT = wide_fits.implementation(monoids.IMPLEMENTATION, _wide)
_BY_FIRST_NAME = {
    multi_window.MULTI_WINDOW: multi_window.IMPLEMENTATION,
    pairs.PAIRS: pairs.OF_WINDOWS,
    drawdown.NAME: drawdown.IMPLEMENTATION,
}


def implementation_for(inputs: Tensors, names: Names, windows: Windows) -> Implementation:
    if is_wide(names[0], len(inputs) - windows.has_weights):
        return _WIDE_FIT
    if names[0].startswith(EXACT):
        return monoids.WITH_REMAINDERS
    return _BY_FIRST_NAME.get(names[0], monoids.IMPLEMENTATION)


reduce_op = define_algebra("reduce", Windows, implementation_for)
