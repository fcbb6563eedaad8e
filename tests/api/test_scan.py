"""`scan` gives what a plain loop gives, and so does its gradient."""

import math
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

import trollfn
from bench.measure import peak_bytes
from tests.support.cases import assert_matches, gappy, packed
from tests.support.steps import damped, loop, random_steps, stacked
from trollfn._ops import scan as scan_op

pytestmark = pytest.mark.usefixtures("poisoned")


def assert_same(got, want, tolerance=1e-9):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False)


def gradients_of(results, learned):
    floats = [each for each in pytree.tree_leaves(results) if each.is_floating_point()]
    weights = [torch.arange(each.numel()).cos().view(each.shape).to(each.device) for each in floats]
    total = sum((each * weight).nansum() for each, weight in zip(floats, weights, strict=True))
    return torch.autograd.grad(total, learned, allow_unused=True, materialize_grads=True)


def total(carry, x):
    return carry + x, carry + x


@settings(max_examples=10)
@given(
    random_steps(),
    st.sampled_from([(1, 1), (2, 37), (4, 5), (3, 45)]),
    st.sampled_from([None, "segments", "groups"]),
    *[st.booleans()] * 4,
)
def test_random_steps_equal_a_plain_loop(backend, drawn, shape, labels, reverse, omit, time_first, is_bisected):
    (size, with_parameters), (count, length) = drawn, shape
    x, y, first, second, start = learned = [
        torch.randn(each, dtype=torch.float64) for each in (shape, (1, length), (count, 1), (), (count,))
    ]
    x[torch.rand(shape) < 0.2 * omit] = math.nan
    learned = [each.requires_grad_() for each in learned]
    ids = {labels: packed(*shape, mean=4) % 3} if labels else {}
    flag, zero, half = torch.tensor(True), torch.tensor(0), torch.tensor(0.5, dtype=torch.float64)
    rows = [
        loop(
            with_parameters(first[row, 0], second),
            {"flag": flag, "floats": [start[row]] + [half] * (size - 1), "count": zero},
            (x[row], y[0]),
            reverse,
            omit=omit,
            **{name: each[row] for name, each in ids.items()},
        )
        for row in range(count)
    ]

    def put(each):
        return backend.put(each.T.contiguous() if time_first else each)

    with pytest.MonkeyPatch.context() as patch:
        if is_bisected:
            patch.setattr(scan_op, "RECORDED_BYTES", 0)
        last, outputs = trollfn.scan(
            with_parameters(put(first), second),
            {"count": 0, "flag": True, "floats": [backend.put(start)] + [0.5] * (size - 1)},
            (put(x), put(y)),
            reverse=reverse,
            dim=0 if time_first else -1,
            nan_policy="omit" if omit else "propagate",
            **{name: put(each) for name, each in ids.items()},
        )
        got = {name: last[name] for name in rows[0][0]}, tuple(each.T if time_first else each for each in outputs)
        assert_same(got, stacked(rows))
        assert_same(gradients_of(got, learned), gradients_of(stacked(rows), learned), 1e-8)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [0, 1, 2])
def test_many_series_in_any_layout(dim, reverse, fast_backend, monkeypatch):
    monkeypatch.setattr(scan_op, "RECORDED_BYTES", 0)
    x = torch.randn(5, 7, 2 * 293, dtype=torch.float64)[..., ::2].movedim(-1, dim).requires_grad_()
    rate = torch.rand(5, 7, 1, dtype=torch.float64).movedim(-1, dim).mul(0.2).requires_grad_()
    learned = x, rate

    def step(rate):
        return lambda carry, x: ((carry[1], carry[2], (rate * carry[0] + x).tanh()), carry[0] * x)

    got = trollfn.scan(step(fast_backend.put(rate)), (0.0, 1.0, 2.0), fast_backend.put(x), dim=dim, reverse=reverse)
    init = tuple(torch.full((5, 7), each, dtype=torch.float64) for each in (0, 1, 2))
    last, outputs = loop(step(rate.squeeze(dim)), init, x.movedim(dim, 0), reverse)
    want = last, outputs.movedim(0, dim)
    assert_same(got, want)
    assert_same(gradients_of(got, learned), gradients_of(want, learned))


class Trade(NamedTuple):
    price: torch.Tensor
    size: torch.Tensor


def test_pytrees_and_dtypes(backend):
    trades = Trade(*backend.put(torch.tensor([2.0, 4.0, 3.0]), torch.tensor([1, 2, 2**40])))

    def step(carry, trade):
        carry = {"held": carry["held"] + trade.size, "high": carry["high"].maximum(trade.price), "none": None}
        return carry, {"trade": Trade(carry["high"], carry["held"]), "up": trade.price >= carry["high"], "one": 1}

    last, outputs = trollfn.scan(step, {"high": -math.inf, "none": None, "held": 2**60}, trades)
    assert_same(last, {"high": torch.tensor(4.0), "none": None, "held": torch.tensor(2**60 + 2**40 + 3)}, 0)
    held = 2**60 + torch.tensor([1, 3, 3 + 2**40])
    want = {"trade": Trade(torch.tensor([2.0, 4, 4]), held), "up": torch.tensor([True, True, False])}
    assert_same(outputs, want | {"one": torch.ones(3, dtype=torch.int64)}, 0)
    assert isinstance(outputs["trade"], Trade)


@pytest.mark.parametrize(
    ("given", "init", "acc_dtype", "result"),
    [
        (torch.float16, 0.0, None, torch.float16),
        (torch.float32, 0.0, torch.float64, torch.float32),
        (torch.float32, torch.zeros(2, dtype=torch.float64), None, torch.float64),
        (torch.float32, torch.zeros((), dtype=torch.float64), None, torch.float32),
        (torch.int64, 0.0, None, torch.float64),
        (torch.int32, torch.zeros(2, dtype=torch.int32), None, torch.int32),
        (torch.uint8, 0, None, torch.int64),
        (torch.bool, 0, None, torch.int64),
    ],
)
def test_the_dtype_of_the_results(given, init, acc_dtype, result, backend):
    x = backend.put((torch.rand(2, 40) * 9).round().to(given))
    init = backend.put(init) if isinstance(init, torch.Tensor) else init
    last, sums = trollfn.scan(total, init, x, acc_dtype=acc_dtype)
    assert_same((last, sums), (x.long().sum(-1).to(result), x.long().cumsum(-1).to(result)), 0)


def test_the_arithmetic_is_at_least_float32_or_acc_dtype(backend):
    assert trollfn.scan(total, 2048.0, backend.put(torch.ones(4, dtype=torch.float16)))[0] == 2052
    assert trollfn.scan(total, 2.0**24, backend.put(torch.ones(4)), acc_dtype=torch.float64)[0] == 2**24 + 4


def test_a_step_needs_no_carry_or_no_outputs(backend):
    x = backend.put(torch.randn(3, 40, dtype=torch.float64)).requires_grad_()
    last, nothing = trollfn.scan(lambda carry, x: (carry + x, None), 0.0, x)
    none, squares = trollfn.scan(lambda carry, x: (None, x * x), None, x)
    assert (nothing, none) == (None, None)
    assert_same((last, squares), (x.sum(-1), x * x))
    assert_same(gradients_of((last, squares), [x]), gradients_of((x.sum(-1), x * x), [x]))


def test_with_no_positions_the_carry_is_init(backend):
    init = backend.put(torch.tensor([1.0, 2.0])).requires_grad_()
    last, outputs = trollfn.scan(total, init, backend.put(torch.empty(2, 0)))
    assert (last.tolist(), outputs.shape) == ([1, 2], (2, 0))
    assert torch.autograd.grad(3 * last.sum(), init)[0].tolist() == [3, 3]
    assert [each.shape for each in trollfn.scan(total, 0.0, backend.put(torch.empty(0, 5)))] == [(0,), (0, 5)]


def test_captured_tensors_broadcast_and_may_vary_in_time(backend):
    x, rates, drift = learned = [torch.rand(each, dtype=torch.float64).requires_grad_() for each in (40, (3, 1), 40)]
    ids = packed(40, mean=3) % 2
    x_there, rates_there, drift_there = backend.put(x, rates, drift)
    got = trollfn.scan(lambda y, x: (rates_there * y + x * drift_there.exp(), y), 1.0, x_there, groups=backend.put(ids))
    one = torch.ones((), dtype=torch.float64)
    want = stacked([loop(lambda y, x, a=a: (a[0] * y + x, y), one, x * drift.exp(), groups=ids) for a in rates])
    assert_same(got, want)
    assert_same(gradients_of(got, learned), gradients_of(want, learned))


def test_a_closure_is_read_at_every_call_and_compiles_once(compiled_cpu):
    from trollfn_kernels.llvm.kernels.sequential import _kernel

    x, options = torch.ones(3), {}

    def step(carry, x):
        return (carry[0] * options["rate"] + x * options["scale"], carry[1] + options["stride"]), None

    for call, (rate, stride) in enumerate([(0.5, 1)] * 3 + [(2.0, 2**50), (0.0, -7), (math.inf, 0)]):
        options |= {"rate": rate, "stride": stride, "scale": torch.tensor(call + 1.0)}
        last = trollfn.scan(step, (1.0, 0), x)[0]
        assert [each.item() for each in last] == [rate**3 + (call + 1) * (rate**2 + rate + 1), 3 * stride]
        compiled = _kernel.cache_info().misses if call == 0 else compiled  # noqa: F821
    assert _kernel.cache_info().misses == compiled


def test_the_gradient_is_autograds_where_that_is_finite_and_an_unused_nan_stays_out(backend):
    x = backend.put(torch.tensor([1.0, math.nan, 2.0, -1.0])).requires_grad_()
    rate = backend.put(torch.tensor(0.5)).requires_grad_()
    outputs = trollfn.scan(lambda y, x: (rate * y + x,) * 2, 1.0, x)[1]
    assert torch.autograd.grad(outputs.sum(), x, retain_graph=True)[0].tolist() == [1.875, 1.75, 1.5, 1]
    assert torch.autograd.grad(outputs[0], rate)[0] == 1
    roots = trollfn.scan(lambda y, x: (y + torch.where(x > 0, x.log(), 0), None), 0.0, x)[0]
    assert torch.autograd.grad(roots, x)[0].tolist() == [1, 0, 0.5, 0]


def test_a_power_of_zero_has_autograds_gradient(backend):
    x = backend.put(torch.tensor([0.0, 2.0])).requires_grad_()
    last = trollfn.scan(lambda y, xs: (y + xs[0] ** xs[1], None), 0.0, (x, x.detach()))[0]
    assert torch.autograd.grad(last, x)[0].tolist() == [0, 4]


def test_an_undefined_integer_spreads_as_nan_does(backend):
    def step(carry, x):
        carry = carry + 12 // x
        return carry, (carry, carry * 0.5, torch.where(x != 0, 12 // x, -1))

    x, ids = backend.put(torch.tensor([3, 0, 4, 6, 0]), torch.tensor([0, 0, 0, 1, 1]))
    last, (sums, halves, guarded) = trollfn.scan(step, 0, x, segments=ids)
    least = torch.iinfo(torch.int64).min
    assert (last.item(), sums.tolist(), guarded.tolist()) == (least, [4, least, least, 2, least], [4, -1, 3, 2, -1])
    assert_same(halves, torch.tensor([2, math.nan, math.nan, 1, math.nan], dtype=torch.float64))


def delay_line(x, taps):
    def step(line, x):
        line = [(x + 0.5 * sum(each * each for each in line) / taps).tanh(), *line[:-1]]
        return line, line[-1]

    return trollfn.scan(step, [0.0] * taps, x)[1], step


@pytest.mark.slow
def test_the_largest_carry_and_the_memory_of_its_gradient(compiled_cpu, monkeypatch):
    monkeypatch.setattr(scan_op, "RECORDED_BYTES", 0)
    x = torch.randn(32, 4000).requires_grad_()
    got, step = delay_line(x, 128)
    assert peak_bytes(lambda: torch.autograd.grad(got, x, x.detach(), retain_graph=True)) < 5 * x.nbytes
    want = loop(step, [torch.zeros(32)] * 128, x[:, :160].T)[1].T
    assert_same(got[:, :160], want, 1e-4)
    assert_same(gradients_of(got[:, :160], [x]), gradients_of(want, [x]), 1e-4)


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("varies", [False, True])
def test_an_operation_that_cannot_be_fused_runs_in_a_loop(varies, dim, fast_backend):
    x, scale = learned = [gappy(3, 9).requires_grad_(), torch.rand(2, 3, 9 if varies else 1).double().requires_grad_()]
    ids = packed(9, mean=2) % 3

    def step(scale):
        return lambda y, x: (torch.erf(y) + x * scale, (y > 0, y))

    def put(each):
        return fast_backend.put(each[(None,) * (3 - each.ndim)].movedim(-1, dim))

    with pytest.warns(RuntimeWarning, match="scan: the step uses erf") as caught:
        last, outputs = trollfn.scan(
            step(put(scale)), 0.5, put(x), dim=dim, groups=fast_backend.put(ids), nan_policy="omit", reverse=True
        )
    assert [each.filename for each in caught] == [__file__]
    got, half = (last, tuple(each.movedim(dim, -1) for each in outputs)), torch.tensor(0.5).double()
    rows = (x.nan_to_num() * scale).where(x.isfinite(), math.nan)
    want = stacked([stacked([loop(step(1), half, row, True, groups=ids, omit=True) for row in each]) for each in rows])
    assert_same(got, want)
    assert_same(gradients_of(got, learned), gradients_of(want, learned))


def test_a_loop_takes_tables_and_empty_series():
    table = torch.tensor([10.0, 20.0, 30.0])
    for length in (3, 0):
        with pytest.warns(RuntimeWarning, match="Python loop"):
            last, outputs = trollfn.scan(
                lambda y, x: (y + table[x], y), 0.0, torch.tensor([2, 0, 1], dtype=torch.int32)[:length]
            )
        assert (last.item(), outputs.tolist()) == ((60, [0, 30, 40]) if length else (0, []))


@pytest.mark.filterwarnings("ignore:scan. the step uses erf")
@pytest.mark.parametrize("function", [torch.tanh, torch.erf])
def test_augmented_assignment_changes_no_argument(function):
    def step(y, x):
        x *= 2
        y += function(x)
        return y, y

    x, init = torch.ones(2, 3), torch.zeros(1)
    assert_same(trollfn.scan(step, init, x)[1], function(2 * x).cumsum(-1), 1e-6)
    assert (x.unique().tolist(), init.tolist()) == ([1], [0])


X = torch.ones(2, 5)


@pytest.mark.parametrize(
    ("error", "arguments", "options", "message"),
    [
        (ValueError, (lambda y, x: (x if x > y else y, y), 0.0, X), {}, "step branches on a value.*torch.where"),
        (ValueError, (lambda y, x: (math.exp(y), y), 0.0, X), {}, "conversion to a Python number"),
        (ValueError, (total, 0, X), {}, r"changes the carry from torch.int64 to torch.float32.*0\.0 for a float"),
        (ValueError, (lambda y, x: (x > 0, y), 0.0, X), {}, "from torch.float32 to torch.bool"),
        (ValueError, (lambda y, x: (y.double(), y), 0.0, X), {}, "to torch.float64.*acc_dtype"),
        (ValueError, (lambda y, x: ((y[0], 0.5), x), (0.0, 0), X), {}, "leaf 1 of the carry from torch.int64"),
        (ValueError, (lambda y, x: (x.erf(), y), 0, X), {}, "changes the carry from torch.int64"),
        (ValueError, (lambda y, x: ((y, x), y), 0.0, X), {}, r"structure of init, tensor, got \(tensor, tensor\)"),
        (ValueError, (lambda y, x: (list(y), x), (0.0, 0.0), X), {}, r"structure of init, \(tensor, tensor\), got \["),
        (ValueError, (lambda y, x: y + x, 0.0, X), {}, r"must return a pair, \(carry, outputs\)"),
        (ValueError, (lambda y, x: (y, "up"), 0.0, X), {}, "tensors and numbers, got a str"),
        (ValueError, (lambda y, x: (None, None), None, X), {}, "got neither"),
        (ValueError, (lambda y, x: (y + x - x.mean(), y), 0.0, X), {}, "step uses mean, which is not elementwise"),
        (ValueError, (lambda y, x: (y, torch.stack([x, y * X[0, 0]])), 0.0, X), {}, "one number for each position"),
        (ValueError, (total, torch.zeros(2, 1), X), {}, r"init must be broadcastable to \(2,\).*no dimension of time"),
        (ValueError, (total, [0.0] * 129, X), {}, "leaves in init must be at most 128, got 129"),
        (ValueError, (total, 2**63, X), {}, "range of int64"),
        (ValueError, (total, 0.0, ()), {}, "xs must be a tensor, or a pytree with at least one"),
        (ValueError, (total, 0.0, X[0, 0]), {}, "xs must have at least one dimension"),
        (ValueError, (lambda y, x: (y, y), 0.0, (X, X[:, :3])), {}, "leaf 1 of xs must be broadcastable"),
        (ValueError, (lambda y, x: (y + X[:, 0], y), 0.0, X), {}, "captured tensor 0 must be broadcastable"),
        (ValueError, (total, 0.0, X), {"dim": 2}, "dim must be in"),
        (ValueError, (total, 0.0, X), {"nan_policy": "raise"}, "nan_policy must be one of"),
        (ValueError, (total, 0.0, X), {"segments": torch.arange(4)}, "segments must"),
        (TypeError, (3, 0.0, X), {}, "step must be a function"),
        (TypeError, (total, "0", X), {}, "init must be a number or a tensor"),
        (TypeError, (total, 0.0, [1.0, 2.0]), {}, "leaf 0 of xs must be a torch.Tensor"),
        (TypeError, (total, 0.0, X.cfloat()), {}, "xs must be a tensor of float16"),
        (TypeError, (total, 0.0, X.to(torch.uint64)), {}, "int64 or float64 holds"),
        (TypeError, (total, 0.0, X), {"reverse": 1}, "reverse must be True or False"),
    ],
)
def test_bad_arguments(error, arguments, options, message):
    with pytest.raises(error, match=f"^scan: .*{message}"):
        trollfn.scan(*arguments, **options)


def test_an_error_in_the_step_is_the_users_own():
    with pytest.raises(NameError, match="missing"):
        trollfn.scan(lambda y, x: (y + missing, y), 0.0, X)  # noqa: F821


def test_float32_agrees_with_float64(fast_backend):
    x = fast_backend.put(torch.randn(40, 300))
    assert_matches(damped(x, 0.2), damped(x.double(), 0.2), 1e-5)
