"""Converts a call's tensors to the layout and dtype that ops take, and converts an op's result back."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from trollfn._eager.basics import NAN, widest
from trollfn._frontend import checks, integers, labels
from trollfn._frontend.groups import Groups, put_back, put_in_order
from trollfn._ops.elementwise import copied
from trollfn._ops.indexing.order_keys import order_keys_op
from trollfn._stats.moments.large_integers import EXACT

Use = Literal["compared", "subtracted"] | None


@dataclasses.dataclass
class Series:
    """A call's input series, brought to one dtype and one shape, with time last. They are copied only for a cast.

    They are floats, unless the result is to have an integer dtype.
    """

    tensors: list[Tensor]
    axis: int  # the time dimension in the caller's layout
    dtype: torch.dtype  # the result's dtype
    acc_dtype: torch.dtype
    times: Tensor | None = None  # Times and segments are as long as the series, and broadcast against it.
    segments: Tensor | None = None
    places: Tensor | None = None  # With groups, this is each step's position after sorting, if any moves.
    queries: int | None = None  # With `at`, this is the number of outputs. They are in the caller's order.
    undefined: Tensor | None = None  # This marks outputs whose window is not positive, if the op would not give NaN.
    bad_times: Tensor | None = None  # This marks series with invalid times, in a call that cannot raise.
    remainders: Sequence[Tensor] = ()  # With large integers, these hold what each series lost to rounding.

    @property
    def x(self) -> Tensor:
        return self.tensors[0]

    @property
    def y(self) -> Tensor | None:
        return self.tensors[1] if len(self.tensors) > 1 else None

    @property
    def inputs(self) -> list[Tensor]:
        return [*self.tensors, *self.remainders]

    def but(self, **changes: Any) -> "Series":
        return dataclasses.replace(self, **changes)

    def with_zero_remainders(self) -> "Series":
        return self.but(remainders=[torch.zeros_like(each) for each in self.tensors])

    def exact(self, name: str) -> str:
        """Returns the name of the statistic's variant that takes remainders, if there are any, or else `name`."""
        return EXACT + name if self.remainders else name

    def less_the_last(self) -> Tensor:
        """Returns `x` for a statistic of differences that takes no remainders.

        Large integers are brought near 0 by subtracting the last value of their series.
        """
        if not self.remainders:
            return self.x
        last = self.x[..., -1:]
        return (self.x - last.where(last.abs() > 2.0**53, 0)) + self.remainders[0]

    def aligned(self, parameter: Tensor) -> Tensor:
        """Rearranges a tensor that broadcasts against the caller's series, so that it broadcasts against `x`."""
        return self._in_order(self.with_time_last(parameter))

    def with_time_last(self, tensor: Tensor) -> Tensor:
        return time_last(tensor[(None,) * (self.x.ndim - tensor.ndim)], self.axis)

    def _in_order(self, tensor: Tensor) -> Tensor:
        return tensor if self.places is None or tensor.shape[-1] == 1 else put_in_order(tensor, self.places)

    def grouped(self, function: str, groups: Groups, of_steps: dict[str, Tensor], given: Sequence[Tensor]) -> "Series":
        """Returns the series sorted by group, with the groups as its segments.

        `of_steps` are the labels, laid out to broadcast. `given` are the series before they were broadcast.
        """
        aligned = {name: self.along_time(self.aligned(each)) for name, each in of_steps.items()}
        places, segments = groups.sorted(function, aligned["groups"], aligned.get("times"))
        series = self.but(places=places, segments=segments)
        return series.but(tensors=[series.aligned(each.to(self.x.dtype)).expand(self.x.shape) for each in given])

    def along_time(self, aligned: Tensor) -> Tensor:
        """Expands an aligned tensor so that it has an entry for every step."""
        length = self.x.shape[-1]
        return aligned if aligned.shape[-1] == length else aligned.expand(*aligned.shape[:-1], length)

    def clocks(self) -> tuple[Tensor, Tensor | None]:
        """Returns the times and any segments, broadcast to one shape."""
        assert self.times is not None
        return (self.times, None) if self.segments is None else torch.broadcast_tensors(self.times, self.segments)

    def within_reach(self, step: int) -> int:
        """Returns a step that selects the same outputs as `step`, but whose product with a stride cannot overflow."""
        return step if step < 2**20 else min(step, self.x.shape[-1] + 1)

    def changes_outputs(self) -> bool:
        """Returns whether `as_asked` has anything to do, apart from applying a step."""
        return not (self.places is None and self.queries is None and self.undefined is None and self.bad_times is None)

    def as_asked(self, result: Tensor, step: int = 1) -> Tensor:
        """Returns the outputs that the caller asked for, in the caller's order. Time stays last."""
        if self.undefined is not None and result.is_floating_point():
            result = result.masked_fill(self.undefined, NAN)
        if self.bad_times is not None:
            result = result.masked_fill(
                self.bad_times, NAN if result.is_floating_point() else integers.least(self.dtype)
            )
        if self.queries is not None:
            return result if self.queries else result[..., :0]
        if self.places is not None:
            return put_back(result, self.places, self.within_reach(step))
        # A view would keep every skipped output alive.
        return result if step == 1 else copied(result[..., :: self.within_reach(step)])

    def restored(self, result: Tensor, step: int = 1, is_count: bool = False) -> Tensor:
        result = self.as_asked(result, step)
        if not self.dtype.is_floating_point:
            result = integers.from_int64(result, self.dtype)
        elif self.x.dtype != self.dtype:
            result = result.to(torch.promote_types(self.dtype, torch.float32) if is_count else self.dtype)
        axis = self.axis - self.x.ndim
        return result if axis == -1 else result.movedim(-1, axis)


def one_or_several(function: str, x: object) -> dict[str, Tensor]:
    if not isinstance(x, (tuple, list)):
        return {"x": checks.real_tensor(function, "x", x)}
    if not checks.listed(function, "x", x):
        raise checks.wrong_value(function, "x", "a tensor, or a tuple of at least one", x)
    names = ["x"] if len(x) == 1 else [f"x[{index}]" for index in range(len(x))]
    return {name: checks.real_tensor(function, name, each) for name, each in zip(names, x, strict=True)}


def as_tensor(function: str, argument: str, value: object, like: Tensor, dtype: torch.dtype) -> Tensor:
    """Converts a number or a tensor to a floating-point tensor."""
    if not isinstance(value, Tensor):
        return like.new_ones((), dtype=dtype) * checks.number(function, argument, value, "a number or a tensor")
    value = checks.real_tensor(function, argument, value)
    value = value if value.is_floating_point() else value.to(dtype)
    return value.to(like.device) if value.ndim == 0 else value


def as_a_step(function: str, initial: object, series: Series) -> Tensor:
    """Converts `initial` to one time step that holds a value for each series, and broadcasts against them."""
    return one_step(function, "initial", as_tensor(function, "initial", initial, series.x, series.acc_dtype), series)


def one_step(function: str, argument: str, value: Tensor, series: Series, remedy: str = "") -> Tensor:
    """Gives a dimension of time to a tensor that has a value for each series, and checks its shape."""
    shape = series.x.shape[:-1]
    if value.device != series.x.device:
        raise checks.wrong_value(function, argument, f"on {series.x.device}, as the series are", str(value.device))
    if not checks.broadcasts_to(value.shape, shape):
        raise checks.wrong_value(function, argument, f"broadcastable to {tuple(shape)}", value, remedy)
    return value[(None,) * (len(shape) - value.ndim)].unsqueeze(-1)


def time_last(x: Tensor, axis: int) -> Tensor:
    return x if axis == x.ndim - 1 else x.movedim(axis, -1)


def float_dtype(*tensors: Tensor) -> torch.dtype:
    """Returns the result's dtype. Float inputs decide it if there are any.

    Otherwise integers of 32 or 64 bits give float64 where the device has it, since float32 would round them.
    """
    dtype = None
    for each in tensors:
        if each.is_floating_point():
            dtype = each.dtype if dtype is None else torch.promote_types(dtype, each.dtype)
    if dtype is not None:
        return dtype
    is_wide = any(each.element_size() > 2 for each in tensors)
    return torch.float64 if is_wide and widest(tensors[0].device) == torch.float64 else torch.get_default_dtype()


def without_weights(named: dict[str, Tensor]) -> list[Tensor]:
    return [each for name, each in named.items() if name != "sample_weights"]


def has_remainders(named: dict[str, Tensor], acc_dtype: torch.dtype | None) -> bool:
    """Returns whether series that will be subtracted need remainders to stay exact."""
    rounded = [each for each in without_weights(named) if integers.may_be_rounded(each)]
    return len(rounded) > 0 and acc_dtype != torch.float32 and widest(rounded[0].device) == torch.float64


def use_of(name: str) -> Use:
    """Returns whether the named statistic only compares or only subtracts values, which matters for 64-bit integers."""
    if name in integers.COMPARISONS:
        return "compared"
    return "subtracted" if name in integers.DIFFERENCES else None


def default_result_dtype(named: dict[str, Tensor]) -> torch.dtype:
    """As `float_dtype`, except that sample weights can widen the result and never narrow it."""
    dtype = float_dtype(*named.values())
    return torch.promote_types(dtype, float_dtype(*without_weights(named))) if "sample_weights" in named else dtype


def _working_dtype(tensors: list[Tensor], dtype: torch.dtype) -> torch.dtype:
    """Widens `dtype` for any integer tensors, since rounding them would create ties and lose small differences."""
    for each in tensors:
        if not each.is_floating_point():
            dtype = torch.promote_types(dtype, widest(each.device) if each.element_size() > 2 else torch.float32)
    return dtype


def _conformed(x: Tensor, dtype: torch.dtype, shape: Sequence[int], axis: int) -> Tensor:
    x = x if x.dtype == dtype else x.to(dtype)
    return time_last(x if x.shape == shape else x.expand(shape), axis)


def _as_order_keys(x: Tensor, axis: int, ndim: int) -> Tensor:
    if not integers.is_64_bit(x):
        return x
    keys: Tensor = order_keys_op(time_last(x[(None,) * (ndim - x.ndim)], axis))
    return keys.movedim(-1, axis)


def _checked_labels(function: str, times: Tensor | None, segments: Tensor | Groups | None) -> dict[str, Tensor]:
    checked = {} if times is None else {"times": checks.times(function, times)}
    if isinstance(segments, Groups):
        return {**checked, "groups": segments.ids}
    return checked if segments is None else {**checked, "segments": checks.segments(function, segments)}


def prepare(
    function: str,
    named: dict[str, Tensor],
    dim: int,
    acc_dtype: torch.dtype | None = None,
    parameters: dict[str, Tensor] | None = None,
    times: Tensor | None = None,
    segments: Tensor | Groups | None = None,
    dtype: torch.dtype | None = None,
    queries: dict[str, Tensor] | None = None,
    use: Use = None,
) -> Series:
    """Broadcasts the `named` series with their labels into a `Series`. `dtype` is the result's, if the caller set it.

    `parameters` only take part in broadcasting. So do `queries`, which stand for the batch shapes of `at` and
    `at_groups`. If `use` is "compared", 64-bit integers become floats that have exactly the same order. If it is
    "subtracted", they come with remainders.
    """
    tensors = list(named.values())
    if dtype is None:
        dtype = default_result_dtype(named)
        working = _working_dtype(tensors, dtype)
    elif dtype.is_floating_point:
        working = _working_dtype(tensors, torch.promote_types(float_dtype(*tensors), dtype))
    elif "sample_weights" in named:
        remedy = "For an exact weighted sum, multiply x by integer weights first"
        raise checks.wrong_value(function, "dtype", "a float dtype with sample_weights", dtype, remedy)
    else:
        tensors, working = [integers.as_int64(tensors[0], dtype)], torch.int64
    acc_dtype = checks.accumulator(
        function, acc_dtype, working if working.is_floating_point else widest(tensors[0].device)
    )
    broadcast = {**named, **parameters} if parameters else named
    shape, first = checks.common_shape(function, broadcast), next(iter(named))
    of_steps = {}
    if times is None and segments is None:
        axis = checks.axis(function, dim, len(shape), first)
    else:
        of_steps, of_queries = _checked_labels(function, times, segments), queries or {}
        ndim = max([len(shape), *[each.ndim for each in (*of_steps.values(), *of_queries.values())]])
        axis = checks.axis(function, dim, ndim, first)
        of_steps = labels.laid_along_time(function, of_steps, shape, axis, ndim)
        labels.require_no_growth(function, of_steps, shape)
        shape = checks.common_shape(function, {**broadcast, **of_steps, **of_queries})
    if use == "compared":
        tensors = [_as_order_keys(each, axis, len(shape)) for each in tensors]
    count = len(tensors)
    if use == "subtracted" and has_remainders(named, acc_dtype):
        tensors = [*tensors, *[integers.remainder(each) for each in without_weights(named)]]
    series = Series([_conformed(each, working, shape, axis) for each in tensors], axis, dtype, acc_dtype)
    if isinstance(segments, Groups):
        series = series.grouped(function, segments, of_steps, tensors)
    elif segments is not None:
        series = series.but(segments=series.along_time(series.aligned(of_steps["segments"])))
    if len(tensors) > count:
        series = series.but(tensors=series.tensors[:count], remainders=series.tensors[count:])
    return series if times is None else series.but(times=series.along_time(series.aligned(of_steps["times"])))
