"""Building blocks of the derived gradients: merging single positions into a state, and the VJPs of those merges.

A state's *cotangent* has a value for each differentiable field, and `by_x` names the cotangent of x. Functions named
`pull_*` are VJPs: they pull a cotangent back.
"""

import triton
import triton.language as tl

from trollfn_kernels.triton.codegen import states
from trollfn_kernels.triton.codegen.arithmetic import zero_unless


@triton.jit
def added(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    total = []
    for field in tl.static_range(len(a)):
        total = total + [a[field] + b[field]]
    return total


@triton.jit
def _alone(item: tl.tuple, numbers: tl.tuple, ADJOINT: tl.constexpr) -> tl.tuple:
    state = ADJOINT.alone(item, numbers)
    return state + item[-1:] if ADJOINT.formula.segmented else state


@triton.jit
def pull_merge(old: tl.tuple, new: tl.tuple, by_both: tl.tuple, numbers: tl.tuple, ADJOINT: tl.constexpr) -> tl.tuple:
    FORMULA: tl.constexpr = ADJOINT.formula
    if FORMULA.segmented:
        kept = [states.if_current(old, new[-1], FORMULA), states.if_current(new, old[-1], FORMULA)]
        pulled = ADJOINT.pull_merge(kept[0], kept[1], by_both, numbers)
        by_old, by_new = pulled[: len(by_both)], pulled[len(by_both) :]
        return zero_unless(old[-1] >= new[-1], by_old), zero_unless(new[-1] >= old[-1], by_new)
    else:
        pulled = ADJOINT.pull_merge(old, new, by_both, numbers)
        return pulled[: len(by_both)], pulled[len(by_both) :]


@triton.jit
def running(
    state: tl.tuple, items: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, ADJOINT: tl.constexpr
) -> tl.tuple:
    """Returns `state` and the state after each of `items`. With FRONT, each item is older than those before it."""
    FORMULA: tl.constexpr = ADJOINT.formula
    so_far = [state]
    for k in tl.static_range(len(items)):
        one = _alone(items[k], numbers, ADJOINT)
        state = states.merge(one if FRONT else state, state if FRONT else one, numbers, FORMULA)
        so_far = so_far + [state]
    return so_far


@triton.jit
def pull_item(
    state: tl.tuple, item: tl.tuple, by_both: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, ADJOINT: tl.constexpr
) -> tl.tuple:
    """The VJP of one step of `running`. Returns the cotangents of `state` and of the item's float values."""
    one = _alone(item, numbers, ADJOINT)
    if FRONT:
        by_one, by_state = pull_merge(one, state, by_both, numbers, ADJOINT)
    else:
        by_state, by_one = pull_merge(state, one, by_both, numbers, ADJOINT)
    return by_state, ADJOINT.pull_alone(item, by_one, numbers)


@triton.jit
def pull_running(
    so_far: tl.tuple, items: tl.tuple, by_state: tl.tuple, numbers: tl.tuple, FRONT: tl.constexpr, ADJOINT: tl.constexpr
) -> tl.tuple:
    """The VJP of `running`. From the last state's cotangent, returns the first state's and each item's gradient."""
    gradients = []
    for k in tl.static_range(len(items) - 1, -1, -1):
        by_state, gradient = pull_item(so_far[k], items[k], by_state, numbers, FRONT, ADJOINT)
        gradients = [gradient] + gradients
    return by_state, gradients
