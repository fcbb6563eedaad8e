"""Makes the same call on some positions of its chunk."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.utils import _pytree as pytree

from trollfn._frontend import checks, labels
from trollfn._frontend.call import Call, bind

_LABELS = ("times", "segments", "groups")
_WITHOUT_TIME = ("weights", "init", "initial")


class Timeline(NamedTuple):
    """A call whose tensors all broadcast to `ndim` dimensions, of which `axis` is time and has `length` positions."""

    call: Call
    ndim: int
    axis: int
    length: int

    def _taken(self, tensor: Tensor, positions: Tensor) -> Tensor:
        if tensor.ndim > self.ndim and positions.ndim > 1:
            allowed, remedy = "of no more dimensions than the series, to stream with groups", "Expand the series first"
            raise checks.wrong_value(self.call.function.name, "a captured tensor", allowed, tensor, remedy)
        time = self.axis - self.ndim
        if tensor.ndim < -time or tensor.shape[time] != self.length:
            return tensor
        taken = tensor[(None,) * (self.ndim - tensor.ndim)].index_select(time, positions.flatten())
        return taken.unflatten(time, positions.shape).movedim(time - 1, 0) if positions.ndim > 1 else taken

    def at(self, positions: Tensor) -> Call:
        """Returns the call on `positions`. If those have rows, each row is a series along a new first dimension."""
        function = self.call.function

        def taken(name: str, value: Any) -> Any:
            if name in ("dim", "across"):
                return checks.axis(function.name, value, self.ndim, argument=name) - self.ndim
            if name in _WITHOUT_TIME:
                return value
            return pytree.tree_map_only(Tensor, lambda each: self._taken(each, positions), value)

        options = {name: taken(name, value) for name, value in self.call.options.items()}
        call = bind(function, (), options | ({"groups": None} if "groups" in options else {}))
        return call._replace(of_captured=lambda each: self._taken(each, positions))


def timeline_of(call: Call) -> Timeline:
    name, options = call.function.name, call.options
    given = {each: options[each] for each in _LABELS if options.get(each) is not None}
    given = {
        each: (checks.times_as_given if each == "times" else checks.segments)(name, label, each)
        for each, label in given.items()
    }
    others = {each: pytree.tree_leaves(options[each]) for each in options if each not in _LABELS + _WITHOUT_TIME}
    tensors = {
        f"{each}[{at}]" if len(leaves) > 1 else each: leaf
        for each, leaves in others.items()
        for at, leaf in enumerate(leaves)
        if isinstance(leaf, Tensor) and leaf.ndim
    }
    if not tensors:
        raise ValueError(f"{name}: the series must be a tensor with a dimension of time")
    shape = tuple(checks.common_shape(name, tensors))
    ndim = max([len(shape), *[each.ndim for each in given.values()]])
    axis = checks.axis(name, options["dim"], ndim)
    given = labels.laid_along_time(name, given, shape, axis, ndim)
    shape = tuple(checks.common_shape(name, tensors | given))
    sizes = [shape[axis] if at == axis else -1 for at in range(ndim)]
    given = {each: label[(None,) * (ndim - label.ndim)].expand(sizes) for each, label in given.items()}
    return Timeline(call.with_options(**given), ndim, axis, shape[axis])
