"""The op `recurrence`: every exponentially weighted statistic."""

from trollfn._eager.basics import widest
from trollfn._ir.options import Decay
from trollfn._ops import carrying, links, pairs, wide_fits
from trollfn._ops.algebras import Implementation, Names, Tensors, define_algebra
from trollfn._stats.regression.wide_fits import is_wide, pairwise_name
from trollfn._stats.stream_format import links_of


def _wide(inputs: Tensors, names: Names, decay: Decay) -> wide_fits.Wide:
    pairwise = [pairwise_name(names[0])]

    def carried_on(sides: Tensors, carried: Tensors, decay: Decay) -> tuple[Tensors, Tensors]:
        x, size = sides[0], len(links_of(pairwise[0], len(sides) - decay.has_alpha))
        carried = carried or [x.new_zeros((*x.shape[:-1], size), dtype=widest(x.device))]
        *outputs, last = carrying.carry_links_on(sides, pairwise, decay, carried)
        return outputs, [last]

    def whole(sides: Tensors, decay: Decay) -> Tensors:
        return recurrence_op(sides, pairwise, decay)

    return wide_fits.Wide(names[0], -decay.has_alpha, decay, whole, carried_on)


_WIDE_FIT = wide_fits.implementation(links.IMPLEMENTATION, _wide)


def implementation_for(inputs: Tensors, names: Names, decay: Decay) -> Implementation:
    if is_wide(names[0], len(inputs) - decay.has_alpha):
        return _WIDE_FIT
    return pairs.OF_RECURRENCES if names[0] == pairs.PAIRS else links.IMPLEMENTATION


recurrence_op = define_algebra("recurrence", Decay, implementation_for)
