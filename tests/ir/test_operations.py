"""Every operation of a program, against torch, on hard operands. A test's operations share one kernel."""

import itertools
import math

import pytest
import torch

import trollfn
from trollfn._ir import serialize
from trollfn._ir.intrinsics import MEANINGS
from trollfn._ir.options import Windows
from trollfn._ir.program import DTYPES, INTRINSICS, OPERATIONS, TORCH_OPERATIONS
from trollfn._ir.tracer import trace
from trollfn._ops.monoids import CUSTOM
from trollfn._ops.reduce import reduce_op

FLOATS, INTEGERS = (torch.float32, torch.float64), (torch.int32, torch.int64)
# Torch does not round these correctly itself, so a backend may be a few units in the last place away from it.
ROUNDED = {"sqrt", "rsqrt", "log", "log1p", "tanh", "sin", "cos"}
# A GPU rounds the exponent in these, and that error grows with the exponent's size.
EXPONENTIAL = {"exp", "expm1", "sigmoid", "pow", "logaddexp"}
# Torch itself picks either zero when these get zeros of both signs.
EITHER_ZERO = {"minimum", "maximum", "clamp_min", "clamp_max"}


def hard_values(dtype):
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        sizes = [1, 2, 3, 7, 31, 32, 63, 64, 2**24 + 1, limits.max // 2 + 1, limits.max - 1, limits.max]
        return torch.tensor([0, limits.min, *sizes, *[-each for each in sizes]], dtype=dtype)
    limits = torch.finfo(dtype)
    small = [0, limits.tiny * limits.eps, limits.tiny / 3, limits.tiny, 1e-20, limits.eps / 3, 1e-3]
    near_one = [0.1, 0.5, 0.7, 1 - limits.eps / 2, 1, 1 + limits.eps, 2, 2.5, 3, math.pi]
    large = [20, math.log(limits.max) - 0.5, math.log(limits.max) + 9, 1 / limits.eps + 1, 1e9 + 64, 1e20]
    sizes = torch.tensor([*small, *near_one, *large, limits.max / 3, limits.max, math.inf], dtype=dtype)
    return torch.cat([sizes, -sizes, sizes.new_tensor([math.nan])])


def hard_pairs(dtype):
    return [each.contiguous() for each in torch.cartesian_prod(hard_values(dtype), hard_values(dtype)).unbind(1)]


def on_backend(backend, formula, *operands):
    """The results of `formula` at each position. NaN is a value here, and integers stay exact."""
    dtypes = tuple(each.dtype for each in operands)
    real = torch.float64 if torch.float64 in dtypes else torch.float32

    def finish(state):
        return [each.int() if each.dtype == torch.bool else each for each in formula(*state)]

    programs = (
        trace(list, real, series=dtypes),
        trace(lambda old, new: new, real, old=dtypes, new=dtypes),
        trace(finish, real, state=dtypes),
    )
    program = serialize.write(serialize.StoredStatistic(real, dtypes, (), False, False, None, *programs))
    inputs = [each.to(backend.device) for each in operands]
    return [each.cpu() for each in reduce_op(inputs, [CUSTOM, program], Windows(0, 0, fill_value=0.0))]


def applied(name, *operands):
    return operands[0].tape.apply(name, *operands[: OPERATIONS[name].arity])


def by_torch(name, *operands):
    """One element at a time, because torch's vector code gives NaN for a remainder whose quotient overflows."""
    rows = zip(*operands[: OPERATIONS[name].arity], strict=True)
    return torch.stack([getattr(torch, name)(*row) for row in rows])


def mismatches(name, got, want, operands, tolerance=0.0):
    got = got.to(want.dtype)
    same = got == want
    if want.is_floating_point():
        # A subnormal result has few digits, so its error is measured against the least normal number.
        size = want.abs().clamp(min=torch.finfo(want.dtype).tiny).double()
        same |= want.isfinite() & ((got.double() - want.double()).abs() <= tolerance * size)
        if name not in EITHER_ZERO:
            same &= (got.signbit() == want.signbit()) | (want != 0) | (got != 0)
        same |= got.isnan() & want.isnan()
    wrong = (~same).nonzero()[:, 0].tolist()
    return [f"{name}{[each[at].item() for each in operands]} is {got[at]}, not {want[at]}" for at in wrong[:4]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats(dtype, backend):
    names = [name for name, signature in TORCH_OPERATIONS.items() if dtype in signature.dtypes]
    operands = hard_pairs(dtype)
    results = on_backend(backend, lambda a, b: [applied(name, a, b) for name in names], *operands)
    limits, wrong = torch.finfo(dtype), []
    for name, got in zip(names, results, strict=True):
        units = 2 * math.log(limits.max) if name in EXPONENTIAL else 8 if name in ROUNDED else 0
        wrong += mismatches(name, got, by_torch(name, *operands), operands, units * limits.eps)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_and_bools(dtype, backend):
    names = [name for name, signature in TORCH_OPERATIONS.items() if dtype in signature.dtypes]
    logical = [name for name, signature in TORCH_OPERATIONS.items() if torch.bool in signature.dtypes]
    a, b = hard_pairs(dtype)
    divisor = b.where(b != 0, 5)  # Division by 0 has tests of its own, below.

    def formula(a, b, divisor):
        results = [applied(name, a, divisor if name in ("floor_divide", "remainder") else b) for name in names]
        return [*results, *[applied(name, a > 0, b > 0) for name in logical], torch.where(a < b, a, b)]

    def exactly(function):
        """In Python's integers, wrapped around. Torch may trap on the least integer over -1."""
        half = -torch.iinfo(dtype).min
        pairs = zip(a.tolist(), divisor.tolist(), strict=True)
        return torch.tensor([(function(*pair) + half) % (2 * half) - half for pair in pairs], dtype=dtype)

    divisions = {"floor_divide": exactly(int.__floordiv__), "remainder": exactly(int.__mod__)}
    wanted = [divisions[name] if name in divisions else by_torch(name, a, b) for name in names]
    wanted += [*[by_torch(name, a > 0, b > 0) for name in logical], a.minimum(b)]
    results = zip([*names, *logical, "where"], on_backend(backend, formula, a, b, divisor), wanted, strict=True)
    wrong = [line for each in results for line in mismatches(*each, (a, b))]
    assert not wrong, "\n".join(wrong)


def test_casts(backend):
    sources = [hard_values(dtype) for dtype in DTYPES[1:]]
    length = max(map(len, sources))
    sources = [each.repeat(3)[:length] for each in sources]
    small = [each.where(each.abs() < 2**31, 0) for each in sources[2:]]  # Larger floats have a test below.

    def formula(*values):
        casts = [each.to(dtype) for each in values[:2] for dtype in DTYPES]
        casts += [each.to(dtype) for each in values[2:4] for dtype in (torch.bool, *FLOATS)]
        return casts + [each.to(dtype) for each in values[4:] for dtype in INTEGERS]

    results = zip(on_backend(backend, formula, *sources, *small), formula(*sources, *small), strict=True)
    wrong = [line for at, each in enumerate(results) for line in mismatches(f"cast {at}", *each, sources)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_intrinsics_where_they_are_defined(dtype, backend):
    values = hard_values(dtype)
    counts = torch.tensor([1, 2, 3, 7, 49, 2**24 - 1], dtype=dtype)
    x, count = (each.contiguous() for each in torch.cartesian_prod(values[values.isfinite()], counts).unbind(1))

    def operands_of(name, x, count):
        return {"one_over": (count,), "tidied": (x, x)}.get(name, (x, count))

    results = on_backend(
        backend, lambda *both: [applied(name, *operands_of(name, *both)) for name in INTRINSICS], x, count
    )
    limits = torch.finfo(dtype)
    for name, got in zip(INTRINSICS, results, strict=True):
        want = MEANINGS[name](*operands_of(name, x, count))
        torch.testing.assert_close(got, want, rtol=3 * limits.eps, atol=3 * limits.eps * limits.tiny, msg=name)


def of_last(finish):
    return trollfn.Statistic(lambda *values: values, lambda old, new: new, lambda state: finish(*state))


def assert_same(got, want):
    torch.testing.assert_close(got.cpu(), torch.as_tensor(want, dtype=got.dtype), rtol=0, atol=0, equal_nan=True)


def test_a_large_remainder_and_a_small_floor(backend):
    x = torch.tensor([1e9, 1e9 + 64, -1e9, 3e38, -1e-40, 1e-40, 2.1])
    remainder, floor = trollfn.rolling_statistic(of_last(lambda x: (x % 0.7, x.floor())), backend.put(x), 1)
    assert_same(remainder, [value % torch.tensor(0.7).item() for value in x.tolist()])
    assert_same(floor, [math.floor(value) * 1.0 for value in x.tolist()])


def _quotients(x, y):
    a, b = x.long(), y.long()
    guarded = torch.where(b != 0, a // b, 100)
    return a // b, x.int() % y.int(), (a // b > 2), guarded, (a // b).to(x.dtype), a // 0, (x * 1e9).int() // 10**9


QUOTIENTS = trollfn.Statistic(
    _quotients,
    lambda old, new: tuple(a | b if a.dtype == torch.bool else a + b for a, b in zip(old, new, strict=True)),
    lambda state: state,
    empty=(0,) * 7,
)


def test_an_undefined_integer_makes_its_own_windows_nan(backend):
    x, y = backend.put(torch.tensor([1.0, 2, 9, 2, 1, -2], dtype=torch.float64), torch.tensor([2.0, 1, 0, 2, 3, 3]))
    nan = math.nan
    wanted = [
        [0, 2, nan, nan, 1, -1],
        [1, 1, nan, nan, 1, 2],
        [0, 0, nan, nan, 0, 0],
        [0, 2, 102, 101, 1, -1],
        [0, 2, nan, nan, 1, -1],
        [nan] * 6,
        [1, 3, nan, nan, 3, -1],  # 9e9 does not fit an int32.
    ]
    assert_same(torch.stack(trollfn.rolling_statistic(QUOTIENTS, (x, y), 2, min_periods=1)), wanted)


def test_an_undefined_integer_lasts_in_a_stream(backend):
    x, y = backend.put(torch.tensor([1.0, 2, 9, 2, 1], dtype=torch.float64), torch.tensor([2.0, 1, 0, 2, 3]))
    state, ticks = None, []
    for piece in zip(x.split(1), y.split(1), strict=True):
        tick, state = trollfn.stream(trollfn.expanding_statistic, QUOTIENTS, piece, state=state)
        ticks.append(torch.stack(tick[:4]))
    nans = [math.nan] * 3
    assert_same(torch.cat(ticks, -1), [[0, 2, *nans], [1, 1, *nans], [0, 0, *nans], [0, 2, 102, 103, 103]])


def test_dividing_by_a_count_never_meets_an_empty_state(fast_backend):
    def merge(old, new):
        count = old[0] + new[0]
        return count, (old[0] * old[1] + new[0] * new[1]) // count

    mean = trollfn.Statistic(lambda x: (torch.ones_like(x).long(), x.long()), merge, lambda s: s[1], empty=(0, 0))
    x = torch.full((60,), 7.0, dtype=torch.float64)
    x[10:14] = math.nan
    assert_same(trollfn.rolling_statistic(mean, fast_backend.put(x), 20, min_periods=1), [7] * 60)


@pytest.mark.parametrize("name", ["tensor", "llvm"])
def test_a_combine_that_divides_by_zero_raises_as_torch_does(name, monkeypatch):
    monkeypatch.setenv("TROLLFN_BACKEND", name)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        trollfn.rolling_reduce(lambda a, b: a % b, torch.tensor([5, 0, 3]), 2)


def test_integer_constants_are_exact(backend):
    edges = [
        sign * (2**bits + step) for bits in (0, 22, 24, 44, 53, 62) for sign, step in itertools.product((1, -1), (0, 1))
    ]

    def halves(constant):
        def finish(x):
            wide, narrow = x.long() + constant, x.int() + (constant >> 32)
            return wide // 2**32, wide % 2**32, narrow

        return of_last(finish)

    x = backend.put(torch.zeros(3, dtype=torch.float64))
    for constant in (0, *edges, 2**63 - 1, -(2**63)):
        got = [each[0].item() for each in trollfn.rolling_statistic(halves(constant), x, 1)]
        assert got == [*divmod(constant, 2**32), constant >> 32]
