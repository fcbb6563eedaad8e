"""Steps for `scan`, and the plain loop that is their oracle."""

import math

import torch
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

import trollfn


def loop(step, init, xs, reverse=False, segments=None, groups=None, omit=False):
    """One series, as 1-D tensors, one number at a time."""
    length, carries, outputs, key, last_id = len(pytree.tree_leaves(xs)[0]), {}, {}, None, None
    for t in reversed(range(length)) if reverse else range(length):
        if groups is not None:
            key = int(groups[t])
        elif segments is not None and int(segments[t]) != last_id:
            key, last_id = t, int(segments[t])
        x = pytree.tree_map(lambda each, t=t: each[t], xs)
        if omit and not all(each.isfinite() for each in pytree.tree_leaves(x)):
            like = step(carries.setdefault(key, init), x)[1]
            outputs[t] = pytree.tree_map(lambda y: torch.full_like(y, math.nan if y.is_floating_point() else 0), like)
        else:
            carries[key], outputs[t] = step(carries.get(key, init), x)
    return carries[key], stacked([outputs[t] for t in range(length)])


def stacked(trees):
    return pytree.tree_map(lambda *leaves: torch.stack(leaves), *trees)


def damped(x, rate, **options):
    """A small recurrence that is not linear, with two carried floats and a captured tensor."""

    def step(carry, x):
        level, slope = carry
        level, slope = level + slope, 0.5 * slope + rate * (x - level).tanh()
        return (level, slope), level

    return trollfn.scan(step, (0.0, 0.1), x, **options)[1]


# A random step is a list of these. Each takes three earlier floats, and is smooth or piecewise linear, and bounded.
OPERATIONS = [
    lambda a, b, c: 0.5 * (a + b),
    lambda a, b, c: (a - b).tanh(),
    lambda a, b, c: (a * b).sin(),
    lambda a, b, c: a / (1 + b * b),
    lambda a, b, c: torch.where(c > 0, a, b),
    lambda a, b, c: torch.maximum(a, 0.9 * b),
    lambda a, b, c: a.clamp(-0.7, 0.8),
    lambda a, b, c: (-a.abs()).exp(),
    lambda a, b, c: (1 + a**2).log().sqrt().sigmoid(),
    lambda a, b, c: (0.1 + a.abs()) ** b.tanh() / (2 + a.abs()),
    lambda a, b, c: 0.7 * a.detach() + 0.1 * b.sign(),
]


@st.composite
def random_steps(draw):
    """Returns the number of floats in the carry, and a function from two parameters to a step.

    The step takes a pair of floats. Its carry also has a count and a flag, and it outputs all three kinds.
    """
    size, index = draw(st.integers(1, 5)), st.integers(0, 99)
    lines = draw(st.lists(st.tuples(st.sampled_from(OPERATIONS), index, index, index), min_size=3, max_size=8))
    picks = draw(st.lists(index, min_size=size + 2, max_size=size + 2))

    def with_parameters(first, second):
        def step(carry, xs):
            values = [first, second, carry["count"].to(xs[0].dtype).cos(), *xs, *carry["floats"]]
            for operation, *operands in lines:
                values.append(operation(*[values[-1 - each % len(values)] for each in operands]))
            *floats, one, two = [values[-1 - each % len(values)] for each in picks]
            flag = carry["flag"] ^ (xs[0] > 0)
            carry = {"flag": flag, "floats": floats, "count": carry["count"] + flag}
            return carry, (one * first + xs[0], two.where(flag, second), carry["count"], flag)

        return step

    return size, with_parameters
