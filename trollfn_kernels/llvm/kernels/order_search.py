"""Emits the rounds of an `OrderSearch`, for any kernel that can find a window's k-th smallest value."""

from collections.abc import Callable

from trollfn._ir.selections import OrderSearch
from trollfn_kernels.llvm.codegen.builder import Kernel
from trollfn_kernels.llvm.codegen.functions import Variables
from trollfn_kernels.llvm.codegen.instructions import written
from trollfn_kernels.llvm.codegen.values import Value

Values = list[Value]


def searched(code: Kernel, form: OrderSearch, window: Values, select: Callable[[Values], Values]) -> Values:
    """Returns the outputs of one window, or of a vector of windows. `select` gives the values at some ranks."""
    lanes = window[0].lanes

    def goes_on() -> Value:
        return state.values[0].reduced("or") if lanes else state.values[0]

    state = Variables(code, [each.spread(lanes) for each in written(code, form.start, window, code.numbers)])
    with code.as_long_as(goes_on):
        places = written(code, form.places, window, state.values, code.numbers)
        values = select([each.at_most(window[0] - 1).at_least(0) for each in places])
        state.values = written(code, form.advance, window, state.values, values, code.numbers)
    return written(code, form.finish, window, state.values, code.numbers)
